package cacheshield

import (
	"context"
	"fmt"
	"sync/atomic"
)

// A frame is a loader's run. It travels in the loader's context.
type frame struct {
	outer    *frame
	depth    int
	shield   *Shield
	keys     map[string]bool
	limit    string        // The limit under which the load has a place.
	turn     chan struct{} // Full while an inner call uses that place.
	finished atomic.Bool   // A context can outlive its loader.
}

type frameKey struct{}

// frameOf returns the innermost loader that is still running, or nil.
func frameOf(ctx context.Context) *frame {
	f, _ := ctx.Value(frameKey{}).(*frame)
	return f.running()
}

func (f *frame) running() *frame {
	for f != nil && f.finished.Load() {
		f = f.outer
	}
	return f
}

func (c *call) newFrame(keys []string, limit string) *frame {
	f := &frame{outer: c.outer, depth: c.depth() + 1, shield: c.s, keys: map[string]bool{}, limit: limit, turn: make(chan struct{}, 1)}
	for _, key := range keys {
		f.keys[key] = true
	}
	return f
}

func (c *call) depth() int {
	if c.outer == nil {
		return 0
	}
	return c.outer.depth
}

// refuse returns an error if a call for the keys would wait for a loader that it is inside.
func (f *frame) refuse(s *Shield, keys []string) error {
	for ; f != nil; f = f.outer.running() {
		for _, key := range keys {
			if f.shield == s && f.keys[key] {
				return fmt.Errorf("%w: %q", ErrRecursiveLoad, key)
			}
		}
	}
	return nil
}

// holding returns the innermost loader that has a place under the limit, or nil.
func (f *frame) holding(limit string) *frame {
	for ; f != nil && limit != ""; f = f.outer.running() {
		if f.limit == limit {
			return f
		}
	}
	return nil
}

func (f *frame) tryTurn() bool {
	select {
	case f.turn <- struct{}{}:
		return true
	default:
		return false
	}
}

func (f *frame) awaitTurn(ctx context.Context, key string) error {
	select {
	case f.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return gaveUp(ctx, key, true)
	}
}

func (f *frame) endTurn() { <-f.turn }
