package quorum

import (
	"context"
	"errors"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
)

var (
	errReleased  = errors.New("the token was released meanwhile")
	errUnsettled = errors.New("the quorum's nodes do not settle on a fence")
)

type acquireTally = tally[backend.AcquireResult]

// Acquire implements [backend.Backend]. The key is busy if a majority answered
// and too few of them granted it. Short of a grant, the result says to abandon
// the token if any node may be left with it.
//
// A fence counts once a majority has granted the key with that very fence. Any
// later majority includes one of those nodes, and so has a larger one to offer.
// Nodes that differ are asked again, with their largest answer as the floor.
func (b *Backend) Acquire(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	if err := ctx.Err(); err != nil {
		return backend.AcquireResult{}, err
	}
	h := b.hold(req.Key, req.Token)
	req.MinFence = max(req.MinFence, h.reopen())
	start := time.Now()

	// Each further round is due to a node that had not been heard before.
	for range len(b.nodes) + 1 {
		t := b.pollAcquire(ctx, h, req)
		if len(t.yes) < b.majority() {
			return b.refusal(ctx, h, t)
		}
		if res, n := commonest(t.yes, grantedFence); n >= b.majority() {
			h.confirm(&grant{res.Fence, req.Metadata}, start.Add(req.TTL))
			b.ledger.keep(holdID{req.Key, req.Token}, h)
			return backend.AcquireResult{Outcome: backend.Granted, Fence: res.Fence}, nil
		}
		for _, res := range t.yes {
			req.MinFence = max(req.MinFence, res.Fence)
		}
		h.touch()
	}
	return backend.AcquireResult{Abandon: h.abandon(false)}, errUnsettled
}

func grantedFence(res backend.AcquireResult) int64 { return res.Fence }

func holderFence(res backend.AcquireResult) int64 { return res.Holder.Fence }

// pollAcquire is one round of Acquire.
func (b *Backend) pollAcquire(ctx context.Context, h *hold, req backend.AcquireRequest) *acquireTally {
	ask := func(ctx context.Context, node int) vote[backend.AcquireResult] {
		at := lane{req.Key, node}
		inOrder := b.ledger.awaitReleases(at, b.patience())
		res, err := b.acquireOn(ctx, node, h, req)
		if errors.Is(err, rpc.ErrSilent) {
			// The node has just answered on another connection. The caller would not resend,
			// since it abandons a token that is in doubt.
			res, err = b.acquireOn(ctx, node, h, req)
		}
		// The key may be busy only because this acquire overtook an earlier hold's release.
		if !inOrder && err == nil && res.Outcome == backend.Busy && b.ledger.awaitReleases(at, b.timeout) {
			res, err = b.acquireOn(ctx, node, h, req)
		}
		if !b.features.Fences {
			res.Fence, res.Holder.Fence = 0, 0
		}
		return vote[backend.AcquireResult]{yes: res.Outcome == backend.Granted, value: res, err: err}
	}
	return poll(ctx, b, ask, func(t *acquireTally) progress {
		_, sameGrant := commonest(t.yes, grantedFence)
		_, sameHolder := commonest(t.no, holderFence)
		switch {
		case sameGrant >= b.majority(), b.blocks(sameHolder):
			return settled
		case len(t.yes) >= b.majority() && req.MinFence == 0:
			return settled // without a floor, the rest are unlikely to agree either
		case t.answers() >= b.majority(), b.blocks(len(t.no) + len(t.failures)):
			if !b.expectsMore(t.heard) {
				return settled // waiting for a silent node would leave a partial grant in everyone's way
			}
			return passable
		}
		return open
	})
}

// acquireOn sends an acquire to one node, unless the hold has been released.
func (b *Backend) acquireOn(ctx context.Context, node int, h *hold, req backend.AcquireRequest) (res backend.AcquireResult, err error) {
	if !h.beginAcquire(node) {
		return res, errReleased
	}
	err = b.send(ctx, node, func(ctx context.Context) (err error) {
		res, err = b.nodes[node].Acquire(ctx, req)
		return err
	})
	h.endAcquire(node, res, err)
	return res, err
}

// refusal is the answer to an Acquire that no majority granted.
func (b *Backend) refusal(ctx context.Context, h *hold, t *acquireTally) (backend.AcquireResult, error) {
	res := backend.AcquireResult{Abandon: h.abandon(t.complete())}
	if t.answers() < b.majority() && !b.blocks(len(t.no)) {
		return res, b.noMajority(ctx, t.failures)
	}
	busy, n := commonest(t.no, holderFence)
	if res.Holder = busy.Holder; !b.blocks(n) {
		res.Holder.Fence = 0 // a minority's fence may be nobody's
	}
	res.Delay = b.delay(t)
	return res, nil
}

// delay returns the nodes' shortest lock delay, if those delays are what keeps a
// majority from granting. It returns nil, and the key is merely busy, if enough nodes
// without a delay answered to make a majority. It also returns nil if another holder
// may have a majority, counting the nodes that did not answer.
func (b *Backend) delay(t *acquireTally) (shortest *backend.DelayError) {
	delayed := 0
	for _, res := range t.no {
		if res.Delay == nil {
			continue
		}
		delayed++
		if shortest == nil || res.Delay.Left < shortest.Left {
			shortest = res.Delay
		}
	}
	taken, unanswered := len(t.no)-delayed, len(b.nodes)-t.answers()
	held := b.blocks(taken) || taken > 0 && taken+unanswered >= b.majority()
	if held || !b.blocks(delayed+unanswered) {
		return nil
	}
	return shortest
}
