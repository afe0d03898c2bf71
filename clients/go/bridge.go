package cacheshield

// resolvePlain is the read loop under [Bridge]. It takes no lease, since GET fails on a key that has one.
func (c *call) resolvePlain() error {
	if err := c.peek(c.ctx, false); err != nil {
		return err
	}
	if missing := where(c.lacking(), func(e *entry) bool { return e.state != down }); len(missing) > 0 {
		// A value that can't be decoded must go, or the fill's NX would keep it.
		if err := c.discard(where(missing, func(e *entry) bool { return e.state == hit })); err != nil {
			return err
		}
		if err := c.load(missing); err != nil {
			return err
		}
	}
	if unreachable := c.lacking(); len(unreachable) > 0 {
		return c.loadDirectly(unreachable)
	}
	return nil
}
