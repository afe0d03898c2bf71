package main

import (
	"context"
	"encoding/json"
	"time"

	cacheshield "cacheshield.invalid/cacheshield.git/clients/go"
	"github.com/go-redis/cache/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"
)

const ttl = time.Hour

type product struct {
	ID          int      `json:"id"`
	Name        string   `json:"name"`
	Price       float64  `json:"price"`
	Labels      []string `json:"labels"`
	Description string   `json:"description"`
}

type loader = func(context.Context) (product, error)

type contender struct {
	name string
	get  func(ctx context.Context, key string, load loader) (product, error)
}

// contenders all store JSON, and otherwise have their default settings. The first is the baseline.
func contenders(addr string) []contender {
	connect := func() *redis.Client { return redis.NewClient(&redis.Options{Addr: addr}) }
	bare, shield := connect(), cacheshield.New(connect(), cacheshield.TTL(ttl))
	once := cache.New(&cache.Options{Redis: connect(), Marshal: json.Marshal, Unmarshal: json.Unmarshal})
	aside := must(rueidisaside.NewClient(rueidisaside.ClientOption{ClientOption: rueidis.ClientOption{InitAddress: []string{addr}}}))
	return []contender{
		{"go-redis: `GET` and decode", func(ctx context.Context, key string, load loader) (p product, err error) {
			data, err := bare.Get(ctx, key).Bytes()
			if err == redis.Nil {
				p = must(load(ctx))
				return p, bare.Set(ctx, key, must(json.Marshal(p)), ttl).Err()
			} else if err != nil {
				return p, err
			}
			err = json.Unmarshal(data, &p)
			return p, err
		}},
		{"Cacheshield", func(ctx context.Context, key string, load loader) (product, error) {
			return cacheshield.GetOrLoad(ctx, shield, key, load)
		}},
		{"go-redis/cache", func(ctx context.Context, key string, load loader) (p product, err error) {
			err = once.Once(&cache.Item{Ctx: ctx, Key: key, Value: &p, TTL: ttl, Do: func(*cache.Item) (any, error) { return load(ctx) }})
			return p, err
		}},
		{"rueidisaside", func(ctx context.Context, key string, load loader) (p product, err error) {
			text, err := aside.Get(ctx, ttl, key, func(ctx context.Context, _ string) (string, error) {
				return string(must(json.Marshal(must(load(ctx))))), nil
			})
			if err != nil {
				return p, err
			}
			err = json.Unmarshal([]byte(text), &p)
			return p, err
		}},
	}
}
