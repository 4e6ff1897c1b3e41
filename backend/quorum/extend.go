package quorum

import (
	"cmp"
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
	if g, _ := h.lease(); g != nil && req.Fence != 0 && req.Fence != g.fence {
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
		own.Fence = cmp.Or(h.seat(node).fence, req.Fence) // only a majority has the quorum's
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
	t := poll(ctx, b, ask, func(t *tally[struct{}]) progress {
		switch {
		case len(t.yes) >= b.majority(), b.blocks(h.lacking(t)):
			return settled
		case b.blocks(len(t.no) + len(t.failures)):
			return passable // not extended, but is it lost?
		}
		return open
	})

	switch {
	case len(t.yes) >= b.majority():
		confirmed = true
		h.confirm(nil, start.Add(req.TTL))
		return nil
	case b.blocks(h.lacking(t)):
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
		Key: req.Key, Token: req.Token, TTL: left, Metadata: g.metadata, MinFence: g.fence,
	})
}
