package cacheshield

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

const (
	commandsPerPipeline = 256
	mostBacklogWaits    = 10
)

// A node is one primary.
type node struct {
	breaker
	servers *servers
	source  *redis.Client // The client that the next is a view of. The lock of servers guards it.
	client  atomic.Pointer[redis.Client]
	retired atomic.Bool // The cluster client has closed source.
	window  atomic.Pointer[window]
	turns   chan struct{} // Holds a token for each round trip, and is as large as the pool.

	inbox     atomic.Pointer[inbox]
	inboxRest atomic.Pointer[time.Time] // Since its last failure to open, when the inbox may be tried again.
}

func newNode(s *servers, addr string) *node {
	n := &node{breaker: breaker{settings: s.settings, addr: addr}, servers: s}
	n.inbox.Store(newInbox(n))
	return n
}

// use takes a view that WithTimeout made. It shares its client's pool and hooks, but the options are its own.
func (n *node) use(view *redis.Client) {
	options := view.Options()
	options.ContextTimeoutEnabled, options.MaxRetries = true, 1
	if n.turns == nil {
		n.turns = make(chan struct{}, options.PoolSize)
	}
	n.client.Store(view)
	n.retired.Store(false)
}

// connectionOptions are for a new client that connects and logs in as the application's does.
func (n *node) connectionOptions() *redis.Options {
	o := n.client.Load().Options()
	return &redis.Options{
		Network: o.Network, Addr: o.Addr, Dialer: o.Dialer, DialTimeout: o.DialTimeout, TLSConfig: o.TLSConfig,
		OnConnect: o.OnConnect, Protocol: o.Protocol, DB: o.DB, ClientName: o.ClientName,
		Username: o.Username, Password: o.Password, AuthEmptyPassword: o.AuthEmptyPassword,
		CredentialsProvider:          o.CredentialsProvider,
		CredentialsProviderContext:   o.CredentialsProviderContext,
		StreamingCredentialsProvider: o.StreamingCredentialsProvider,
		DisableIdentity:              true,
		MaintNotificationsConfig:     &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
		DialerRetries:                1,
	}
}

// send gives every request its outcome. After an outage it sends no more, so a hung server costs one wait.
func (n *node) send(ctx context.Context, how manner, requests []*request) {
	var outage error
	if how == usual && len(requests) > 0 {
		outage = n.admit()
	}
	for chunk := range slices.Chunk(requests, commandsPerPipeline) {
		if outage == nil {
			outage = n.awaitTurn(ctx, how)
		}
		if outage == nil {
			outage = n.exchange(ctx, how, chunk)
			continue
		}
		for _, r := range chunk {
			r.err = outage
		}
	}
}

func (n *node) tryTurn() bool {
	select {
	case n.turns <- struct{}{}:
		return true
	default:
		return false
	}
}

// awaitTurn queues a command before its timeout starts, so that a backlog in this process doesn't pass for an outage.
func (n *node) awaitTurn(ctx context.Context, how manner) error {
	if n.tryTurn() {
		return nil
	}
	select {
	case n.turns <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	if how == usual {
		if err := n.admit(); err != nil {
			<-n.turns
			return err
		}
	}
	return nil
}

// exchange uses its turn for one round trip, and returns the error if the primary didn't serve it.
func (n *node) exchange(ctx context.Context, how manner, requests []*request) (outage error) {
	defer func() { <-n.turns }()
	for _, r := range requests {
		if r.build != nil {
			r.args = r.build(n)
		}
	}
	began := time.Now()
	var cause error
	for range mostBacklogWaits {
		// A command that only queued behind the application's own, while others were answered, is sent again.
		if cause = n.roundTrip(ctx, requests); !isTimeout(cause) || ended(ctx) != nil || !n.isAnswering() {
			break
		}
	}
	if cause == nil {
		n.answered()
	} else {
		outage = n.explain(ctx, how, began, cause)
	}
	for _, r := range requests {
		if r.err != nil && outage != nil && isOutage(r.err) {
			r.err = outage
		} else if r.err != nil {
			r.err = n.servers.explainRefusal(r.err)
		}
	}
	return outage
}

// roundTrip records the raw outcomes, and returns the first that shows an outage.
func (n *node) roundTrip(ctx context.Context, requests []*request) (cause error) {
	ctx = n.bound(ctx)
	record := func(r *request, cmd *redis.Cmd, whole error) {
		if r.reply, r.err = cmd.Result(); errors.Is(r.err, redis.Nil) {
			r.err = nil
		} else if r.reply == nil && r.err == nil {
			r.err = whole
		}
		if cause == nil && r.err != nil && isOutage(r.err) {
			cause = r.err
		}
	}
	if r := requests[0]; len(requests) == 1 && !r.ask {
		record(r, n.client.Load().Do(ctx, r.args...), nil)
		return cause
	}
	pipe, cmds := n.client.Load().Pipeline(), make([]*redis.Cmd, len(requests))
	for i, r := range requests {
		if r.ask {
			pipe.Do(ctx, "ASKING")
		}
		cmds[i] = pipe.Do(ctx, r.args...)
	}
	_, err := pipe.Exec(ctx)
	for i, r := range requests {
		record(r, cmds[i], err)
	}
	return cause
}

// explain turns the cause of a failed round trip into the caller's error, and tells the breaker.
func (n *node) explain(ctx context.Context, how manner, began time.Time, cause error) error {
	if !isOutage(cause) {
		return n.servers.explainRefusal(cause)
	}
	end := ended(ctx)
	// Callers in a hurry say nothing about the server, until it has been silent for long.
	if how != quietly && (end == nil || errors.Is(end, context.DeadlineExceeded) && n.isSilentSince(began)) {
		n.failed(cause)
		if cluster := n.servers.cluster; cluster != nil {
			cluster.ReloadState(ctx)
		}
	}
	if errors.Is(cause, redis.ErrClosed) {
		n.retired.Store(true)
	}
	if end != nil {
		return end
	}
	return unavailable(n.addr, cause)
}
