package cacheshield

// An Event is what [OnEvent] is told. Key has no prefix, and is empty for an event about a server.
type Event struct {
	Kind EventKind
	Key  string
	Err  error
}

// An EventKind is a short name that suits a metric's label.
type EventKind string

// The kinds of [Event].
const (
	EventHit           EventKind = "hit"            // A fresh value was served.
	EventStale         EventKind = "stale"          // A stale value was served.
	EventNull          EventKind = "null"           // A negative entry or a guard answered.
	EventWait          EventKind = "wait"           // A caller began to wait for a key.
	EventLoad          EventKind = "load"           // A loader began, with the key's lease.
	EventDirectLoad    EventKind = "direct_load"    // A loader began without one.
	EventLoadFailed    EventKind = "load_failed"    // A loader failed, panicked or ran out of time.
	EventFillRefused   EventKind = "fill_refused"   // A loaded value was not stored.
	EventUnreadable    EventKind = "unreadable"     // A stored value could not be decoded.
	EventRedisError    EventKind = "redis_error"    // A command failed.
	EventBreakerOpen   EventKind = "breaker_open"   // A primary counts as down.
	EventBreakerClosed EventKind = "breaker_closed" // It answers again.
)

func (s *settings) report(kind EventKind, key string, err error) {
	if s.onEvent != nil {
		s.onEvent(Event{kind, key, err})
	}
}

func (s *settings) reportAll(kind EventKind, entries []*entry, err error) {
	for _, e := range entries {
		s.report(kind, e.key, err)
	}
}
