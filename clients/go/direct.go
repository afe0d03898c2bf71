package cacheshield

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"
)

// A flight is one run of a loader with no lease, shared by callers who all began before it did.
// A later caller may know of a write that its result predates.
type flight struct {
	name            string
	callers         []*call
	runner          *call
	began           time.Time
	started, landed chan struct{}
	results         []result
	err             error
}

// A directQueue bounds the flights. The newest goes first: when demand outruns the origin, the oldest
// caller is always about to expire, so serving in order would spend every load on a call that fails.
type directQueue struct {
	mu      sync.Mutex
	most    int
	running map[string]*flight
	waiting map[string]*flight
	order   []*flight // The waiting flights, oldest first.
}

// directQueues has a queue for each depth of nesting, or loads that filled one would wait for their inner loads.
type directQueues struct {
	mu     sync.Mutex
	queues []*directQueue
}

func (d *directQueues) at(depth, most int) *directQueue {
	d.mu.Lock()
	defer d.mu.Unlock()
	for len(d.queues) <= depth {
		d.queues = append(d.queues, &directQueue{most: most, running: map[string]*flight{}, waiting: map[string]*flight{}})
	}
	return d.queues[depth]
}

// loadDirectly loads entries that Redis can't serve, and stores nothing.
func (c *call) loadDirectly(entries []*entry) error {
	q := c.s.direct.at(c.depth(), c.s.directLoads)
	name := fmt.Sprintf("%q", keysOf(entries))
	for {
		f := q.join(name, c)
		select {
		case <-f.started:
		case <-c.ctx.Done():
			if q.leave(f, c) {
				return gaveUp(c.ctx, entries[0].key, true)
			}
		}
		if f.runner == c {
			return c.fly(q, f, entries)
		}
		select {
		case <-f.landed:
		case <-c.ctx.Done():
			return gaveUp(c.ctx, entries[0].key, false)
		}
		if f.err != nil {
			return fmt.Errorf("%w: %q: %v", ErrOriginFailed, entries[0].key, f.err)
		}
		if f.results != nil {
			if c.share(f.results, entries) {
				return nil
			}
			name = fmt.Sprintf("%p", c)
		}
	}
}

func (c *call) fly(q *directQueue, f *flight, entries []*entry) error {
	// The flight stops counting when its caller gives up, since it may never end. Its other callers start again.
	stop := context.AfterFunc(c.ctx, func() { q.land(f, nil, nil) })
	var results []result
	err := errPanicked
	defer func() {
		if !stop() {
			return
		}
		if ended(c.ctx) != nil {
			q.land(f, nil, nil)
		} else {
			q.land(f, results, err)
		}
	}()
	results, err = c.invoke(entries, EventDirectLoad)
	for i, r := range results {
		entries[i].value, entries[i].done = r.value, true
	}
	return err
}

// share decodes another caller's results. What may not be stored may be private to that caller.
func (c *call) share(results []result, entries []*entry) bool {
	values := make([]any, len(results))
	for i, r := range results {
		if !r.storable {
			return false
		}
		if r.value != nil {
			var err error
			if values[i], err = c.decode(c.codec, slices.Clone(r.data)); err != nil {
				return false
			}
		}
	}
	for i, e := range entries {
		e.value, e.done = values[i], true
	}
	return true
}

func (q *directQueue) join(name string, c *call) *flight {
	q.mu.Lock()
	defer q.mu.Unlock()
	if f := q.running[name]; f != nil && f.began.After(c.began) {
		return f
	}
	f := q.waiting[name]
	if f == nil {
		f = &flight{name: name, started: make(chan struct{}), landed: make(chan struct{})}
	} else {
		q.dequeue(f)
	}
	f.callers = append(f.callers, c)
	q.waiting[name], q.order = f, append(q.order, f)
	q.startNext()
	return f
}

// leave takes a caller off a flight. It reports false if the flight has started.
func (q *directQueue) leave(f *flight, c *call) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if f.runner != nil {
		return false
	}
	if f.callers = slices.DeleteFunc(f.callers, func(each *call) bool { return each == c }); len(f.callers) == 0 {
		q.dequeue(f)
	}
	return true
}

func (q *directQueue) land(f *flight, results []result, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	f.results, f.err = results, err
	close(f.landed)
	delete(q.running, f.name)
	q.startNext()
}

func (q *directQueue) dequeue(f *flight) {
	delete(q.waiting, f.name)
	at := slices.Index(q.order, f)
	q.order = slices.Delete(q.order, at, at+1)
}

func (q *directQueue) startNext() {
	for i := len(q.order) - 1; i >= 0 && len(q.running) < q.most; i-- {
		if f := q.order[i]; q.running[f.name] == nil {
			q.dequeue(f)
			q.running[f.name], f.began = f, time.Now()
			f.runner = slices.MaxFunc(f.callers, func(a, b *call) int { return a.began.Compare(b.began) })
			close(f.started)
		}
	}
}
