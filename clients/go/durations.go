package cacheshield

import (
	"math"
	"strconv"
	"time"
)

// Forever is the duration of a [TTL] or a stale window that never ends.
const Forever time.Duration = math.MaxInt64

// The server's bounds on any duration, and on a lease, a backoff or a pass.
const (
	longest      = 10 * 365 * 24 * time.Hour
	longestLease = 10 * time.Minute
)

// wire writes a duration as the server reads it, rounded up to a millisecond.
func wire(d time.Duration) string {
	if d == Forever {
		return "FOREVER"
	}
	digits := strconv.AppendInt(make([]byte, 0, 24), (d + time.Millisecond - 1).Milliseconds(), 10)
	return string(append(digits, "ms"...))
}

func within(name string, d, least, most time.Duration) error {
	switch {
	case d > 0 && d < time.Millisecond:
		return invalid("%s is %v, which is under a millisecond; give it a unit, as in %d*time.Second", name, d, int64(d))
	case d < least || d > most:
		return invalid("%s must be from %v to %v, not %v", name, least, most, d)
	}
	return nil
}

func withinOrForever(name string, d, least time.Duration) error {
	if d == Forever {
		return nil
	}
	return within(name, d, least, longest)
}

func atLeast(name string, n, least int) error {
	if n < least {
		return invalid("%s must be at least %d, not %d", name, least, n)
	}
	return nil
}
