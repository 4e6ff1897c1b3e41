package quorum

import (
	"context"
	"slices"
	"time"

	"github.com/locker/locker/backend"
)

// reserve returns the last fence that a majority has set aside. A later grant
// has its fence on a majority too, and so on one of those nodes.
func (b *Backend) reserve(ctx context.Context, req backend.ReserveRequest) (int64, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	h := b.hold(req.Key, req.Token)
	if h.contradicts(req.Fence) && (req.Adopt == 0 || h.contradicts(req.Adopt)) {
		return 0, backend.ErrLost
	}
	t := poll(ctx, b,
		func(ctx context.Context, node int) vote[int64] { return b.reserveOn(ctx, node, h, req) },
		func(t *tally[int64]) progress { return judgeHold(b, h, t) })
	if err := holdError(ctx, b, h, t); err != nil {
		return 0, err
	}

	slices.Sort(t.yes)
	last := t.yes[len(t.yes)-b.majority()]
	if g, _ := h.lease(); g != nil {
		if req.Adopt > g.fence {
			h.confirm(&grant{req.Adopt, g.metadata}, time.Time{})
		}
		last = max(last, g.fence) // some majority has the grant's fence, even if not the one that answered
	}
	return last, nil
}

func (b *Backend) reserveOn(ctx context.Context, node int, h *hold, req backend.ReserveRequest) vote[int64] {
	if req.Fence = h.fenceOn(node, req.Fence); req.Adopt <= req.Fence {
		req.Adopt = 0
	} else {
		h.forgetFence(node) // until the node answers, it may have the old fence or the adopted one
	}
	var last int64
	v := voteOn(b.send(ctx, node, func(ctx context.Context) (err error) {
		last, err = b.offers[node].Reserve(ctx, req)
		return err
	}))
	if v.yes {
		h.raiseFence(node, req.Adopt)
	}
	return vote[int64]{yes: v.yes, value: last, err: v.err}
}
