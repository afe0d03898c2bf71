package main

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	cacheshield "cacheshield.invalid/cacheshield.git/clients/go"
)

// errUntypable is for a scenario's input that would not compile in Go.
var errUntypable = errors.New("no Go program could pass this")

func untypable(name string, value any) error {
	return fmt.Errorf("%w: %s = %v", errUntypable, name, value)
}

func as[T any](name string, value any) T {
	typed, ok := value.(T)
	if !ok {
		panic(untypable(name, value))
	}
	return typed
}

func texts(name string, value any) (list []string) {
	for _, each := range as[[]any](name, value) {
		list = append(list, as[string](name, each))
	}
	return list
}

func id(value any) string {
	if n, ok := value.(float64); ok {
		return strconv.Itoa(int(n))
	}
	return as[string]("id", value)
}

func duration(name string, value any) time.Duration {
	if seconds, ok := value.(float64); ok {
		return time.Duration(seconds * float64(time.Second))
	}
	text := as[string](name, value)
	if text == "forever" {
		return cacheshield.Forever
	}
	if days, err := strconv.Atoi(strings.TrimSuffix(text, "d")); err == nil && strings.HasSuffix(text, "d") {
		return time.Duration(days) * 24 * time.Hour
	}
	d, err := time.ParseDuration(text)
	if err != nil {
		panic(untypable(name, value))
	}
	return d
}

var durationOptions = map[string]func(time.Duration) cacheshield.Option{
	"ttl": cacheshield.TTL, "jitter": cacheshield.Jitter, "stale": cacheshield.Stale,
	"stale_if_error": cacheshield.StaleIfError, "delta": cacheshield.Delta, "background": cacheshield.Background,
	"null_ttl": cacheshield.NullTTL, "null_jitter": cacheshield.NullJitter, "timeout": cacheshield.Timeout,
	"backoff": cacheshield.Backoff, "pass_ttl": cacheshield.PassTTL, "lease": cacheshield.Lease,
}

var codecs = map[any]cacheshield.Codec{
	"shouting": shouting{}, "v1": versioned{"v1", "v1"}, "v2": versioned{"v2", "v2"}, "one-way": versioned{"v1", "v2"},
}

func options(given message) (opts []cacheshield.Option) {
	for name, value := range given {
		if each := option(name, value); each != nil {
			opts = append(opts, each)
		}
	}
	return opts
}

func option(name string, value any) cacheshield.Option {
	fields, _ := value.(map[string]any)
	spec := message(fields)
	if spec.has("member") {
		return memberOption(name, spec.text("member"))
	}
	text, _ := value.(string)
	switch {
	case name == "limit" && value == nil:
		return cacheshield.NoLimit()
	case name == "ttl" && value == nil:
		return cacheshield.TTL(0)
	case value == nil, value == false && (name == "fresh" || name == "background" || name == "autorelease"):
		return nil
	case name == "background" && value == true:
		return cacheshield.Background(0)
	case name == "jitter" && strings.HasSuffix(text, "%"):
		if percent, err := strconv.ParseFloat(strings.TrimSuffix(text, "%"), 64); err == nil {
			return cacheshield.JitterPercent(percent)
		}
	case durationOptions[name] != nil:
		return durationOptions[name](duration(name, value))
	case name == "fresh" && value == true:
		return cacheshield.Fresh()
	case name == "beta":
		return cacheshield.EarlyRefresh(as[float64](name, value))
	case name == "limit":
		return cacheshield.Limit(spec.text("name"), spec.number("loads"))
	case name == "guard" && spec.has("item"):
		return cacheshield.Guard(spec.text("filter"), id(spec["item"]))
	case name == "guard":
		return cacheshield.GuardFunc(spec.text("filter"), func(key string) string { return strings.Split(key, ":")[1] })
	case name == "tags":
		return cacheshield.Tags(texts(name, value)...)
	case name == "missing" && (text == "type" || text == "types" || text == "test"):
		return cacheshield.Missing(errors.ErrUnsupported, errNoRow)
	case name == "codec" && codecs[text] != nil:
		return cacheshield.WithCodec(codecs[text])
	}
	panic(untypable(name, value))
}

// memberOption's function panics on a value that lacks the member.
func memberOption(name, member string) cacheshield.Option {
	of := func(value any) any { return as[map[string]any](name, value)[member] }
	switch name {
	case "ttl":
		return cacheshield.TTLFunc(func(value any) time.Duration { return duration(name, of(value)) })
	case "store_if":
		return cacheshield.StoreIf(func(value any) bool { return as[bool](name, of(value)) })
	}
	return cacheshield.TagsFunc(func(_ string, value any, found bool) []string {
		if !found {
			return nil
		}
		return texts(name, of(value))
	})
}

var countSettings = map[string]func(int) cacheshield.Setting{
	"background_loads":      cacheshield.BackgroundLoads,
	"direct_loads":          cacheshield.DirectLoads,
	"pending_invalidations": cacheshield.PendingInvalidations,
}

func settings(given message) (all []cacheshield.Setting) {
	failures, cooldown := cmp.Or(given.number("breaker_failures"), 3), cmp.Or(given.text("breaker_cooldown"), "2s")
	all = append(all, cacheshield.Breaker(failures, duration("breaker_cooldown", cooldown)))
	for name, value := range given {
		switch {
		case strings.HasPrefix(name, "breaker_"):
		// Go has no use for these, and the scenarios that depend on them are listed in lacks/go.txt.
		case strings.HasPrefix(name, "local_"), name == "around_background" && value == "carry":
		case name == "wait_connections" && value == 1.0:
		case name == "wait_connections" && value == 0.0:
			all = append(all, cacheshield.WithoutInbox())
		case name == "bridge" && value == true:
			all = append(all, cacheshield.Bridge())
		case name == "prefix":
			all = append(all, cacheshield.Prefix(as[string](name, value)))
		case name == "redis_timeout":
			all = append(all, cacheshield.RedisTimeout(duration(name, value)))
		case countSettings[name] != nil:
			all = append(all, countSettings[name](int(as[float64](name, value))))
		default:
			if each := option(name, value); each != nil {
				all = append(all, each)
			}
		}
	}
	return all
}

func invalidation(given message) (opts []cacheshield.InvalidateOption) {
	if given.has("stale") {
		opts = append(opts, cacheshield.KeepStale(duration("stale", given["stale"])))
	}
	if given.has("hold") {
		opts = append(opts, cacheshield.Hold(duration("hold", given["hold"])))
	}
	return opts
}

func filter(call message) cacheshield.Filter {
	given := call.part("options")
	f := cacheshield.Filter{Name: call.text("key"), Capacity: given.number("capacity"), Scan: scan(call)}
	f.ErrorRate, _ = given["error_rate"].(float64)
	for name, field := range map[string]*time.Duration{"every": &f.Every, "timeout": &f.Timeout, "check": &f.Check} {
		if given.has(name) {
			*field = duration(name, given[name])
		}
	}
	return f
}
