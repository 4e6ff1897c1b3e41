package quorum

import (
	"context"
	"time"

	"github.com/locker/locker/backend"
)

// minRepair is the shortest lease that is worth restoring.
const minRepair = 10 * time.Millisecond

// Extend implements [backend.Backend]. If a majority confirms, the lease is
// restored in the background on the nodes that lack it.
func (b *Backend) Extend(ctx context.Context, req backend.ExtendRequest) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	h := b.hold(req.Key, req.Token)
	if h.contradicts(req.Fence) {
		return backend.ErrLost
	}
	start := time.Now()

	// A repair waits for the count. Without a majority the key may have had
	// another holder meanwhile, and taking nodes back would hide that.
	var confirmed bool
	counted := make(chan struct{})
	defer close(counted)

	ask := func(ctx context.Context, node int) vote[struct{}] {
		own := req
		own.Fence = h.fenceOn(node, req.Fence)
		v := voteOn(b.send(ctx, node, func(ctx context.Context) error { return b.nodes[node].Extend(ctx, own) }))
		if !v.yes && v.err == nil {
			go func() {
				if <-counted; confirmed {
					b.repair(ctx, node, h, req)
				}
			}()
		}
		return v
	}
	t := poll(ctx, b, ask, func(t *tally[struct{}]) progress { return judgeHold(b, h, t) })
	err := holdError(ctx, b, h, t)
	if confirmed = err == nil; confirmed {
		h.confirm(nil, start.Add(req.TTL))
	}
	return err
}

// lost reports whether so many nodes lack the token that no majority can have it.
func lost[T any](b *Backend, h *hold, t *tally[T]) bool {
	return b.blocks(len(t.no) + h.neverGranted(t.answered))
}

// judgeHold judges a poll in which the nodes that have the lease vote yes.
func judgeHold[T any](b *Backend, h *hold, t *tally[T]) progress {
	switch {
	case len(t.yes) >= b.majority(), lost(b, h, t):
		return settled
	case b.blocks(len(t.no) + len(t.failures)):
		return passable // not confirmed, but is it lost?
	}
	return open
}

// holdError is the outcome of such a poll.
func holdError[T any](ctx context.Context, b *Backend, h *hold, t *tally[T]) error {
	switch {
	case len(t.yes) >= b.majority():
		return nil
	case lost(b, h, t):
		return backend.ErrLost
	}
	return b.noMajority(ctx, t.failures)
}

// repair takes the key on one more node, for what is left of the lease that a
// majority holds. If that fails, the next renewal tries again.
func (b *Backend) repair(ctx context.Context, node int, h *hold, req backend.ExtendRequest) {
	g, left := h.lease()
	if g == nil || left < minRepair {
		return
	}
	h.forgetFence(node)
	_, _ = b.acquireOn(ctx, node, h, backend.AcquireRequest{
		Key: req.Key, Token: req.Token, TTL: left, Metadata: g.metadata, MinFence: g.fence, Repair: true,
	})
}
