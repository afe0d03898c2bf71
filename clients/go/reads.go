package cacheshield

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// A state is the first element of a read's reply, or one of the last two, which are the client's own.
type state string

const (
	hit     state = "hit"
	stale   state = "stale"
	null    state = "null"
	wait    state = "wait"
	busy    state = "busy"
	failed  state = "failed"
	queued  state = "pending"
	noInbox state = "noinbox"
	down    state = "down"
	unread  state = ""
)

const (
	keysPerRead = 500
	// A call that has had to open this many inboxes does without: a proxy may be scattering its commands.
	mostOpenings = 5
)

type reply struct {
	state state
	data  string
	token string
	left  time.Duration
	err   error // Why the state is down.
}

// parseReply takes a read's reply or error. Only a refusal is returned as an error.
func parseReply(key string, raw any) (reply, error) {
	switch raw := raw.(type) {
	case string:
		return reply{state: hit, data: raw}, nil
	case error:
		if errors.Is(raw, ErrUnavailable) {
			return reply{state: down, err: raw}, nil
		}
		return reply{}, fmt.Errorf("cacheshield: getting %q: %w", key, raw)
	case []any:
		if len(raw) >= 4 {
			r := reply{state: state(text(raw[0])), data: text(raw[1]), token: text(raw[2]), left: Forever}
			if ms := number(raw[3]); ms >= 0 {
				r.left = time.Duration(ms) * time.Millisecond
			}
			return r, nil
		}
	}
	return reply{}, fmt.Errorf("cacheshield: getting %q: unexpected reply %v", key, raw)
}

// read sends the locking reads. None blocks: one that has to wait gets its answer through the inbox.
func (c *call) read(entries []*entry) error {
	// Keys that found no inbox are read again before anything is loaded, so that a batch stays one load.
	for ; len(entries) > 0; entries = where(entries, isUnread) {
		if err := c.readOnce(entries); err != nil {
			return err
		}
	}
	return nil
}

func isUnread(e *entry) bool { return e.state == unread }

func (c *call) readOnce(entries []*entry) error {
	if ended(c.ctx) != nil {
		return gaveUp(c.ctx, entries[0].key, entries[0].wasBusy)
	}
	entries = c.readable(c.ctx, entries)
	size := keysPerRead
	if c.s.servers.cluster != nil {
		size = 1
	}
	requests := make([]*request, 0, (len(entries)+size-1)/size)
	for group := range slices.Chunk(entries, size) {
		requests = append(requests, &request{key: c.s.prefix + group[0].key, build: func(n *node) []any { return c.readArgs(n, group) }})
	}
	sent := time.Now()
	c.s.servers.send(c.ctx, usual, requests)

	var refused error
	var lost []*entry
	for i, e := range entries {
		r := requests[i/size]
		raw := r.reply
		if r.err != nil {
			raw, lost = r.err, append(lost, e)
		} else if r.args[0] == "CACHE.MGETLOCK" {
			raw = c.s.servers.element(item(raw, i%size))
		}
		// Every token goes on record before an error is returned, so that it is released.
		refused = cmp.Or(refused, c.accept(e, raw))
	}
	if isHit := c.only.state == hit; !c.batch && isHit != c.s.isHitting.Load() {
		c.s.isHitting.Store(isHit)
	}
	withdrawTickets(lost)
	if refused != nil && entries[0].wasBusy && errors.Is(refused, ended(c.ctx)) {
		return gaveUp(c.ctx, entries[0].key, true)
	}
	if refused != nil {
		return refused
	}
	return c.openInboxes(entries, sent)
}

// readable returns the entries that Redis may be asked for. One that a pending invalidation covers counts as down.
func (c *call) readable(ctx context.Context, entries []*entry) []*entry {
	for _, e := range entries {
		if e.state = unread; c.s.isPending(ctx, e.key) {
			e.state, e.err = down, fmt.Errorf("%w: an invalidation of %q is pending", ErrUnavailable, e.key)
		}
	}
	return where(entries, isUnread)
}

func (c *call) accept(e *entry, raw any) (err error) {
	if e.reply, err = parseReply(e.key, raw); err == nil {
		e.wasBusy = e.state == busy
	}
	if e.state != queued && e.inbox != nil {
		e.inbox.forget(e.ticket)
	}
	if e.state == wait || e.state == busy {
		e.askAgain = time.Now().Add(max(e.left, time.Millisecond))
	}
	return err
}

// collect takes in the answers that the inboxes have delivered.
func (c *call) collect() (refused error) {
	for _, letter := range c.mail.take() {
		e := letter.entry
		if e.state != queued || e.inbox != letter.inbox || e.ticket != letter.ticket {
			continue
		}
		if letter.reply == nil {
			e.state = unread
		} else {
			refused = cmp.Or(refused, c.accept(e, letter.reply))
		}
	}
	return refused
}

// openInboxes readies the entries that were answered noinbox to be read again.
func (c *call) openInboxes(entries []*entry, sent time.Time) error {
	var seen []*inbox
	for _, e := range entries {
		if e.state != noInbox {
			continue
		}
		if e.state = unread; slices.Contains(seen, e.inbox) {
			continue
		}
		if seen = append(seen, e.inbox); len(seen) == 1 {
			c.inboxesOpened++
		}
		if c.inboxesOpened > mostOpenings {
			e.inbox.node.restInbox(errors.New("the server doesn't find it open"))
			continue
		}
		e.inbox.dropIfOpenedBefore(sent)
		if e.inbox.node.openInbox(c.ctx); ended(c.ctx) != nil {
			return gaveUp(c.ctx, e.key, false)
		}
	}
	return nil
}

func (c *call) readArgs(n *node, group []*entry) []any {
	if c.beta > 0 {
		// An early refresh is granted only to an open inbox, and a hit never asks for one.
		n.openInbox(c.ctx)
	}
	args, key := make([]any, 0, 7+len(group)), c.s.prefix+group[0].key
	switch {
	case len(group) > 1:
		args = append(args, "CACHE.MGETLOCK", len(group))
		for _, e := range group {
			args = append(args, c.s.prefix+e.key)
		}
	case c.readAsksGuard():
		args = append(args, "CACHE.GETGUARD", key, c.s.prefix+c.filter, c.item(group[0].key))
	default:
		args = append(args, "CACHE.GETLOCK", key)
	}
	args = append(args, "BRIEF", "DEADLINE", wire(min(max(c.remaining(), time.Millisecond), longest)))
	box := n.issueTickets(&c.mail, group)
	if box != nil {
		args = append(args, "INBOX", box.id, group[0].ticket)
	} else {
		args = append(args, "AUTORELEASE")
	}
	if c.refreshing {
		args = append(args, "REFRESH", "WAIT", 0)
	} else if c.wantsFresh() {
		args = append(args, "FRESH")
	}
	if c.lease != 0 {
		args = append(args, "LEASE", wire(c.lease))
	}
	if c.beta > 0 {
		args = append(args, "BETA", c.beta)
	}
	if c.limit != "" && c.place == nil {
		args = append(args, "LIMIT", c.limit, c.limitLoads)
		if box != nil && !c.refreshing {
			args = append(args, "QUEUE")
		}
		if c.batch {
			args = append(args, "ONELOAD", c.loadID())
		}
	}
	return args
}

func (c *call) loadID() string {
	c.oneLoadOnce.Do(func() { c.oneLoad = rand.Text() })
	return c.oneLoad
}

func (c *call) wantsFresh() bool { return c.fresh || c.pastStale || c.stale == 0 && c.staleIfError > 0 }

// readAsksGuard reports whether the read itself can ask the filter, which on a cluster needs one slot.
func (c *call) readAsksGuard() bool {
	if c.filter == "" || c.batch || c.s.bridge {
		return false
	}
	return c.s.servers.cluster == nil || hashTag(c.s.prefix+c.filter) == hashTag(c.s.prefix+c.entries[0].key)
}

func hashTag(key string) string {
	_, rest, _ := strings.Cut(key, "{")
	if tag, _, closed := strings.Cut(rest, "}"); closed && tag != "" {
		return tag
	}
	return key
}

// peek serves the entries that need no load. After an error, any stale value will do.
func (c *call) peek(ctx context.Context, afterError bool) error {
	entries := c.readable(ctx, c.lacking())
	requests := make([]*request, len(entries))
	for i, e := range entries {
		if requests[i] = keyed("CACHE.GET", c.s.prefix+e.key); c.wantsFresh() && !afterError {
			requests[i].args = append(requests[i].args, "FRESH")
		}
	}
	c.s.servers.send(ctx, usual, requests)
	for i, e := range entries {
		r, err := parseReply(e.key, requests[i].outcome())
		if err != nil {
			return err
		}
		if e.reply = r; c.isServable(r) || afterError && r.state == stale {
			c.serve(e)
		}
	}
	return nil
}

// withdraw ends the entries' waits. They are read again if the call goes on.
func (c *call) withdraw(entries []*entry) {
	var waiting []*entry
	for _, e := range entries {
		if e.state == queued {
			e.state, waiting = unread, append(waiting, e)
		}
	}
	withdrawTickets(waiting)
}
