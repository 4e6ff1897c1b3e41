package locker

import (
	"context"
	"time"

	"github.com/locker/locker/internal/engine/lease"
	"github.com/locker/locker/internal/engine/rpc"
)

// Shutdown closes the client without interrupting its holders. It refuses new
// calls and ends all waits with [ErrClosed]. Held locks are still renewed, and
// their holders may re-enter them. When all are unlocked, and no release or record
// of [Client.Once] is left to resend, Shutdown closes the client and returns nil.
//
// In an outage, Shutdown resends a release for as long as its lease could last: at least
// 10 seconds, and at most 5 minutes. If the client gives up on a release during Shutdown,
// Shutdown returns an error that says why.
//
// If ctx ends first, Shutdown begins [Client.Close], which ends the holders'
// contexts, and returns the context's error without waiting for them. Call Close
// to wait.
func (c *Client) Shutdown(ctx context.Context) error {
	dropped := c.leases.WatchDrops()
	c.life.StopAccepting()
	unlocked := c.life.Leases.Zero()
	if !rpc.Await(ctx, unlocked) && !isClosed(unlocked) {
		lease.AwaitBriefly(c.close())
		return rpc.WaitEnded(ctx, dropped())
	}
	settled := c.life.Owed.Zero()
	rpc.Await(ctx, settled)
	closed := c.close()
	if !rpc.Await(ctx, closed) {
		lease.AwaitBriefly(closed)
	}
	if !isClosed(settled) || !isClosed(closed) {
		return rpc.WaitEnded(ctx, dropped())
	}
	return dropped()
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// Close ends all waits with [ErrClosed], stops renewal, and ends the contexts
// of held locks with ErrClosed as their cause. It then waits, up to the
// operation timeout, for those locks to be unlocked and for clean-up to
// finish. What is still held after that is left to lapse, because its holder
// may still be at work, and hooks hear of each such loss before Close returns.
// To let holders finish, use [Client.Shutdown].
//
// Close leaves the backend and its connections open. It may be called more
// than once, and always returns nil.
func (c *Client) Close() error {
	<-c.close()
	return nil
}

// close begins to close the client, and returns a channel that is closed when that is
// complete.
func (c *Client) close() <-chan struct{} {
	c.closing.Do(func() {
		c.closed = make(chan struct{})
		timeout := time.NewTimer(c.timeout)
		c.life.Close()
		go func() {
			defer close(c.closed)
			defer timeout.Stop()
			c.leases.Interrupt()
			select {
			case <-c.life.Tasks.Zero():
			case <-timeout.C:
			}
			c.life.Stop()
			c.leases.Stop()
			c.reports.deliverLosses()
		}()
	})
	return c.closed
}
