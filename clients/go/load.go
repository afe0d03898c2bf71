package cacheshield

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"
)

// A result is what a load found for one key.
type result struct {
	value    any // As a hit would give it: a pointer to the call's type, or nil if the thing doesn't exist.
	data     []byte
	ttl      time.Duration
	tags     []string
	storable bool
}

// load runs the loader for entries whose leases the call holds, and fills them. No lease outlasts it.
func (c *call) load(entries []*entry) error {
	// Unless the caller has given up, the leases that are left are those of a load that failed or panicked.
	defer func() {
		if ended(c.ctx) != nil {
			c.release(entries)
		} else {
			c.release(entries, "BACKOFF", wire(c.backoff))
		}
	}()
	wanted, err := c.screen(entries)
	if err != nil || len(wanted) == 0 {
		return err
	}
	results, err := c.invoke(wanted, EventLoad)
	if err == nil {
		c.fill(wanted, results)
	}
	return err
}

// screen asks the guard where the read couldn't, fills what it rejects, and returns the rest.
func (c *call) screen(entries []*entry) ([]*entry, error) {
	if c.filter == "" || c.readAsksGuard() {
		return entries, nil
	}
	filter := c.s.prefix + c.filter
	args := []any{"CACHE.BF.CHECK", filter}
	for _, e := range entries {
		args = append(args, c.item(e.key))
	}
	verdicts, err := c.s.servers.do(c.ctx, usual, filter, args...)
	if errors.Is(err, ErrUnavailable) {
		return entries, nil
	} else if err != nil {
		return nil, err
	}
	var passed, rejected []*entry
	var results []result
	for i, e := range entries {
		if item(verdicts, i) != int64(0) {
			passed = append(passed, e)
			continue
		}
		r, err := c.prepare(e.key, nil)
		if err != nil {
			return nil, err
		}
		rejected, results = append(rejected, e), append(results, r)
	}
	c.s.reportAll(EventNull, rejected, nil)
	c.fill(rejected, results)
	return passed, nil
}

// invoke calls the loader, in this goroutine. A panic is reported and goes on to the caller.
func (c *call) invoke(entries []*entry, kind EventKind) (results []result, err error) {
	keys, limit := keysOf(entries), ""
	if ended(c.ctx) != nil {
		return nil, gaveUp(c.ctx, keys[0], false)
	}
	if kind == EventLoad {
		limit = c.limit
	}
	// The loader's context must end with the call, so its timer has to be running.
	c.ctx.Done()
	f := c.newFrame(keys, limit)
	c.s.reportAll(kind, entries, nil)
	err = errPanicked
	defer func() {
		if f.finished.Store(true); err != nil && !errors.Is(c.ctx.Err(), context.Canceled) {
			c.s.reportAll(EventLoadFailed, entries, err)
		}
	}()

	values, failure := c.loader(context.WithValue(c.ctx, frameKey{}, f), keys)
	switch end := ended(c.ctx); {
	case failure == nil:
	case end != nil && c.meansMissing(failure):
		// A loader that was cut short may have found nothing only because of that.
		return nil, gaveUp(c.ctx, keys[0], false)
	case end != nil && !errors.Is(failure, end):
		return nil, fmt.Errorf("%w: %w", gaveUp(c.ctx, keys[0], false), failure)
	case len(keys) == 1 && c.meansMissing(failure):
		values = nil
	case errors.Is(failure, ErrNotFound):
		return nil, fmt.Errorf("%w: %v", errBatchMissing, failure)
	case c.meansMissing(failure):
		return nil, fmt.Errorf("%w: %w", errBatchMissing, failure)
	default:
		return nil, failure
	}
	for _, key := range keys {
		r, err := c.prepare(key, values[key])
		if err != nil {
			return nil, err
		}
		results = append(results, r)
	}
	return results, nil
}

// prepare fails unless the value can be stored and read back.
func (c *call) prepare(key string, value any) (r result, err error) {
	r = result{ttl: c.ttl, tags: c.tags, storable: true}
	if holdsNil(value) {
		value = nil
	}
	if value != nil {
		if r.data, r.value, err = c.roundTrip(value); err != nil {
			return r, invalid("the codec can't keep the value of %q: %w", key, err)
		}
		if c.storeIf != nil {
			if r.storable, err = c.storeIf(value); !r.storable {
				return r, err
			}
		}
		if c.ttlOf != nil {
			if r.ttl, err = c.ttlOf(value); r.ttl < time.Millisecond {
				r.storable = false
				return r, err
			}
			if err := withinOrForever("the result of TTLFunc", r.ttl, 0); err != nil {
				return r, err
			}
		}
	}
	for _, tagsOf := range c.tagsOf {
		more, err := tagsOf(key, value)
		if err != nil {
			return r, err
		}
		r.tags = slices.Concat(r.tags, more)
	}
	if c.s.bridge && (value == nil || len(r.tags) > 0) {
		r.storable = false
	}
	return r, countTags(r.tags)
}

// holdsNil reports whether a loaded value is a nil pointer or interface, which says that the thing doesn't exist.
func holdsNil(pointer any) bool {
	value := reflect.ValueOf(pointer)
	for value.Kind() == reflect.Pointer || value.Kind() == reflect.Interface {
		value = value.Elem()
	}
	return !value.IsValid()
}

func (c *call) roundTrip(pointer any) (data []byte, decoded any, err error) {
	if data, err = c.encode(c.codec, pointer); err != nil {
		return nil, nil, err
	}
	decoded, err = c.decode(c.codec, slices.Clone(data))
	if _, isJSON := c.codec.(JSON); isJSON && err == nil {
		err = checkJSON(data, decoded)
	}
	return data, decoded, err
}
