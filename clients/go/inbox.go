package cacheshield

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// longestBlock is how long the server may hold CACHE.INBOX before it answers.
const longestBlock = 2 * time.Second

// An inbox is the connection on which a primary answers this shield's waiting reads. It owns their
// leases. It is opened at most once: its successor has a new id, so no read can wait on a lost one.
type inbox struct {
	node    *node
	id      any           // A string, boxed once for all the reads that name it.
	settled chan struct{} // Closed when it has opened, or failed to.

	mu       sync.Mutex
	client   *redis.Client // Set when opening begins.
	openedAt time.Time
	dropped  bool
	last     int64
	waiting  map[int64]addressee
}

type addressee struct {
	mail  *mailbox
	entry *entry
}

func newInbox(n *node) *inbox {
	return &inbox{node: n, id: rand.Text(), settled: make(chan struct{}), waiting: map[int64]addressee{}}
}

func (n *node) hasInbox() bool {
	rest := n.inboxRest.Load()
	return !n.noInbox && (rest == nil || time.Now().After(*rest))
}

// restInbox makes callers poll for a cooldown. Only the first failure in a row is reported.
func (n *node) restInbox(cause error) {
	if n.inboxRest.Swap(new(time.Now().Add(n.breakerCooldown))) == nil {
		n.log().Warn("cacheshield: the inbox can't be opened, so waiting callers poll", "server", n.addr, "error", cause)
		n.report(EventRedisError, "", cause)
	}
}

// openInbox returns the open inbox, or nil if there is none to be had in time.
func (n *node) openInbox(ctx context.Context) *inbox {
	if !n.hasInbox() {
		return nil
	}
	b := n.inbox.Load()
	b.mu.Lock()
	if b.client == nil && !b.dropped {
		options := n.connectionOptions()
		options.PoolSize, options.PipelinePoolSize, options.MaxRetries = 1, -1, -1
		options.ReadTimeout, options.ContextTimeoutEnabled = longestBlock+n.redisTimeout, true
		b.client = redis.NewClient(options)
		go b.listen()
	}
	isStarted := b.client != nil
	b.mu.Unlock()
	if !isStarted {
		return nil
	}
	select {
	case <-b.settled:
	case <-ctx.Done():
		return nil
	}
	if n.inbox.Load() != b {
		return nil
	}
	return b
}

func (b *inbox) listen() {
	// A Conn never reconnects, which would silently open an empty inbox.
	conn := b.client.Conn()
	defer conn.Close()
	defer b.drop()
	if !b.open(conn) {
		return
	}
	for {
		answers, err := conn.Do(context.Background(), "CACHE.INBOX", b.id).Slice()
		if err != nil && !errors.Is(err, redis.Nil) {
			return
		}
		b.deliver(answers)
	}
}

func (b *inbox) open(conn *redis.Conn) bool {
	defer close(b.settled)
	ctx, cancel := context.WithTimeout(context.Background(), b.node.redisTimeout)
	defer cancel()
	err := conn.Do(ctx, "CACHE.INBOX", b.id).Err()
	if isClosed := b.node.servers.isClosed(); err != nil || isClosed {
		if !isClosed {
			b.node.restInbox(err)
		}
		b.drop()
		return false
	}
	b.node.inboxRest.Store(nil)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.openedAt = time.Now()
	return true
}

// deliver gives each call its letters at once, so that a batch sees together the grants that came together.
func (b *inbox) deliver(answers []any) {
	post := map[*mailbox][]letter{}
	for _, answer := range answers {
		reply := b.node.servers.element(item(answer, 0))
		b.mu.Lock()
		for _, ticket := range list(item(answer, 1)) {
			if to, ok := b.waiting[number(ticket)]; ok {
				delete(b.waiting, number(ticket))
				post[to.mail] = append(post[to.mail], letter{to.entry, b, number(ticket), reply})
			}
		}
		b.mu.Unlock()
	}
	for mail, letters := range post {
		mail.put(letters...)
	}
}

// drop closes the inbox, which ends its waits and leases. The calls that were waiting read again.
func (b *inbox) drop() {
	if !b.node.inbox.CompareAndSwap(b, newInbox(b.node)) {
		return
	}
	b.mu.Lock()
	waiting, client := b.waiting, b.client
	b.waiting, b.dropped = nil, true
	b.mu.Unlock()
	if client != nil {
		_ = client.Close()
	}
	for ticket, to := range waiting {
		to.mail.put(letter{to.entry, b, ticket, nil})
	}
}

// dropIfOpenedBefore drops an inbox that a read didn't find, though it was open. After a failover it is on the old primary.
func (b *inbox) dropIfOpenedBefore(read time.Time) {
	b.mu.Lock()
	isLost := !b.openedAt.IsZero() && b.openedAt.Before(read)
	b.mu.Unlock()
	if isLost {
		b.drop()
	}
}
