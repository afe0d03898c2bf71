package cacheshield

import (
	"context"
	"errors"
	"slices"
)

// GetOrLoad returns the key's cached value, or loads it, or waits for the caller that is loading it
// in any process. The value is always as the codec decodes it, so a miss and a hit give the same.
// If the thing doesn't exist, which a loader can also say with a nil pointer, the error is [ErrNotFound].
func GetOrLoad[T any](ctx context.Context, s *Shield, key string, load func(context.Context) (T, error), opts ...Option) (T, error) {
	c, err := newLoadingCall[T](ctx, s, []string{key}, one(load), opts)
	if err != nil {
		return *new(T), err
	}
	defer c.cancel()
	if err := c.run(); err != nil {
		return *new(T), err
	}
	return valueOf[T](c)
}

// GetMany is [GetOrLoad] for many keys. The loader gets the keys that this caller must load, and
// omits those that don't exist. So does the result.
func GetMany[T any](ctx context.Context, s *Shield, keys []string, load func(ctx context.Context, keys []string) (map[string]T, error), opts ...Option) (map[string]T, error) {
	c, err := newLoadingCall[T](ctx, s, distinct(keys), many(load), opts)
	if err != nil {
		return nil, err
	}
	defer c.cancel()
	if c.batch = true; c.itemIsFixed {
		return nil, invalid("Guard has one id, so GetMany needs GuardFunc")
	}
	if err := c.run(); err != nil {
		return nil, err
	}
	values := make(map[string]T, len(c.entries))
	for _, e := range c.entries {
		if e.value != nil {
			values[e.key] = *e.value.(*T)
		}
	}
	return values, nil
}

// Refresh loads the key now, even if its value is fresh. It reports false if the key is being loaded,
// is backing off or is under a full limit. With nothing to serve, the last two are errors.
func Refresh[T any](ctx context.Context, s *Shield, key string, load func(context.Context) (T, error), opts ...Option) (bool, error) {
	c, err := newLoadingCall[T](ctx, s, []string{key}, one(load), opts)
	if err != nil {
		return false, err
	}
	defer c.cancel()
	return c.refresh()
}

// Get returns the key's cached value, and never loads. The error is [ErrNotFound] for a negative entry,
// and [ErrMiss] if there is nothing to serve, as when Redis is down.
func Get[T any](ctx context.Context, s *Shield, key string, opts ...Option) (T, error) {
	c, err := newCall[T](ctx, s, []string{key}, opts)
	if err != nil {
		return *new(T), err
	}
	defer c.cancel()
	if err := c.peek(c.ctx, false); err != nil {
		return *new(T), err
	}
	if !c.entries[0].done {
		return *new(T), ErrMiss
	}
	return valueOf[T](c)
}

// Set stores a value, and voids the loads under way. Two writers' values can land in either order, so
// after a write to the origin call [Shield.Invalidate] instead. If Redis is down, the key's
// invalidation is retried in its place.
func Set[T any](ctx context.Context, s *Shield, key string, value T, opts ...Option) error {
	return set[T](ctx, s, key, &value, opts)
}

// SetNotFound is [Set] for a thing that doesn't exist.
func (s *Shield) SetNotFound(ctx context.Context, key string, opts ...Option) error {
	return set[any](ctx, s, key, nil, opts)
}

func set[T any](ctx context.Context, s *Shield, key string, value any, opts []Option) error {
	c, err := newCall[T](ctx, s, []string{key}, opts)
	if err != nil {
		return err
	}
	defer c.cancel()
	if value != nil {
		if err := c.needTTL(); err != nil {
			return err
		}
	}
	r, err := c.prepare(key, value)
	if err != nil {
		return err
	}
	if !r.storable {
		_, err := s.Invalidate(ctx, key)
		return err
	}
	_, err = s.servers.do(context.WithoutCancel(ctx), usual, s.prefix+key, c.fillArgs(key, r)...)
	if errors.Is(err, ErrUnavailable) {
		return s.retryKeys([]string{key}, invalidation{}, err)
	}
	return err
}

// A loader returns a pointer to each value that exists.
type loader func(ctx context.Context, keys []string) (map[string]any, error)

func one[T any](load func(context.Context) (T, error)) loader {
	if load == nil {
		return nil
	}
	return func(ctx context.Context, keys []string) (map[string]any, error) {
		value, err := load(ctx)
		return map[string]any{keys[0]: &value}, err
	}
}

func many[T any](load func(context.Context, []string) (map[string]T, error)) loader {
	if load == nil {
		return nil
	}
	return func(ctx context.Context, keys []string) (map[string]any, error) {
		values, err := load(ctx, slices.Clone(keys))
		if err != nil {
			return nil, err
		}
		found := make(map[string]any, len(values))
		for _, key := range keys {
			if value, ok := values[key]; ok {
				found[key] = &value
			}
		}
		for key := range values {
			if found[key] == nil {
				return nil, invalid("the loader returned %q, which it was not asked for", key)
			}
		}
		return found, nil
	}
}

func valueOf[T any](c *call) (T, error) {
	if c.only.value == nil {
		return *new(T), notFound{c.only.key, c.missing}
	}
	return *c.only.value.(*T), nil
}

func distinct(keys []string) []string {
	seen := make(map[string]bool, len(keys))
	return slices.DeleteFunc(slices.Clone(keys), func(key string) bool {
		repeated := seen[key]
		seen[key] = true
		return repeated
	})
}
