package cacheshield

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// These contexts spare a hit the cost of starting and stopping timers.

// A lazyDeadline is context.WithDeadline, with no timer until somebody waits on it.
type lazyDeadline struct {
	context.Context
	deadline time.Time
	once     sync.Once
	started  atomic.Bool
	timed    context.Context
	stop     context.CancelFunc
}

func (l *lazyDeadline) start() context.Context {
	l.once.Do(func() {
		l.timed, l.stop = context.WithDeadline(l.Context, l.deadline)
		l.started.Store(true)
	})
	return l.timed
}

func (l *lazyDeadline) Deadline() (time.Time, bool) { return l.deadline, true }
func (l *lazyDeadline) Done() <-chan struct{}       { return l.start().Done() }

func (l *lazyDeadline) Err() error {
	if !l.started.Load() && time.Until(l.deadline) > 0 {
		return l.Context.Err()
	}
	return l.start().Err()
}

func (l *lazyDeadline) Value(key any) any {
	if l.started.Load() {
		return l.timed.Value(key)
	}
	return l.Context.Value(key)
}

func (l *lazyDeadline) cancel() {
	if l.started.Load() {
		l.stop()
	}
}

// A window is a timeout that is shared by the commands that begin at about the same time.
type window struct {
	deadline time.Time
	over     chan struct{}
}

// A windowed context has a caller's values, and ends with a window.
type windowed struct {
	context.Context
	*window
}

func (w windowed) Deadline() (time.Time, bool) { return w.deadline, true }
func (w windowed) Done() <-chan struct{}       { return w.over }

func (w windowed) Err() error {
	select {
	case <-w.over:
		return context.DeadlineExceeded
	default:
		return nil
	}
}

// bound returns the context of one round trip. It ends with the caller's deadline, or just after the Redis timeout.
func (n *node) bound(ctx context.Context) context.Context {
	end := time.Now().Add(n.redisTimeout)
	if deadline, ok := ctx.Deadline(); ok && deadline.Before(end) {
		return ctx
	}
	w := n.window.Load()
	if w == nil || w.deadline.Before(end) {
		fresh := &window{end.Add(n.redisTimeout / 32), make(chan struct{})}
		time.AfterFunc(time.Until(fresh.deadline), func() { close(fresh.over) })
		n.window.Store(fresh)
		w = fresh
	}
	return windowed{ctx, w}
}
