package cacheshield

import (
	"crypto/rand"
	"errors"
)

// neverOpened is the id of an inbox that nobody opens, so a read that names it is granted nothing.
var neverOpened any = rand.Text()

// glance is a short read for a shield whose last call hit. It can't take a lease or wait, so it needs no
// ticket, deadline or cleanup. It reports whether it answered the call's one entry, with a value or an outage.
func (c *call) glance() bool {
	s, e := c.s, &c.only
	if !s.isHitting.Load() || c.batch || c.beta > 0 || s.pending.nonEmpty.Load() || c.timed.Context.Err() != nil {
		return false
	}
	r := request{key: s.prefix + e.key}
	if r.node, r.err = s.servers.primary(c.ctx, r.key); r.err == nil {
		// With every turn taken, a herd of misses would queue twice.
		if r.node.troubled.Load() || !r.node.tryTurn() {
			return false
		}
		// go-redis copies a name that isn't in lower case.
		r.args = []any{"cache.getlock", r.key, "BRIEF", "INBOX", neverOpened, 0}
		_ = r.node.exchange(c.ctx, usual, []*request{&r})
	}
	if data, isHit := r.reply.(string); isHit {
		e.state, e.data = hit, data
	} else if errors.Is(r.err, ErrUnavailable) {
		e.state, e.err = down, r.err
	} else {
		s.isHitting.Store(false)
	}
	return e.state != unread
}
