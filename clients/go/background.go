package cacheshield

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"
)

// reloadBehind hands the entries' leases to a goroutine, and takes its values if they come in time.
func (c *call) reloadBehind(entries []*entry, patience time.Duration) {
	select {
	case c.s.reloads <- struct{}{}:
	default:
		c.release(entries)
		c.reportServed(entries)
		return
	}
	behind := &call{options: c.options, s: c.s, loader: c.loader, valueType: c.valueType, batch: c.batch}
	for _, e := range entries {
		behind.entries = append(behind.entries, new(*e))
		e.token = ""
	}
	isShort := c.timed.deadline.Sub(c.began) < defaultTimeout
	behind.begin(context.WithoutCancel(c.ctx), time.Now().Add(max(c.remaining(), defaultTimeout)))
	// A load stops counting at its deadline, since it may never end.
	context.AfterFunc(behind.ctx, func() { <-c.s.reloads })

	outcome := make(chan error, 1)
	reload := func() {
		defer behind.cancel()
		if isShort {
			behind.extendLeases()
		}
		err := shielded(func() error { return behind.load(behind.entries) })
		if err != nil {
			behind.logOldValue(behind.entries[0].key, err)
		}
		outcome <- err
	}
	if !c.s.spawn(reload) {
		behind.cancel()
		behind.release(behind.entries)
	} else if patience > 0 {
		select {
		case err := <-outcome:
			if err == nil {
				for i, e := range entries {
					e.value = behind.entries[i].value
				}
				return
			}
		case <-time.After(patience):
		case <-c.ctx.Done():
		}
	}
	c.reportServed(entries)
}

func (c *call) extendLeases() {
	requests := make([]*request, len(c.entries))
	for i, e := range c.entries {
		requests[i] = keyed("CACHE.EXTEND", c.s.prefix+e.key, e.token, wire(max(defaultTimeout, c.lease)))
	}
	c.s.servers.send(c.ctx, quietly, requests)
}

// shielded turns a panic into an error. On the shield's goroutines, no caller could recover it.
func shielded(work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v\n%s", errPanicked, cause, debug.Stack())
		}
	}()
	return work()
}
