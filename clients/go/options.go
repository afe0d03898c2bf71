package cacheshield

import (
	"cmp"
	"errors"
	"math"
	"reflect"
	"slices"
	"strconv"
	"time"
)

// An Option changes one call. Given to [New], it is the default of every call.
type Option func(*options) error

const maxTags = 1024

type options struct {
	ttl, stale, staleIfError time.Duration
	nullTTL, delta           time.Duration
	jitter, nullJitter       string
	timeout, lease           time.Duration
	backoff, passTTL         time.Duration
	background               bool
	patience                 time.Duration
	fresh                    bool
	beta                     float64
	limit                    string
	limitLoads               int
	filter                   string
	item                     func(key string) string
	itemIsFixed              bool
	codec                    Codec
	tags                     []string
	missing                  []error
	ttlOf                    func(value any) (time.Duration, error)
	tagsOf                   []func(key string, value any) ([]string, error)
	storeIf                  func(value any) (bool, error)
}

// TTL is how long a value is fresh, or [Forever]. A call that stores needs it or [TTLFunc].
func TTL(d time.Duration) Option {
	return func(o *options) error { o.ttl, o.ttlOf = d, nil; return withinOrForever("TTL", d, time.Millisecond) }
}

// TTLFunc lets each value choose its [TTL]. A value with under a millisecond left is not stored.
func TTLFunc[T any](ttl func(value T) time.Duration) Option {
	return func(o *options) error {
		o.ttlOf = func(value any) (time.Duration, error) { return ask("TTLFunc", ttl, value) }
		return given("TTLFunc", ttl != nil)
	}
}

// Jitter is the most that is added to the ttl at random. The default is the server's, 10% of the ttl.
func Jitter(d time.Duration) Option {
	return func(o *options) error { o.jitter = wire(d); return within("Jitter", d, 0, longest) }
}

// JitterPercent is [Jitter] as a percentage of the ttl.
func JitterPercent(percent float64) Option {
	return func(o *options) error {
		o.jitter = strconv.FormatFloat(percent, 'f', -1, 64) + "%"
		return finite("JitterPercent", percent)
	}
}

// Stale is how long after its ttl a value is still served while one caller reloads it, or [Forever].
func Stale(d time.Duration) Option {
	return func(o *options) error { o.stale = d; return withinOrForever("Stale", d, 0) }
}

// StaleIfError is how long after its ttl a value is kept, to be served only when a load fails,
// runs out of time or finds the limit full.
func StaleIfError(d time.Duration) Option {
	return func(o *options) error { o.staleIfError = d; return withinOrForever("StaleIfError", d, 0) }
}

// Background moves the reload of a value that can still be served to another goroutine. The caller
// waits for the new value for as long as wait, which may be 0, and then takes the old one.
// The loader's context has the caller's values, and is not cancelled with it.
func Background(wait time.Duration) Option {
	return func(o *options) error {
		o.background, o.patience = true, wait
		return within("Background", wait, 0, longest)
	}
}

// Fresh never takes a stale value, even after an error.
func Fresh() Option {
	return func(o *options) error { o.fresh = true; return nil }
}

// EarlyRefresh has one caller reload a value shortly before it expires. A beta of 1 is usual,
// more is earlier, and 0 is off.
func EarlyRefresh(beta float64) Option {
	return func(o *options) error { o.beta = beta; return finite("EarlyRefresh's beta", beta) }
}

// Delta is the load time that [EarlyRefresh] assumes. By default the server measures it.
func Delta(d time.Duration) Option {
	return func(o *options) error { o.delta = d; return within("Delta", d, 0, longest) }
}

// NullTTL is how long [ErrNotFound] is cached. The default is the server's, 30 s.
func NullTTL(d time.Duration) Option {
	return func(o *options) error { o.nullTTL = d; return within("NullTTL", d, time.Millisecond, longest) }
}

// NullJitter is the [Jitter] of [NullTTL].
func NullJitter(d time.Duration) Option {
	return func(o *options) error { o.nullJitter = wire(d); return within("NullJitter", d, 0, longest) }
}

// Missing names the loader's errors that mean [ErrNotFound], such as sql.ErrNoRows. The error for a
// thing that doesn't exist matches them too. It adds to those that were named before.
func Missing(errs ...error) Option {
	return func(o *options) error {
		o.missing = slices.Concat(o.missing, errs)
		return given("Missing's error", !slices.Contains(errs, nil))
	}
}

// StoreIf stores only the values that keep accepts. Any other goes to its own caller alone.
func StoreIf[T any](keep func(value T) bool) Option {
	return func(o *options) error {
		o.storeIf = func(value any) (bool, error) { return ask("StoreIf", keep, value) }
		return given("StoreIf", keep != nil)
	}
}

// PassTTL is how long the callers of a key load side by side after a result that couldn't be
// stored. The default is 10 s.
func PassTTL(d time.Duration) Option {
	return func(o *options) error { o.passTTL = d; return within("PassTTL", d, time.Millisecond, longestLease) }
}

// Tags gives the entry names by which [Shield.InvalidateTags] can end it. It adds to those that were given before.
func Tags(tags ...string) Option {
	return func(o *options) error { o.tags = slices.Concat(o.tags, tags); return countTags(o.tags) }
}

// TagsFunc adds tags that depend on what was loaded. It is asked about a thing that doesn't exist
// too, with the zero value and found false, so that its negative entry can be invalidated.
func TagsFunc[T any](tags func(key string, value T, found bool) []string) Option {
	return func(o *options) error {
		o.tagsOf = append(slices.Clip(o.tagsOf), func(key string, value any) ([]string, error) {
			if value == nil {
				return tags(key, *new(T), false), nil
			}
			return ask("TagsFunc", func(typed T) []string { return tags(key, typed, true) }, value)
		})
		return given("TagsFunc", tags != nil)
	}
}

// Timeout bounds a call's waiting and loading. Without it, a context with no deadline gets 30 s.
func Timeout(d time.Duration) Option {
	return func(o *options) error { o.timeout = d; return within("Timeout", d, time.Millisecond, longest) }
}

// Backoff is how long a failed load keeps other callers from trying. The default is 1 s.
func Backoff(d time.Duration) Option {
	return func(o *options) error { o.backoff = d; return within("Backoff", d, 0, longestLease) }
}

// Lease is how long a frozen process keeps the key that it was loading. The default is the server's, 10 s.
func Lease(d time.Duration) Option {
	return func(o *options) error { o.lease = d; return within("Lease", d, time.Millisecond, longestLease) }
}

// Limit lets only that many loads run at once under the name, for each primary and across all
// processes. The other callers wait in line.
func Limit(name string, loads int) Option {
	return func(o *options) error {
		if o.limit, o.limitLoads = name, loads; name == "" || len(name) > 128 {
			return invalid("Limit's name must have 1 to 128 bytes, not %d", len(name))
		}
		return atLeast("Limit's loads", loads, 1)
	}
}

// NoLimit frees a call from the shield's [Limit].
func NoLimit() Option {
	return func(o *options) error { o.limit = ""; return nil }
}

// Guard answers [ErrNotFound] with no load if the filter rules the id out. See [Shield.KeepFilter].
func Guard(filter, id string) Option {
	return func(o *options) error {
		o.filter, o.item, o.itemIsFixed = filter, func(string) string { return id }, true
		return given("Guard's filter", filter != "")
	}
}

// GuardFunc is [Guard] with each key's id taken from the key, as [GetMany] needs.
func GuardFunc(filter string, id func(key string) string) Option {
	return func(o *options) error {
		o.filter, o.item, o.itemIsFixed = filter, id, false
		return cmp.Or(given("GuardFunc's filter", filter != ""), given("GuardFunc's function", id != nil))
	}
}

// WithCodec replaces [JSON].
func WithCodec(codec Codec) Option {
	return func(o *options) error { o.codec = codec; return given("WithCodec's codec", codec != nil) }
}

// ask calls an option's function on a loaded value, which is held as a pointer to the call's type.
func ask[T, R any](name string, f func(T) R, pointer any) (result R, err error) {
	if typed, ok := pointer.(*T); ok {
		return f(*typed), nil
	}
	value := reflect.ValueOf(pointer).Elem()
	if typed, ok := value.Interface().(T); ok {
		return f(typed), nil
	}
	return result, invalid("%s takes %v, but the value is %v", name, reflect.TypeFor[T](), value.Type())
}

func given(name string, isSet bool) error {
	if !isSet {
		return invalid("%s is missing", name)
	}
	return nil
}

func finite(name string, n float64) error {
	if !(n >= 0) || math.IsInf(n, 0) {
		return invalid("%s must be a finite number from 0, not %v", name, n)
	}
	return nil
}

func countTags(tags []string) error {
	if len(tags) > maxTags {
		return invalid("an entry takes at most %d tags, not %d", maxTags, len(tags))
	}
	return nil
}

func (o *options) meansMissing(err error) bool {
	if errors.Is(err, errBatchMissing) {
		return false
	}
	return errors.Is(err, ErrNotFound) || slices.ContainsFunc(o.missing, func(each error) bool { return errors.Is(err, each) })
}

// keptForErrors is the last part of the stored stale window, in which a value is served only after an error.
func (o *options) keptForErrors() time.Duration { return max(o.staleIfError-o.stale, 0) }
