package cacheshield_test

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	cacheshield "cacheshield.invalid/cacheshield.git/clients/go"
	"github.com/redis/go-redis/v9"
)

// A scene is a shield with keys of its own, on the server that clients/tests/test_go.py starts.
type scene struct {
	*testing.T
	*cacheshield.Shield
	ctx    context.Context
	rdb    *redis.Client
	prefix string
}

func address(t *testing.T) string {
	addr := os.Getenv("CACHESHIELD_ADDRESS")
	if addr == "" {
		t.Fatal("CACHESHIELD_ADDRESS names no server; run `make test-go`")
	}
	return addr
}

func newScene(t *testing.T, settings ...cacheshield.Setting) *scene {
	s := &scene{T: t, ctx: t.Context(), rdb: redis.NewClient(&redis.Options{Addr: address(t)}), prefix: rand.Text()}
	usual := []cacheshield.Setting{
		cacheshield.Prefix(s.prefix), cacheshield.TTL(time.Hour), cacheshield.Lease(5 * time.Minute),
		cacheshield.RedisTimeout(20 * time.Second), cacheshield.Logger(slog.New(slog.DiscardHandler)),
	}
	s.Shield = cacheshield.New(s.rdb, append(usual, settings...)...)
	t.Cleanup(func() { defer s.rdb.Close(); s.ok(s.Close()) })
	return s
}

func (s *scene) ok(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *scene) equal(got, want any) {
	s.Helper()
	if got != want {
		s.Fatalf("got %v, want %v", got, want)
	}
}

func (s *scene) fails(err, want error, word string) {
	s.Helper()
	if !errors.Is(err, want) || !strings.Contains(err.Error(), word) {
		s.Fatalf("got %v, want %v with %q", err, want, word)
	}
}

func (s *scene) eventually(what string, probe func() bool) {
	s.Helper()
	for deadline := time.Now().Add(30 * time.Second); !probe(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatal("never happened: " + what)
		}
	}
}

// ask returns the state with which the server answers a read.
func (s *scene) ask(command, key string) any {
	s.Helper()
	reply, err := s.rdb.Do(s.ctx, command, s.prefix+key).Slice()
	s.ok(err)
	return reply[0]
}

func (s *scene) storeStale(key, value string) {
	s.ok(cacheshield.Set(s.ctx, s.Shield, key, value))
	_, err := s.Invalidate(s.ctx, key, cacheshield.KeepStale(time.Hour))
	s.ok(err)
}

func (s *scene) get(key, loaded string, opts ...cacheshield.Option) string {
	s.Helper()
	value, err := cacheshield.GetOrLoad(s.ctx, s.Shield, key, returns(loaded), opts...)
	s.ok(err)
	return value
}

func returns[T any](value T) func(context.Context) (T, error) {
	return func(context.Context) (T, error) { return value, nil }
}
