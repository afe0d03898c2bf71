package cacheshield

import (
	"cmp"
	"context"
	"errors"
	"time"
)

// An InvalidateOption changes one invalidation.
type InvalidateOption func(*invalidation) error

type invalidation struct{ stale, hold time.Duration }

// KeepStale lets the old value be served for that long, while one caller reloads it.
func KeepStale(d time.Duration) InvalidateOption {
	return func(i *invalidation) error { i.stale = d; return within("KeepStale", d, 0, longest) }
}

// Hold ends whatever is stored during that time when the time is up. It covers an origin's lagging replicas.
func Hold(d time.Duration) InvalidateOption {
	return func(i *invalidation) error { i.hold = d; return within("Hold", d, 0, longest) }
}

func (s *Shield) newInvalidation(opts []InvalidateOption) (how invalidation, err error) {
	err = s.usable()
	for _, option := range opts {
		err = cmp.Or(err, option(&how))
	}
	return how, err
}

func (i invalidation) args() (args []any) {
	if i.stale != 0 {
		args = append(args, "STALE", wire(i.stale))
	}
	if i.hold != 0 {
		args = append(args, "HOLD", wire(i.hold))
	}
	return args
}

// Invalidate drops the key's value and voids its loads, and reports whether the key held anything.
// Call it after the write to the origin has committed. It goes ahead even if ctx has ended.
// If Redis is down it returns [ErrUnavailable], and is retried in the background.
func (s *Shield) Invalidate(ctx context.Context, key string, opts ...InvalidateOption) (bool, error) {
	existed, err := s.InvalidateMany(ctx, []string{key}, opts...)
	return existed > 0, err
}

// InvalidateMany is [Shield.Invalidate] for many keys. It returns how many held anything.
func (s *Shield) InvalidateMany(ctx context.Context, keys []string, opts ...InvalidateOption) (int, error) {
	how, err := s.newInvalidation(opts)
	if err != nil {
		return 0, err
	}
	if s.bridge {
		how = invalidation{}
	}
	requests := make([]*request, len(keys))
	for i, key := range keys {
		requests[i] = s.invalidateRequest(key, how)
	}
	s.servers.send(context.WithoutCancel(ctx), usual, requests)
	var existed int
	var missed []string
	for i, r := range requests {
		if existed += int(number(r.reply)); errors.Is(r.err, ErrUnavailable) {
			missed, err = append(missed, keys[i]), r.err
		}
	}
	if err != nil {
		err = s.retryKeys(missed, how, err)
	}
	return existed, errors.Join(refusal(requests), err)
}

func (s *Shield) invalidateRequest(key string, how invalidation) *request {
	return keyed("CACHE.INVALIDATE", s.prefix+key, how.args()...)
}

// InvalidateTags is [Shield.Invalidate] for every entry and load that has one of the tags, on every primary.
func (s *Shield) InvalidateTags(ctx context.Context, tags []string, opts ...InvalidateOption) error {
	how, err := s.newInvalidation(opts)
	if err != nil || len(tags) == 0 {
		return err
	}
	reached, err := s.sendTags(context.WithoutCancel(ctx), usual, tags, how)
	if errors.Is(err, ErrUnavailable) {
		return s.retryTags(tags, how, reached, err)
	}
	return err
}
