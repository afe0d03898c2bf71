package cacheshield

import (
	"sync"
	"sync/atomic"
	"time"
)

// epoch lets a moment on the monotonic clock be kept in an atomic number.
var epoch = time.Now()

// A breaker spares calls the wait for a primary that is down.
type breaker struct {
	*settings
	addr       string
	lastAnswer atomic.Int64
	troubled   atomic.Bool // While it is false, the fields below are zero and no call takes the lock.

	mu          sync.Mutex
	failures    int
	cause       error
	nextProbe   time.Time
	silentSince time.Time
}

// admit returns an error while the breaker is open, except to one caller after each cooldown.
func (b *breaker) admit() error {
	if !b.troubled.Load() {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.failures < b.breakerFailures {
		return nil
	}
	if time.Now().Before(b.nextProbe) {
		return unavailable(b.addr, b.cause)
	}
	b.nextProbe = time.Now().Add(b.redisTimeout + b.breakerCooldown)
	return nil
}

func (b *breaker) answered() {
	if b.lastAnswer.Store(int64(time.Since(epoch))); !b.troubled.Load() {
		return
	}
	b.mu.Lock()
	wasOpen := b.failures >= b.breakerFailures
	b.failures, b.cause, b.silentSince = 0, nil, time.Time{}
	b.troubled.Store(false)
	b.mu.Unlock()
	if wasOpen {
		b.log().Info("cacheshield: Redis answers again", "server", b.addr)
		b.report(EventBreakerClosed, "", nil)
	}
}

func (b *breaker) failed(cause error) {
	b.mu.Lock()
	b.failures++
	b.cause, b.nextProbe = cause, time.Now().Add(b.breakerCooldown)
	opens := b.failures == b.breakerFailures
	b.troubled.Store(true)
	b.mu.Unlock()
	if b.report(EventRedisError, "", cause); opens {
		b.log().Warn("cacheshield: Redis is down, so its keys are loaded directly", "server", b.addr, "error", cause)
		b.report(EventBreakerOpen, "", cause)
	}
}

func (b *breaker) isAnswering() bool {
	last := time.Duration(b.lastAnswer.Load())
	return last != 0 && time.Since(epoch)-last < b.redisTimeout/2
}

// isSilentSince notes a command that went unanswered, and reports whether all have for a whole timeout.
func (b *breaker) isSilentSince(sent time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.silentSince.IsZero() {
		b.silentSince = sent
		b.troubled.Store(true)
	}
	return time.Since(b.silentSince) >= b.redisTimeout && !b.isAnswering()
}
