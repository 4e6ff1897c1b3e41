package locker

import (
	"context"
	"errors"
	"fmt"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
)

// Break frees key for an operator, by ending the leases that it finds there. The next
// waiter proceeds at once. The old holder is told at once too, if it has held the key for
// a second and the backend can send such a notice. Otherwise it is told at its next
// renewal. Until it has stopped, both may be at work.
//
// Breaking a free key does nothing. A key that this library did not write is
// [ErrInvalid], because another library's lock cannot be told from data. To
// remove such a lock, run "lockctl break --force".
func (c *Client) Break(ctx context.Context, key string) error {
	seen, err := c.inspect(ctx, key, "Break", c.features.Break != nil)
	switch {
	case err != nil || seen.Kind == KindFree && seen.Waiters == 0:
		return err
	case seen.Kind == KindForeign:
		return invalid(fmt.Sprintf("%.100q was not written by this library, and may be data; "+
			"if it is another library's lock, remove it with lockctl break --force", key))
	}
	return c.operate(ctx, func(ctx context.Context) error {
		return c.features.Break(ctx, backend.BreakRequest{Key: key, Version: seen.Version})
	})
}

// BreakFence is [Client.Break] for the one holder of key that has this fence, as
// [Client.Inspect] shows it. So it never ends the lease of that holder's successor.
// If no holder has the fence, it changes nothing and returns [ErrLost].
func (c *Client) BreakFence(ctx context.Context, key string, fence int64) error {
	if err := c.admitKey(key, "BreakFence", c.features.BreakFence != nil); err != nil {
		return err
	}
	if fence <= 0 {
		return invalid(fmt.Sprintf("fence of %d; it must be positive", fence))
	}
	mayHaveRun := false
	return c.operate(ctx, func(ctx context.Context) error {
		err := c.features.BreakFence(ctx, backend.BreakFenceRequest{Key: key, Fence: fence})
		switch {
		case !errors.Is(err, ErrLost):
			mayHaveRun = mayHaveRun || rpc.InDoubt(err)
			return err
		case mayHaveRun:
			return nil // an earlier request, whose reply was lost, may have done it
		}
		return rpc.Lost(key, fmt.Sprintf("is not held with fence %d", fence))
	})
}
