// Package cacheshield loads each cached key once for a whole fleet, through a Redis or Valkey
// server that has the Cacheshield module.
//
//	shield := cacheshield.New(rdb)
//	defer shield.Close()
//	user, err := cacheshield.GetOrLoad(ctx, shield, "user:42", loadUser, cacheshield.TTL(time.Minute))
//
// A loader is the function that fetches a value, and the origin is what it fetches from. A loader
// must pass its context to the calls that it makes, which is how they are known to be inside it.
package cacheshield

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// A Shield is safe for concurrent use. Make one for each client, and keep it.
type Shield struct {
	settings
	err     error // Why the shield is unusable, if it is.
	servers *servers
	direct  directQueues
	pending pending
	reloads chan struct{} // Holds a token for each background load.

	isHitting atomic.Bool // The latest read of one key hit, so the next is likely to.

	life    context.Context // Ends when Close begins.
	stop    context.CancelFunc
	spawnMu sync.Mutex
	spawned sync.WaitGroup
	closed  atomic.Bool
}

// New makes a shield on a standalone, Sentinel or cluster client. It sends nothing. A bad setting is
// the error of every call, and [Shield.Check] finds it at start-up.
func New(rdb redis.UniversalClient, settings ...Setting) *Shield {
	s := &Shield{}
	var badSetting, badClient error
	s.settings, badSetting = newSettings(settings)
	s.servers, badClient = newServers(rdb, &s.settings)
	s.err = cmp.Or(badSetting, badClient)
	s.reloads = make(chan struct{}, max(s.backgroundLoads, 0))
	s.life, s.stop = context.WithCancel(context.Background())
	return s
}

// Check returns an error if a setting is bad, Redis is down or refuses the login, or the module is
// missing. On a cluster it asks one primary.
func (s *Shield) Check(ctx context.Context) error {
	if err := s.usable(); err != nil {
		return err
	}
	key := s.prefix + "cacheshield:check"
	_, err := s.servers.do(ctx, insist, key, "CACHE.GET", key)
	return err
}

// Close stops [Shield.KeepFilter], waits for background loads, tries failed invalidations once more,
// and closes the shield's own connections. Its error names the invalidations that are lost.
// The client stays open.
func (s *Shield) Close() error {
	s.spawnMu.Lock()
	s.stop()
	s.spawnMu.Unlock()
	s.spawned.Wait()
	if s.closed.Swap(true) || s.err != nil {
		return nil
	}
	defer s.servers.close()
	return s.flushPending()
}

func (s *Shield) usable() error {
	if s.closed.Load() {
		return ErrClosed
	}
	return s.err
}

// spawn runs work that Close waits for, unless Close has begun.
func (s *Shield) spawn(work func()) bool {
	s.spawnMu.Lock()
	defer s.spawnMu.Unlock()
	if s.life.Err() != nil {
		return false
	}
	s.spawned.Go(work)
	return true
}
