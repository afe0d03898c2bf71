package main

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	cacheshield "cacheshield.invalid/cacheshield.git/clients/go"
)

var (
	errLoader = errors.New("LoaderError")
	errNoRow  = errors.New("NotFound")

	loads   sync.Map // By load id.
	loadIDs atomic.Int64
)

type tenantKey struct{}

// A load is a loader that has begun, and waits to be told how to end.
type load struct {
	ctx context.Context
	app int
	end chan message
}

func (l *load) obey(order message) {
	if order.has("id") {
		start(l.ctx, order)
		return
	}
	select {
	case l.end <- order:
	default:
	}
}

// script is the loader of a call. It heeds its context, unless it is told how long it takes.
func script(ctx context.Context, call message, keys []string) (any, error) {
	id, l := int(loadIDs.Add(1)), &load{ctx, call.number("app"), make(chan message, 1)}
	loads.Store(id, l)
	say(message{"load": id, "app": l.app, "keys": keys, "tenant": ctx.Value(tenantKey{})})
	seconds, _ := call["takes"].(float64)
	time.Sleep(time.Duration(seconds * float64(time.Second)))
	order := message{"fail": call["raises"], "value": call["returns"]}
	if call.has("returns") && keys != nil {
		values := map[string]any{}
		for _, key := range keys {
			values[key] = call.text("returns") + key
		}
		order["value"] = values
	}
	if !call.has("returns") && !call.has("raises") {
		select {
		case order = <-l.end:
		case <-ctx.Done():
			if call.has("gives_up") {
				return nil, nil
			}
			return nil, ctx.Err()
		}
	}
	switch order["fail"] {
	case nil:
		return order["value"], nil
	case "NotFound":
		return nil, errNoRow
	}
	return nil, errLoader
}

func loadOne(call message) func(context.Context) (any, error) {
	return func(ctx context.Context) (any, error) {
		value, err := script(ctx, call, nil)
		if value == nil && err == nil {
			return nil, cacheshield.ErrNotFound
		}
		return value, err
	}
}

func loadMany(call message) func(context.Context, []string) (map[string]any, error) {
	return func(ctx context.Context, keys []string) (map[string]any, error) {
		values, err := script(ctx, call, keys)
		if err != nil {
			return nil, err
		}
		return as[map[string]any]("the loader's result", values), nil
	}
}

func scan(call message) func(context.Context, func(string) error) error {
	return func(ctx context.Context, add func(string) error) error {
		ids, err := script(ctx, call, nil)
		if err != nil {
			return err
		}
		for _, each := range as[[]any]("the scan's result", ids) {
			if err := add(id(each)); err != nil {
				return err
			}
		}
		return nil
	}
}

func failLoads(app int) {
	for _, each := range loads.Range {
		if l := each.(*load); l.app == app {
			l.obey(message{"fail": true})
		}
	}
}
