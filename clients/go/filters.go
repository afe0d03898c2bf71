package cacheshield

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"
)

const idsPerAdd = 1000

// A Filter describes the Bloom filter of all real ids that a [Guard] asks.
type Filter struct {
	Name string
	// Capacity is the number of ids that the filter is sized for.
	Capacity int
	// Scan calls add with every id, from one goroutine, and returns add's error if it gives one.
	// It must read the origin's primary, not a replica that may lag.
	Scan func(ctx context.Context, add func(id string) error) error
	// ErrorRate is the share of made-up ids that pass. The default is 0.01.
	ErrorRate float64
	// Every is how long a build lasts before the next is due. The default is [Forever].
	Every time.Duration
	// Timeout is how long a build may take. The default is 1 h.
	Timeout time.Duration
	// Check is how often [Shield.KeepFilter] asks whether a build is due. The default is 10 s.
	Check time.Duration
}

func (f *Filter) complete() error {
	f.ErrorRate, f.Every = cmp.Or(f.ErrorRate, 0.01), cmp.Or(f.Every, Forever)
	f.Timeout, f.Check = cmp.Or(f.Timeout, time.Hour), cmp.Or(f.Check, 10*time.Second)
	if !(f.ErrorRate >= 1e-15 && f.ErrorRate < 1) {
		return invalid("Filter.ErrorRate must be from 1e-15 to below 1, not %v", f.ErrorRate)
	}
	return cmp.Or(
		given("Filter.Name", f.Name != ""),
		given("Filter.Scan", f.Scan != nil),
		atLeast("Filter.Capacity", f.Capacity, 1),
		withinOrForever("Filter.Every", f.Every, time.Millisecond),
		within("Filter.Timeout", f.Timeout, time.Millisecond, longest),
		within("Filter.Check", f.Check, time.Millisecond, longest),
	)
}

// AddToFilter adds ids to a filter. A writer calls it both before and after it commits a new row.
// It goes ahead even if ctx has ended, since a filter that lacks a real id turns it away.
func (s *Shield) AddToFilter(ctx context.Context, name string, ids ...string) error {
	return s.addToFilter(context.WithoutCancel(ctx), name, ids)
}

func (s *Shield) addToFilter(ctx context.Context, name string, ids []string) error {
	if err := s.usable(); err != nil {
		return err
	}
	for chunk := range slices.Chunk(ids, idsPerAdd) {
		args := []any{"CACHE.BF.MADD", s.prefix + name}
		for _, id := range chunk {
			args = append(args, id)
		}
		reply, err := s.servers.do(ctx, usual, s.prefix+name, args...)
		if added := list(reply); len(added) > 0 {
			// The reply ends at the first id that could not be stored.
			err, _ = s.servers.element(added[len(added)-1]).(error)
		}
		if err != nil {
			return fmt.Errorf("cacheshield: adding to the filter %q: %w", name, err)
		}
	}
	return nil
}

// KeepFilter returns at once, and keeps the filter built until the shield is closed. Call it in every
// process: one of them builds it whenever it is untrusted or due. Failures are logged and tried again.
func (s *Shield) KeepFilter(f Filter) error {
	if err := cmp.Or(s.usable(), f.complete()); err != nil {
		return err
	}
	keep := func() {
		for s.life.Err() == nil {
			err := shielded(func() error { _, err := s.RebuildFilter(s.life, f); return err })
			if err != nil && s.life.Err() == nil {
				s.log().Warn("cacheshield: a filter could not be built", "filter", f.Name, "error", err)
			}
			select {
			case <-s.life.Done():
			case <-time.After(f.Check):
			}
		}
	}
	if !s.spawn(keep) {
		return ErrClosed
	}
	return nil
}

// RebuildFilter builds the filter if that is due and nobody else is at it, and reports whether it did.
func (s *Shield) RebuildFilter(ctx context.Context, f Filter) (built bool, err error) {
	if err := cmp.Or(s.usable(), f.complete()); err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, f.Timeout)
	defer cancel()
	key := s.prefix + f.Name
	token, err := s.beginBuild(ctx, key, f)
	if err != nil || token == "" {
		return false, err
	}
	defer func() {
		if !built {
			_, _ = s.servers.do(context.WithoutCancel(ctx), quietly, key, "CACHE.BF.ABORT", key, token)
		}
	}()
	if err := s.scan(ctx, f); err != nil {
		return false, err
	}
	committed, err := s.servers.do(ctx, usual, key, "CACHE.BF.COMMIT", key, token)
	if err == nil && number(committed) == 0 {
		err = fmt.Errorf("cacheshield: the build of the filter %q was voided, as by a failover or a deletion", f.Name)
	}
	return err == nil, err
}

// beginBuild ties the build to the inbox, so that it is void as soon as this process dies.
func (s *Shield) beginBuild(ctx context.Context, key string, f Filter) (token string, err error) {
	var box *inbox
	r := &request{key: key, build: func(n *node) []any {
		args := []any{"CACHE.BF.BEGIN", key, f.ErrorRate, f.Capacity, "NX", "TIMEOUT", wire(f.Timeout), "OLDER", wire(f.Every)}
		if box = n.openInbox(ctx); box != nil {
			args = append(args, "INBOX", box.id)
		}
		return args
	}}
	for range 2 {
		r.node = nil
		if s.servers.send(ctx, usual, []*request{r}); !hasPrefix(r.err, "no such inbox") {
			break
		}
		box.drop()
	}
	return text(r.reply), r.err
}

// scan fails if any add did, even if Scan ignored that: an incomplete filter would reject real ids.
func (s *Shield) scan(ctx context.Context, f Filter) error {
	var ids []string
	var failure error
	err := f.Scan(ctx, func(id string) error {
		if failure != nil {
			return failure
		}
		if ids = append(ids, id); len(ids) == idsPerAdd {
			failure, ids = s.addToFilter(ctx, f.Name, ids), ids[:0]
		}
		return failure
	})
	if err := cmp.Or(err, failure, ended(ctx)); err != nil {
		return err
	}
	return s.addToFilter(ctx, f.Name, ids)
}
