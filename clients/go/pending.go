package cacheshield

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const longestRetryPause = time.Second

// pending holds the invalidations that Redis didn't take. Until one lands, this process reads nothing that it covers.
type pending struct {
	nonEmpty atomic.Bool

	mu       sync.Mutex
	keys     debts
	tags     debts
	reached  nodeSet // The primaries that have had every one of the tags.
	retrying bool
}

// debts are by key or tag. One that fails again gets a new pointer, so an older attempt can't settle it.
type debts map[string]*invalidation

func (s *Shield) isPending(ctx context.Context, key string) bool {
	p := &s.pending
	if !p.nonEmpty.Load() {
		return false
	}
	n, _ := s.servers.primary(ctx, s.prefix+key)
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.keys[key] != nil || len(p.tags) > 0 && !p.reached[n]
}

func (s *Shield) retryKeys(keys []string, how invalidation, cause error) error {
	s.pending.mu.Lock()
	defer s.pending.mu.Unlock()
	return s.owe(&s.pending.keys, keys, how, cause)
}

func (s *Shield) retryTags(tags []string, how invalidation, reached nodeSet, cause error) error {
	p := &s.pending
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.tags) == 0 {
		p.reached = nil
	}
	p.reached = p.reached.keepCommon(reached)
	return s.owe(&p.tags, tags, how, cause)
}

// owe queues invalidations, and returns the caller's error. The caller holds the lock.
func (s *Shield) owe(owed *debts, names []string, how invalidation, cause error) error {
	p, dropped := &s.pending, 0
	if *owed == nil {
		*owed = debts{}
	}
	for _, name := range names {
		if old := (*owed)[name]; old != nil {
			(*owed)[name] = &invalidation{stale: min(old.stale, how.stale), hold: max(old.hold, how.hold)}
		} else if len(p.keys)+len(p.tags) < s.maxPending {
			(*owed)[name] = new(how)
		} else {
			dropped++
		}
	}
	if p.nonEmpty.Store(len(p.keys)+len(p.tags) > 0); !p.retrying {
		p.retrying = s.spawn(s.keepRetrying)
	}
	if dropped > 0 {
		return fmt.Errorf("%w; the queue of pending invalidations is full, so %d are lost", cause, dropped)
	}
	return fmt.Errorf("%w; the invalidation is retried in the background", cause)
}

func (s *Shield) keepRetrying() {
	for p, more := &s.pending, true; more; {
		select {
		case <-s.life.Done():
			return
		case <-time.After(min(s.breakerCooldown, longestRetryPause)):
		}
		s.retry(s.life, usual)
		p.mu.Lock()
		more = p.nonEmpty.Load()
		p.retrying = more
		p.mu.Unlock()
	}
}

func (s *Shield) retry(ctx context.Context, how manner) {
	p := &s.pending
	p.mu.Lock()
	keys, tags := maps.Clone(p.keys), maps.Clone(p.tags)
	p.mu.Unlock()

	names := slices.Collect(maps.Keys(keys))
	requests := make([]*request, len(names))
	for i, key := range names {
		requests[i] = s.invalidateRequest(key, *keys[key])
	}
	s.servers.send(ctx, how, requests)
	for i, key := range names {
		s.settle(&p.keys, key, keys[key], requests[i].err)
	}

	alike := map[invalidation][]string{}
	for tag, inv := range tags {
		alike[*inv] = append(alike[*inv], tag)
	}
	for inv, group := range alike {
		_, err := s.sendTags(ctx, how, group, inv)
		for _, tag := range group {
			own := err
			if redis.IsPermissionError(err) && len(group) > 1 {
				// One forbidden tag must not take the others with it.
				_, own = s.sendTags(ctx, how, []string{tag}, inv)
			}
			s.settle(&p.tags, tag, tags[tag], own)
		}
	}
}

// settle forgets an invalidation that has landed, or never can.
func (s *Shield) settle(owed *debts, name string, sent *invalidation, err error) {
	if hasPrefix(err, "NOPERM", "WRONGTYPE") || errors.Is(err, ErrInvalid) {
		s.log().Error("cacheshield: the server refuses an invalidation, so it is dropped", "name", name, "error", err)
	} else if err != nil {
		return
	}
	p := &s.pending
	p.mu.Lock()
	defer p.mu.Unlock()
	if (*owed)[name] == sent {
		delete(*owed, name)
	}
	p.nonEmpty.Store(len(p.keys)+len(p.tags) > 0)
}

func (s *Shield) flushPending() error {
	s.retry(context.Background(), insist)
	p := &s.pending
	p.mu.Lock()
	keys, tags := slices.Sorted(maps.Keys(p.keys)), slices.Sorted(maps.Keys(p.tags))
	p.mu.Unlock()
	if len(keys)+len(tags) == 0 {
		return nil
	}
	// A deferred Close's error is rarely read, so this is logged too.
	s.log().Error("cacheshield: invalidations are lost", "keys", keys, "tags", tags)
	return fmt.Errorf("%w: the invalidations of keys %q and tags %q are lost", ErrUnavailable, keys, tags)
}
