package quorum

import (
	"context"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
)

// The caller stops resending a release once a majority has answered, so the
// quorum itself resends it to a node that failed and may have the token. Such a
// leftover blocks nobody, but the key could not stand another node's failure.
const (
	firstResend = 100 * time.Millisecond // and then twice as long each time
	lastResend  = 10 * time.Second
	maxResends  = 1024 // at once; beyond that, leftovers lapse
)

// Release implements [backend.Backend]. It returns ErrLost if so many nodes
// lack the token that no majority can have held it.
func (b *Backend) Release(ctx context.Context, req backend.ReleaseRequest) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	h := b.hold(req.Key, req.Token)
	abandoned := h.release()
	b.ledger.forget(holdID{req.Key, req.Token}, h)
	tried := make([]func(), len(b.nodes))
	for node := range tried {
		tried[node] = b.ledger.announceRelease(lane{req.Key, node})
	}

	ask := func(ctx context.Context, node int) vote[struct{}] {
		defer tried[node]()
		s := h.finalSeat(node) // or the release could overtake an acquire
		if abandoned && !s.taken() {
			return voteOn(backend.ErrLost) // or each failed attempt of a waiter would leave a tombstone there
		}
		own := req
		own.Tombstone = req.Tombstone || s.doubt
		if s.taken() {
			return b.releaseUntilDone(ctx, node, own, firstResend)
		}
		return b.releaseOn(ctx, node, own)
	}
	t := poll(ctx, b, ask, func(t *tally[struct{}]) progress {
		switch {
		case len(t.yes) >= b.majority(), lost(b, h, t) && h.heardFromGrantors(t.heard):
			return settled
		case t.answers() >= b.majority(), lost(b, h, t):
			return passable
		}
		return open
	})

	switch {
	case lost(b, h, t):
		return backend.ErrLost
	case t.answers() >= b.majority():
		return nil // a majority is rid of the token, and nothing shows that it was lost
	}
	return b.noMajority(ctx, t.failures)
}

func (b *Backend) releaseOn(ctx context.Context, node int, req backend.ReleaseRequest) vote[struct{}] {
	return voteOn(b.send(ctx, node, func(ctx context.Context) error { return b.nodes[node].Release(ctx, req) }))
}

// releaseUntilDone is releaseOn, and after a transient failure sets a timer to
// do the same again.
func (b *Backend) releaseUntilDone(ctx context.Context, node int, req backend.ReleaseRequest, pause time.Duration) vote[struct{}] {
	sent := time.Now()
	v := b.releaseOn(ctx, node, req)
	if v.err == nil || rpc.Final(v.err) || pause > lastResend {
		return v
	}
	if b.resends.Add(1) > maxResends {
		b.resends.Add(-1)
		return v
	}
	time.AfterFunc(pause, func() {
		b.resends.Add(-1)
		req.Linger = max(req.Linger-time.Since(sent), 0)
		b.releaseUntilDone(ctx, node, req, 2*pause)
	})
	return v
}
