package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	cacheshield "cacheshield.invalid/cacheshield.git/clients/go"
	"github.com/redis/go-redis/v9"
)

type app struct {
	client redis.UniversalClient
	shield *cacheshield.Shield
}

var apps sync.Map // By app id.

type logLines struct{}

func (logLines) Write(line []byte) (int, error) {
	say(message{"log": string(line)})
	return len(line), nil
}

func connect(spec message) redis.UniversalClient {
	options := &redis.UniversalOptions{
		Addrs:         []string{fmt.Sprintf("127.0.0.1:%d", spec.number("port"))},
		Username:      spec.text("username"),
		Password:      spec.text("password"),
		Protocol:      spec.number("protocol"),
		PoolSize:      spec.number("pool"),
		IsClusterMode: spec["kind"] == "cluster",
	}
	if spec["kind"] == "sentinel" {
		options.MasterName = "cache"
	}
	if spec.has("socket_timeout") {
		options.ReadTimeout, options.MaxRetries = duration("socket_timeout", spec["socket_timeout"]), -1
	}
	return redis.NewUniversalClient(options)
}

func shieldOn(client redis.UniversalClient, call message) *cacheshield.Shield {
	report := func(e cacheshield.Event) {
		event := message{"event": e.Kind, "app": call["app"], "key": nil, "failed": e.Err != nil}
		if e.Key != "" {
			event["key"] = e.Key
		}
		say(event)
	}
	logger := slog.New(slog.NewTextHandler(logLines{}, nil))
	return cacheshield.New(client, append(settings(call.part("settings")), cacheshield.OnEvent(report), cacheshield.Logger(logger))...)
}

func perform(ctx context.Context, call message) (any, error) {
	if call["op"] == "open" {
		client := connect(call.part("client"))
		apps.Store(call.number("app"), app{client: client, shield: shieldOn(client, call)})
		if call.part("client").has("lazy") {
			return nil, nil
		}
		return nil, client.Ping(ctx).Err()
	}
	found, _ := apps.Load(call.number("app"))
	client, s := found.(app).client, found.(app).shield
	key, given := call.text("key"), call.part("options")
	switch call["op"] {
	case "close":
		failLoads(call.number("app"))
		_ = s.Close() // What it loses is logged too.
		return nil, client.Close()
	case "try_settings":
		other := shieldOn(client, call)
		return nil, errors.Join(other.Check(ctx), other.Close())
	case "get_or_load":
		return orNone(cacheshield.GetOrLoad(ctx, s, key, loadOne(call), options(given)...))
	case "crowd":
		return crowd(ctx, s, call), nil
	case "get_many":
		keys := texts("keys", call["key"])
		values, err := cacheshield.GetMany(ctx, s, keys, loadMany(call), options(given)...)
		return inOrder{keys, values}, err
	case "refresh":
		return cacheshield.Refresh(ctx, s, key, loadOne(call), options(given)...)
	case "get":
		return orNone(cacheshield.Get[any](ctx, s, key, options(given)...))
	case "set":
		if call["value"] == nil {
			return nil, s.SetNotFound(ctx, key, options(given)...)
		}
		return nil, cacheshield.Set(ctx, s, key, call["value"], options(given)...)
	case "walk_pages":
		return nil, walkPages(ctx, s)
	case "invalidate":
		return s.Invalidate(ctx, key, invalidation(given)...)
	case "invalidate_many":
		return s.InvalidateMany(ctx, texts("keys", call["key"]), invalidation(given)...)
	case "invalidate_tags":
		return nil, s.InvalidateTags(ctx, texts("tags", call["key"]), invalidation(given)...)
	case "add_to_filter":
		var ids []string
		for _, each := range as[[]any]("items", call["items"]) {
			ids = append(ids, id(each))
		}
		return nil, s.AddToFilter(ctx, key, ids...)
	case "rebuild_filter":
		return s.RebuildFilter(ctx, filter(call))
	case "keep_filter":
		return nil, s.KeepFilter(filter(call))
	}
	return nil, fmt.Errorf("unknown op %v", call["op"])
}

func orNone(value any, err error) (any, error) {
	switch {
	case errors.Is(err, cacheshield.ErrNotFound):
		return nil, nil
	case errors.Is(err, cacheshield.ErrMiss):
		return "a miss", nil
	}
	return value, err
}

func crowd(ctx context.Context, s *cacheshield.Shield, call message) []any {
	keys, opts := texts("keys", call["key"]), options(call.part("options"))
	outcomes := make([]any, len(keys))
	var wg sync.WaitGroup
	for i, key := range keys {
		wg.Go(func() {
			var err error
			if outcomes[i], err = orNone(cacheshield.GetOrLoad(ctx, s, key, loadOne(call), opts...)); err != nil {
				outcomes[i] = nameOf(err)
			}
		})
	}
	wg.Wait()
	return outcomes
}

// walkPages is a loop whose loader reads a variable that the loop goes on to change.
func walkPages(ctx context.Context, s *cacheshield.Shield) error {
	page := 1
	for ; page <= 3; page++ {
		load := func(context.Context) (int, error) { return page, nil }
		if _, err := cacheshield.GetOrLoad(ctx, s, fmt.Sprint("page:", page), load); err != nil {
			return err
		}
	}
	return nil
}

// inOrder writes a batch's result as the scenarios expect it: every key in order, with null for absence.
type inOrder struct {
	keys   []string
	values map[string]any
}

func (o inOrder) MarshalJSON() ([]byte, error) {
	var members [][]byte
	for _, key := range o.keys {
		member, err := json.Marshal(message{key: o.values[key]})
		if err != nil {
			return nil, err
		}
		members = append(members, member[1:len(member)-1])
	}
	return fmt.Appendf(nil, "{%s}", bytes.Join(members, []byte(","))), nil
}
