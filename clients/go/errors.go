package cacheshield

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Test for these with [errors.Is]. A call that runs out of time gives [context.DeadlineExceeded].
// A loader's own errors pass through, and so do refusals by Redis, such as a wrong password.
var (
	// ErrNotFound means that the origin has no such thing. A loader returns it to have that cached.
	ErrNotFound = errors.New("cacheshield: not found")
	// ErrMiss means that [Get] found nothing to serve.
	ErrMiss = errors.New("cacheshield: not cached")
	// ErrOriginFailed means that another caller's load just failed, and there is nothing to serve.
	ErrOriginFailed = errors.New("cacheshield: the last load failed")
	// ErrLimitFull means that the [Limit], or [DirectLoads], had no place for the call in time.
	ErrLimitFull = errors.New("cacheshield: too many loads are running")
	// ErrRecursiveLoad means that a loader asked for a key that it is loading.
	ErrRecursiveLoad = errors.New("cacheshield: a loader asked for its own key")
	// ErrUnavailable means that Redis is down and the call has no fallback. It may have taken effect.
	ErrUnavailable = errors.New("cacheshield: Redis is unavailable")
	// ErrModuleMissing means that the server doesn't know the module's commands.
	ErrModuleMissing = errors.New("cacheshield: the server lacks the module; start it with --loadmodule libcacheshield.so")
	// ErrInvalid means that an option, an argument or a loaded value can't be used.
	ErrInvalid = errors.New("cacheshield: invalid input")
	// ErrClosed means that the shield has been closed.
	ErrClosed = errors.New("cacheshield: the shield is closed")
)

var (
	errPanicked = errors.New("cacheshield: the loader panicked")
	// An outer loader that passes this on has failed, whatever the error wraps.
	errBatchMissing = errors.New("cacheshield: a loader of several keys must omit those that don't exist, not fail")
)

// notFound is ErrNotFound for a key. A negative entry doesn't say which of the Missing errors made it, so it is all of them.
type notFound struct {
	key     string
	missing []error
}

func (e notFound) Error() string   { return fmt.Sprintf("%v: %q", ErrNotFound, e.key) }
func (e notFound) Unwrap() []error { return append([]error{ErrNotFound}, e.missing...) }

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrInvalid, fmt.Errorf(format, args...))
}

// ended is ctx.Err, without the moment by which a context's timer can trail a socket's.
func ended(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= 0 {
		return context.DeadlineExceeded
	}
	return nil
}

// gaveUp is the error of a call whose context ended while it waited for a key, or for a place to load it.
func gaveUp(ctx context.Context, key string, forPlace bool) error {
	err := ended(ctx)
	if forPlace && errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%w: %q got no place: %w", ErrLimitFull, key, err)
	}
	return fmt.Errorf("cacheshield: getting %q: %w", key, err)
}
