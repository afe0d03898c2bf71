package cacheshield

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const mostRedirects = 5

// A manner says how a command deals with its primary's breaker.
type manner int

const (
	usual   manner = iota // It isn't sent while the breaker is open.
	insist                // It is sent anyway.
	quietly               // It is sent anyway, and its failure doesn't count.
)

// A request is a command and its outcome.
type request struct {
	key   string // It goes to this key's primary, unless node is set.
	node  *node
	args  []any
	build func(*node) []any // Makes args, if they depend on the primary.
	ask   bool              // It follows an ASK redirect.
	reply any
	err   error
}

func keyed(command, key string, args ...any) *request {
	return &request{key: key, args: append([]any{command, key}, args...)}
}

func (r *request) outcome() any {
	if r.err != nil {
		return r.err
	}
	return r.reply
}

// refusal returns the first error that isn't an outage.
func refusal(requests []*request) error {
	for _, r := range requests {
		if r.err != nil && !errors.Is(r.err, ErrUnavailable) {
			return r.err
		}
	}
	return nil
}

type clusterClient interface {
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ReloadState(ctx context.Context)
}

type singleClient interface {
	WithTimeout(timeout time.Duration) *redis.Client
}

// servers routes commands to primaries. It follows a cluster's redirects itself, because a read
// names the inbox of the primary that gets it.
type servers struct {
	*settings
	cluster clusterClient
	root    *node // The only primary. On a cluster, it stands for the slot map and has only a breaker.

	mu     sync.RWMutex
	nodes  map[string]*node
	owned  []*redis.Client
	closed bool
}

func newServers(rdb redis.UniversalClient, config *settings) (*servers, error) {
	s := &servers{settings: config, nodes: map[string]*node{}}
	switch rdb := rdb.(type) {
	case clusterClient:
		s.cluster, s.root = rdb, newNode(s, "the cluster")
	case singleClient:
		client := rdb.WithTimeout(s.redisTimeout)
		s.root = newNode(s, client.Options().Addr)
		s.root.use(client)
	default:
		return nil, invalid("New needs a standalone, Sentinel or cluster client, not %T", rdb)
	}
	return s, nil
}

func (s *servers) do(ctx context.Context, how manner, key string, args ...any) (any, error) {
	r := &request{key: key, args: args}
	s.send(ctx, how, []*request{r})
	return r.reply, r.err
}

// send gives every request its outcome, with one pipeline to each primary.
func (s *servers) send(ctx context.Context, how manner, requests []*request) {
	if s.cluster == nil {
		s.root.send(ctx, how, requests)
		return
	}
	for range mostRedirects {
		s.scatter(ctx, how, requests)
		if requests = s.redirect(ctx, requests); len(requests) == 0 {
			return
		}
	}
	for _, r := range requests {
		r.err = unavailable(r.node.addr, r.err)
	}
}

func (s *servers) scatter(ctx context.Context, how manner, requests []*request) {
	shares := map[*node][]*request{}
	var unroutable error
	for _, r := range requests {
		if r.node == nil && unroutable == nil {
			r.node, unroutable = s.primary(ctx, r.key)
		}
		if r.node == nil {
			r.err = unroutable
		} else {
			shares[r.node] = append(shares[r.node], r)
		}
	}
	var wg sync.WaitGroup
	for n, share := range shares {
		if len(shares) == 1 {
			n.send(ctx, how, share)
		} else {
			wg.Go(func() { n.send(ctx, how, share) })
		}
	}
	wg.Wait()
}

// redirect points the requests that were redirected at their new primaries, and returns them.
func (s *servers) redirect(ctx context.Context, requests []*request) (again []*request) {
	for _, r := range requests {
		if r.err == nil {
			continue
		}
		addr, moved := redis.IsMovedError(r.err)
		if r.ask = false; moved {
			s.cluster.ReloadState(ctx)
		} else if addr, r.ask = redis.IsAskError(r.err); !r.ask {
			continue
		}
		host, port, _ := net.SplitHostPort(addr)
		r.node, again = s.neighbour(r.node, host, port), append(again, r)
	}
	return again
}

func (s *servers) primary(ctx context.Context, key string) (*node, error) {
	if s.cluster == nil {
		return s.root, nil
	}
	if err := s.root.admit(); err != nil {
		return nil, err
	}
	client, err := s.cluster.MasterForKey(ctx, key)
	if err != nil {
		return nil, s.root.explain(ctx, usual, time.Now(), err)
	}
	s.root.answered()
	addr := client.Options().Addr
	s.mu.RLock()
	n := s.nodes[addr]
	isCurrent := n != nil && n.source == client
	s.mu.RUnlock()
	if isCurrent {
		return n, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.adopt(addr, client), nil
}

// neighbour returns a primary that another one has named. The cluster client may not know it.
func (s *servers) neighbour(from *node, host, port string) *node {
	if host == "" || host == "?" {
		host, _, _ = net.SplitHostPort(from.addr)
	}
	addr := net.JoinHostPort(host, port)
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := s.nodes[addr]; n != nil && !n.retired.Load() {
		return n
	}
	options := from.connectionOptions()
	options.Addr = addr
	client := redis.NewClient(options)
	if s.owned = append(s.owned, client); s.closed {
		_ = client.Close()
	}
	return s.adopt(addr, client)
}

// adopt makes a client the way to reach an address. The caller holds mu.
func (s *servers) adopt(addr string, client *redis.Client) *node {
	n := s.nodes[addr]
	if n == nil {
		n = newNode(s, addr)
		s.nodes[addr] = n
	}
	n.source = client
	n.use(client.WithTimeout(s.redisTimeout))
	return n
}

func (s *servers) isClosed() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.closed
}

func (s *servers) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.root.inbox.Load().drop()
	for _, n := range s.nodes {
		n.inbox.Load().drop()
	}
	for _, client := range s.owned {
		_ = client.Close()
	}
}

// The parts of a reply. What is nil or absent reads as the zero value.

func text(part any) string  { s, _ := part.(string); return s }
func number(part any) int64 { n, _ := part.(int64); return n }
func list(part any) []any   { l, _ := part.([]any); return l }

func item(part any, at int) any {
	if l := list(part); at < len(l) {
		return l[at]
	}
	return nil
}
