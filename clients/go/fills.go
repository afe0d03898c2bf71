package cacheshield

import (
	"context"
	"errors"
)

// fill gives the entries their results, and stores those. It goes on even if the caller has given up.
func (c *call) fill(entries []*entry, results []result) {
	var requests []*request
	var filled, passed []*entry
	for i, e := range entries {
		if e.value, e.done = results[i].value, true; !results[i].storable {
			passed = append(passed, e)
			continue
		}
		args := c.fillArgs(e.key, results[i])
		if e.token != "" {
			args = append(args, "TOKEN", e.token)
		} else if !c.refreshing {
			args = append(args, "NX")
		}
		requests, filled = append(requests, &request{key: c.s.prefix + e.key, args: args}), append(filled, e)
	}
	c.s.servers.send(context.WithoutCancel(c.ctx), insist, requests)

	var unsure []*entry
	for i, e := range filled {
		r := requests[i]
		switch {
		case r.err == nil:
			e.token = ""
		case errors.Is(r.err, ErrUnavailable):
			unsure = append(unsure, &entry{key: e.key, reply: e.reply, inbox: e.inbox, ticket: e.ticket})
			e.token = ""
		default:
			c.s.log().WarnContext(c.ctx, "cacheshield: the server refuses a fill", "key", e.key, "error", r.err)
			passed = append(passed, e)
		}
		if r.err != nil || r.reply == int64(0) {
			c.s.report(EventFillRefused, e.key, r.err)
		}
	}
	// A pass lets the waiters load side by side, rather than fail to store one after another.
	c.release(passed, "PASS", wire(c.passTTL))
	if len(unsure) > 0 {
		go c.release(unsure, "PASS", wire(c.passTTL))
	}
}

func (c *call) fillArgs(key string, r result) []any {
	var args []any
	jitter := c.jitter
	if r.value == nil {
		if args, jitter = []any{"CACHE.SETNULL", c.s.prefix + key}, c.nullJitter; c.nullTTL != 0 {
			args = append(args, wire(c.nullTTL))
		}
	} else {
		args = []any{"CACHE.SETJ", c.s.prefix + key, r.data, wire(r.ttl)}
		if window := max(c.stale, c.staleIfError); window != 0 && !c.s.bridge {
			args = append(args, "STALE", wire(window))
		}
		if c.delta != 0 && !c.s.bridge {
			args = append(args, "DELTA", wire(c.delta))
		}
	}
	if jitter != "" {
		args = append(args, "JITTER", jitter)
	}
	if len(r.tags) > 0 {
		args = c.s.appendTags(append(args, "TAGS"), r.tags)
	}
	return args
}

// release gives up the leases that the entries still hold.
func (c *call) release(entries []*entry, how ...any) {
	var requests []*request
	var held []*entry
	for _, e := range entries {
		if e.token != "" {
			requests = append(requests, keyed("CACHE.RELEASE", c.s.prefix+e.key, append([]any{e.token}, how...)...))
			e.token, held = "", append(held, e)
		}
	}
	if len(held) == 0 {
		return
	}
	c.s.servers.send(context.WithoutCancel(c.ctx), quietly, requests)
	var kept []*entry
	for i, e := range held {
		if requests[i].err != nil {
			kept = append(kept, e)
		}
	}
	withdrawTickets(kept)
}
