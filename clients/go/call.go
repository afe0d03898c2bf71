package cacheshield

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

const defaultTimeout = 30 * time.Second

// A call is one use of GetOrLoad or its kin. Only its mailbox is touched by other goroutines.
type call struct {
	options
	valueType
	s       *Shield
	ctx     context.Context
	began   time.Time
	entries []*entry
	loader  loader
	outer   *frame // The loader that the call was made in.
	place   *frame // The loader whose place under the limit it uses.
	mail    mailbox

	// A call for one key keeps these here, to spare a hit their allocation.
	timed    lazyDeadline
	only     entry
	onlyList [1]*entry

	batch, refreshing bool
	oneLoad           string // The id under which a batch's grants take one place.
	oneLoadOnce       sync.Once
	inboxesOpened     int
	pastStale         bool // A value has been found beyond the window in which it is served freely.
}

// An entry is one key's progress in a call.
type entry struct {
	key   string
	done  bool
	value any // A pointer to the call's type, or nil if the thing doesn't exist.
	reply
	inbox     *inbox // The inbox that the last read named.
	ticket    int64
	askAgain  time.Time
	wasBusy   bool // The last reply was busy. The state forgets that when the key is asked for again.
	waited    bool
	discarded bool
}

func newCall[T any](ctx context.Context, s *Shield, keys []string, opts []Option) (*call, error) {
	if err := s.usable(); err != nil {
		return nil, err
	}
	c := &call{options: s.defaults, s: s, began: time.Now(), valueType: typeOf[T]{}, outer: frameOf(ctx)}
	for _, option := range opts {
		if err := option(&c.options); err != nil {
			return nil, err
		}
	}
	// Inside a loader, an old value would be stored in the outer key as new.
	if c.outer != nil || s.bridge {
		c.fresh, c.background = true, false
	}
	if len(keys) == 1 {
		c.only.key, c.onlyList[0] = keys[0], &c.only
		c.entries = c.onlyList[:]
	} else {
		for _, key := range keys {
			c.entries = append(c.entries, &entry{key: key})
		}
	}
	deadline := c.began.Add(cmp.Or(c.timeout, defaultTimeout))
	if own, bounded := ctx.Deadline(); bounded && (c.timeout == 0 || own.Before(deadline)) {
		deadline = own
	}
	c.begin(ctx, deadline)
	return c, nil
}

func (c *call) begin(ctx context.Context, deadline time.Time) {
	c.timed.Context, c.timed.deadline, c.ctx = ctx, deadline, &c.timed
}

func (c *call) cancel() { c.timed.cancel() }

func newLoadingCall[T any](ctx context.Context, s *Shield, keys []string, load loader, opts []Option) (*call, error) {
	c, err := newCall[T](ctx, s, keys, opts)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(given("the loader", load != nil), c.needTTL(), c.outer.refuse(s, keys)); err != nil {
		return nil, err
	}
	c.loader, c.place = load, c.outer.holding(c.limit)
	return c, nil
}

func (c *call) needTTL() error {
	if c.ttl == 0 && c.ttlOf == nil {
		return invalid("TTL is required: give it to the call or to New")
	}
	return nil
}

func (c *call) remaining() time.Duration {
	return time.Until(c.timed.deadline)
}

func (c *call) lacking() []*entry {
	return where(c.entries, func(e *entry) bool { return !e.done })
}

// run gives every entry its value.
func (c *call) run() error {
	err := c.resolve()
	if err == nil || c.staleIfError == 0 || c.fresh || errors.Is(c.ctx.Err(), context.Canceled) {
		return err
	}
	if c.peek(context.WithoutCancel(c.ctx), true) != nil || len(c.lacking()) > 0 {
		return err
	}
	c.logOldValue(c.entries[0].key, err)
	return nil
}

func (c *call) logOldValue(key string, err error) {
	c.s.log().WarnContext(c.ctx, "cacheshield: a load failed, so the old value is served", "key", key, "error", err)
}

func (c *call) refresh() (bool, error) {
	if c.refreshing = true; c.s.bridge {
		err := c.load(c.entries)
		return err == nil, err
	}
	if c.place != nil {
		if err := c.place.awaitTurn(c.ctx, c.entries[0].key); err != nil {
			return false, err
		}
		defer c.place.endTurn()
	}
	defer c.abandon()
	e := c.entries[0]
	if err := c.read(c.entries); err != nil {
		return false, err
	}
	switch {
	case e.token != "":
		err := c.load(c.entries)
		return err == nil, err
	case e.state == down:
		return false, e.err
	case e.state == failed:
		return false, e.backingOff()
	case e.state == busy:
		return false, fmt.Errorf("%w: %q got no place", ErrLimitFull, e.key)
	}
	return false, nil
}

func (e *entry) backingOff() error {
	return fmt.Errorf("%w: nobody may try %q again for %v", ErrOriginFailed, e.key, e.left)
}

// where returns the entries that match, in a slice that must not be changed.
func where(entries []*entry, match func(*entry) bool) []*entry {
	other := func(e *entry) bool { return !match(e) }
	switch {
	case !slices.ContainsFunc(entries, other):
		return entries
	case !slices.ContainsFunc(entries, match):
		return nil
	}
	return slices.DeleteFunc(slices.Clone(entries), other)
}

func keysOf(entries []*entry) []string {
	keys := make([]string, len(entries))
	for i, e := range entries {
		keys[i] = e.key
	}
	return keys
}
