package cacheshield_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	cacheshield "cacheshield.invalid/cacheshield.git/clients/go"
	"github.com/redis/go-redis/v9"
)

func TestAWrongPasswordIsAnErrorAndNotAnOutage(t *testing.T) {
	s := newScene(t)
	rdb := redis.NewClient(&redis.Options{Addr: address(t), Username: "app", Password: "wrong"})
	defer rdb.Close()
	shield := cacheshield.New(rdb, cacheshield.TTL(cacheshield.Forever))
	defer shield.Close()
	_, single := cacheshield.GetOrLoad(s.ctx, shield, "k", returns(1))
	_, pipelined := shield.InvalidateMany(s.ctx, []string{"a", "b"})
	for _, err := range []error{shield.Check(s.ctx), single, pipelined} {
		if !redis.IsAuthError(err) || errors.Is(err, cacheshield.ErrUnavailable) {
			t.Error(err)
		}
	}
}

func TestBadInputIsNamed(t *testing.T) {
	s := newScene(t)
	for word, option := range map[string]cacheshield.Option{
		"60*time.Second": cacheshield.TTL(60),
		"1024 tags":      cacheshield.Tags(make([]string, 1025)...),
		"not 1026":       cacheshield.TagsFunc(func(string, int, bool) []string { return make([]string, 1026) }),
		"takes string":   cacheshield.StoreIf(func(string) bool { return true }),
		"Limit's name":   cacheshield.Limit("", 1),
		"codec":          cacheshield.WithCodec(nil),
	} {
		_, err := cacheshield.GetOrLoad(s.ctx, s.Shield, word, returns(1), option)
		s.fails(err, cacheshield.ErrInvalid, word)
		s.equal(s.ask("CACHE.GET", word), "miss")
	}
	_, err := cacheshield.GetOrLoad(s.ctx, cacheshield.New(s.rdb), "k", returns(1))
	s.fails(err, cacheshield.ErrInvalid, "TTL is required")
	_, err = cacheshield.GetOrLoad(s.ctx, s.Shield, "func", returns(func() {}))
	s.fails(err, cacheshield.ErrInvalid, "unsupported type")
	s.fails(cacheshield.New(s.rdb, cacheshield.DirectLoads(0)).Check(s.ctx), cacheshield.ErrInvalid, "DirectLoads")
	ring := redis.NewRing(&redis.RingOptions{})
	defer ring.Close()
	s.fails(cacheshield.New(ring).Check(s.ctx), cacheshield.ErrInvalid, "Ring")
}

type counter struct{ reads *atomic.Int64 }

func (counter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (counter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (c counter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "cache.get" {
			c.reads.Add(1)
		}
		return next(ctx, cmd)
	}
}

func TestTheClientKeepsItsOptionsAndItsHooksAndStaysOpen(t *testing.T) {
	s := newScene(t)
	rdb := redis.NewClient(&redis.Options{Addr: address(t), DB: 3, MaxRetries: 7})
	defer rdb.Close()
	var reads atomic.Int64
	rdb.AddHook(counter{&reads})
	shield := cacheshield.New(rdb, cacheshield.TTL(cacheshield.Forever))
	s.ok(shield.Check(s.ctx))
	_, err := cacheshield.GetOrLoad(s.ctx, shield, s.prefix, returns(1))
	s.ok(errors.Join(err, shield.Close()))
	s.equal(shield.Check(s.ctx), cacheshield.ErrClosed)
	s.equal([2]int64{reads.Load(), rdb.Exists(s.ctx, s.prefix).Val()}, [2]int64{1, 1})
	s.equal([2]any{rdb.Options().MaxRetries, rdb.Options().ContextTimeoutEnabled}, [2]any{7, false})
}
