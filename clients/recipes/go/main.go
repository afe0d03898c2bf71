// Cacheshield's read loop on redigo.
//
// As a program it caches the output of a shell command: go run main.go 127.0.0.1:6379 today date
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"time"

	"github.com/gomodule/redigo/redis"
)

var (
	// ErrNotFound says that the origin has no such thing. A loader returns it to have that cached.
	ErrNotFound = errors.New("not found")
	// ErrBackoff says that another caller's load has just failed.
	ErrBackoff = errors.New("the origin failed a moment ago")
)

// GetOrLoad returns key's value. Of all the callers that miss it, in any process, one runs load.
func GetOrLoad(ctx context.Context, pool *redis.Pool, key string, load func(context.Context) ([]byte, error)) ([]byte, error) {
	for {
		var state, token string
		var value []byte
		var ms int64
		// No WAIT: blocked callers would hold the pool's connections, which hits and the fill need.
		reply, err := redis.Values(do(ctx, pool, "CACHE.GETLOCK", key, "LEASE", "10s"))
		if err == nil {
			_, err = redis.Scan(reply, &state, &value, &token, &ms)
		}
		if err != nil {
			return nil, err
		}
		servable := state == "hit" || state == "stale"

		switch {
		case token != "": // Whoever gets a token loads, whatever the state.
			loaded, err := load(ctx)
			settle(pool, key, token, loaded, err)
			if servable && err != nil && !errors.Is(err, ErrNotFound) {
				return value, nil
			}
			return loaded, err
		case servable:
			return value, nil
		case state == "null":
			return nil, ErrNotFound
		case state == "failed":
			return nil, ErrBackoff
		}

		select { // "wait" or "busy": ms says when to ask again.
		case <-ctx.Done():
			return nil, fmt.Errorf("timed out waiting for %q: %w", key, ctx.Err())
		case <-time.After(time.Duration(ms) * time.Millisecond):
		}
	}
}

// settle tells the server how a load ended. A refused fill (0) needs nothing: the key changed meanwhile.
func settle(pool *redis.Pool, key, token string, loaded []byte, loadErr error) {
	// Not the caller's context: the lease must end even if the caller has given up.
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	var err error
	switch {
	case loadErr == nil:
		_, err = do(ctx, pool, "CACHE.SETJ", key, loaded, "60s", "STALE", "5m", "TOKEN", token)
	case errors.Is(loadErr, ErrNotFound):
		_, err = do(ctx, pool, "CACHE.SETNULL", key, "30s", "TOKEN", token)
	case errors.Is(loadErr, context.Canceled): // Not the origin's fault, so the next caller may try at once.
		_, err = do(ctx, pool, "CACHE.RELEASE", key, token)
	default:
		_, err = do(ctx, pool, "CACHE.RELEASE", key, token, "BACKOFF", "2s")
	}
	if err != nil { // Out of memory, say. If this fails too, the lease runs out by itself.
		log.Printf("%q was not cached: %v", key, err)
		_, _ = do(ctx, pool, "CACHE.RELEASE", key, token)
	}
}

// do borrows a connection for one command, so none is held during a load or a sleep.
func do(ctx context.Context, pool *redis.Pool, command string, args ...any) (any, error) {
	conn, err := pool.GetContext(ctx)
	if err != nil {
		return nil, fmt.Errorf("no connection: %w", err)
	}
	defer conn.Close()
	return conn.Do(command, args...)
}

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: recipe HOST:PORT KEY COMMAND")
	}
	pool := &redis.Pool{MaxIdle: 8, MaxActive: 8, Wait: true, Dial: func() (redis.Conn, error) {
		return redis.Dial("tcp", os.Args[1], redis.DialReadTimeout(5*time.Second))
	}}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()

	value, err := GetOrLoad(ctx, pool, os.Args[2], func(ctx context.Context) ([]byte, error) {
		output, err := exec.CommandContext(ctx, "sh", "-c", os.Args[3]).Output()
		if err == nil && len(output) == 0 {
			return nil, ErrNotFound
		}
		return output, err
	})
	switch {
	case errors.Is(err, ErrNotFound):
		fmt.Println("(not found)")
	case err != nil:
		log.Fatal(err)
	default:
		fmt.Printf("%s", value)
	}
}
