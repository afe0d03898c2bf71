package cacheshield

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// grace is the time for the server's answer to arrive, when it ends a wait at the deadline and says why.
const grace = 100 * time.Millisecond

// A plan is what the latest replies ask of a call.
type plan struct {
	load    []*entry // Granted, with nothing to serve.
	reload  []*entry // Granted, with the old value at hand.
	direct  []*entry
	discard []*entry
	failure error
}

// resolve is the read loop: it serves what is there, loads what was granted, and waits for the rest.
func (c *call) resolve() error {
	if c.s.bridge {
		return c.resolvePlain()
	}
	if c.place == nil && c.glance() {
		if err := c.advance(c.entries); err != nil || c.only.done {
			return err
		}
	}
	if c.place != nil {
		// Hits don't wait for the turn, and no lease is held while waiting for it.
		if !c.place.tryTurn() {
			if err := c.peek(c.ctx, false); err != nil || len(c.lacking()) == 0 {
				return err
			}
			if err := c.place.awaitTurn(c.ctx, c.lacking()[0].key); err != nil {
				return err
			}
			for _, e := range c.lacking() {
				e.state = unread
			}
		}
		defer c.place.endTurn()
	}
	defer c.abandon()
	for open := c.lacking(); len(open) > 0; open = c.lacking() {
		due := where(open, isUnread)
		if len(due) == 0 {
			if err := c.wait(open); err != nil {
				return err
			}
		} else if err := c.read(due); err != nil {
			return err
		}
		if err := c.collect(); err != nil {
			return err
		}
		if err := c.advance(open); err != nil {
			return err
		}
	}
	return nil
}

// advance does what the entries' latest replies ask.
func (c *call) advance(entries []*entry) error {
	var p plan
	for _, e := range entries {
		c.sort(e, &p)
	}
	return c.act(&p)
}

// sort serves an entry, or notes what it needs.
func (c *call) sort(e *entry, p *plan) {
	switch {
	case e.state == unread:
	case e.state == down:
		p.direct = append(p.direct, e)
	case e.state == failed:
		p.failure = e.backingOff()
	case e.state == busy && e.inbox != nil:
		p.failure = fmt.Errorf("%w: by recent load times, %q would get no place before its deadline", ErrLimitFull, e.key)
	case e.state == queued || e.state == wait || e.state == busy:
		if !e.waited {
			e.waited = true
			c.s.report(EventWait, e.key, nil)
		}
	case !c.isServable(e.reply) && e.token != "":
		p.load = append(p.load, e)
	case !c.isServable(e.reply):
		// Another caller is reloading a value that is kept only for errors.
		e.state, c.pastStale = unread, true
	case c.serve(e):
		if e.token != "" {
			p.reload = append(p.reload, e)
		}
	case e.discarded:
		// Other code keeps storing what this code can't read. Neither may starve the other.
		p.direct = append(p.direct, e)
	default:
		p.discard = append(p.discard, e)
	}
}

func (c *call) isServable(r reply) bool {
	if r.state == stale {
		return r.left > c.keptForErrors() && c.staleIfError != Forever || c.keptForErrors() == 0
	}
	return r.state == hit || r.state == null
}

// serve takes an entry's value from its reply. It reports false if the value can't be decoded.
func (c *call) serve(e *entry) bool {
	if e.state != null {
		value, err := c.decode(c.codec, []byte(e.data))
		if err != nil {
			c.s.report(EventUnreadable, e.key, err)
			return false
		}
		e.value = value
	}
	if e.done = true; e.token == "" {
		c.s.report(EventKind(e.state), e.key, nil)
	}
	return true
}

func (c *call) act(p *plan) error {
	if len(p.load)+len(p.reload)+len(p.direct)+len(p.discard) == 0 {
		return p.failure
	}
	// A lease that arrived during the load would lie idle, and the loader itself might wait for it.
	c.withdraw(c.entries)
	c.release(p.direct)
	c.release(p.discard)
	if err := c.loadGranted(p.load, p.reload); err != nil {
		return err
	}
	if p.failure != nil {
		return p.failure
	}
	if len(p.direct) > 0 {
		if err := c.loadDirectly(p.direct); err != nil {
			return err
		}
	}
	return c.discard(p.discard)
}

func (c *call) loadGranted(missing, old []*entry) error {
	if c.background && len(old) > 0 {
		patience := c.patience
		if len(missing) > 0 {
			patience = 0 // Other callers are waiting for those.
		}
		c.reloadBehind(old, patience)
		old = nil
	}
	if len(missing)+len(old) == 0 {
		return nil
	}
	err := c.load(append(missing, old...))
	if err == nil || len(missing) > 0 || errors.Is(c.ctx.Err(), context.Canceled) {
		return err
	}
	c.logOldValue(old[0].key, err)
	c.reportServed(old)
	return nil
}

func (c *call) reportServed(entries []*entry) {
	for _, e := range entries {
		c.s.report(EventKind(e.state), e.key, nil)
	}
}

// discard drops values that can't be decoded, unless they have been replaced, so that one caller reloads each.
func (c *call) discard(entries []*entry) error {
	requests := make([]*request, len(entries))
	for i, e := range entries {
		requests[i] = keyed("CACHE.INVALIDATE", c.s.prefix+e.key, "IFEQ", e.data)
		e.state, e.discarded = unread, true
	}
	c.s.servers.send(c.ctx, usual, requests)
	return refusal(requests)
}

// wait returns when mail may have come, or it is time to ask again for a key.
func (c *call) wait(open []*entry) error {
	var first time.Time
	for _, e := range open {
		if e.state != queued && (first.IsZero() || e.askAgain.Before(first)) {
			first = e.askAgain
		}
	}
	var hint <-chan time.Time
	if !first.IsZero() {
		hint = time.After(time.Until(first))
	}
	select {
	case <-c.mail.arrival():
	case <-hint:
	case <-c.ctx.Done():
	}
	if ended(c.ctx) != nil {
		return c.expire(open[0])
	}
	now := time.Now()
	for _, e := range open {
		if e.state != queued && !e.askAgain.After(now) {
			e.state = unread
		}
	}
	return nil
}

// expire tells a wait for a place from a wait for another caller's load. Only the server knows which it was.
func (c *call) expire(e *entry) error {
	if c.limit != "" && !errors.Is(c.ctx.Err(), context.Canceled) {
		for late := time.After(grace); c.collect() == nil && e.state == queued; {
			select {
			case <-c.mail.arrival():
			case <-late:
				return gaveUp(c.ctx, e.key, false)
			}
		}
	}
	return gaveUp(c.ctx, e.key, e.wasBusy)
}

// abandon leaves no ticket and no lease behind.
func (c *call) abandon() {
	c.withdraw(c.entries)
	c.release(c.entries)
}
