package cacheshield

import (
	"cmp"
	"log/slog"
	"time"
)

// A Setting is an argument of [New]. Every [Option] is one too, and becomes the default of each call.
type Setting interface{ configure(*settings) error }

type settings struct {
	defaults        options
	prefix          string
	bridge, noInbox bool
	backgroundLoads int
	directLoads     int
	maxPending      int
	redisTimeout    time.Duration
	breakerFailures int
	breakerCooldown time.Duration
	onEvent         func(Event)
	logger          *slog.Logger
}

type setting func(*settings) error

func (f setting) configure(s *settings) error { return f(s) }

func (o Option) configure(s *settings) error { return o(&s.defaults) }

func newSettings(given []Setting) (settings, error) {
	s := settings{
		defaults:        options{codec: JSON{}, backoff: time.Second, passTTL: 10 * time.Second},
		backgroundLoads: 16,
		directLoads:     8,
		maxPending:      10_000,
		redisTimeout:    2 * time.Second,
		breakerFailures: 3,
		breakerCooldown: 2 * time.Second,
	}
	var err error
	for _, each := range given {
		err = cmp.Or(err, each.configure(&s))
	}
	return s, err
}

func (s *settings) log() *slog.Logger { return cmp.Or(s.logger, slog.Default()) }

// Prefix goes before every key, tag and filter name on the server.
func Prefix(prefix string) Setting {
	return setting(func(s *settings) error { s.prefix = prefix; return nil })
}

// Bridge makes the shield store only plain strings, which old instances can still read with GET
// during a rolling deploy. Meanwhile every caller that misses loads, and nothing is served stale.
func Bridge() Setting {
	return setting(func(s *settings) error { s.bridge = true; return nil })
}

// WithoutInbox makes waiting callers poll, so the shield opens no connection to wait on.
func WithoutInbox() Setting {
	return setting(func(s *settings) error { s.noInbox = true; return nil })
}

// BackgroundLoads bounds the reloads that run in the [Background] at once. The default is 16.
func BackgroundLoads(n int) Setting {
	return setting(func(s *settings) error { s.backgroundLoads = n; return atLeast("BackgroundLoads", n, 1) })
}

// DirectLoads bounds the loads that run at once while Redis is down. The default is 8.
func DirectLoads(n int) Setting {
	return setting(func(s *settings) error { s.directLoads = n; return atLeast("DirectLoads", n, 1) })
}

// PendingInvalidations bounds the keys and tags whose failed invalidations are retried. The default is 10,000.
func PendingInvalidations(n int) Setting {
	return setting(func(s *settings) error { s.maxPending = n; return atLeast("PendingInvalidations", n, 0) })
}

// RedisTimeout is how long Redis may take to answer before it counts as down. The default is 2 s.
func RedisTimeout(d time.Duration) Setting {
	return setting(func(s *settings) error {
		s.redisTimeout = d
		return within("RedisTimeout", d, time.Millisecond, longest)
	})
}

// Breaker makes calls skip a primary after that many failures in a row, apart from one probe after
// each cooldown. The defaults are 3 and 2 s.
func Breaker(failures int, cooldown time.Duration) Setting {
	return setting(func(s *settings) error {
		s.breakerFailures, s.breakerCooldown = failures, cooldown
		return cmp.Or(atLeast("Breaker's failures", failures, 1), within("Breaker's cooldown", cooldown, time.Millisecond, longest))
	})
}

// OnEvent sets the metrics hook. It is called in the caller's path, from many goroutines.
func OnEvent(hook func(Event)) Setting {
	return setting(func(s *settings) error { s.onEvent = hook; return nil })
}

// Logger gets outages, and the failures that no caller sees. The default is [slog.Default].
func Logger(logger *slog.Logger) Setting {
	return setting(func(s *settings) error { s.logger = logger; return nil })
}
