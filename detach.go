package locker

import (
	"context"
	"time"

	tickets "github.com/locker/locker/internal/engine/ticket"
)

// Detach turns the lock into a ticket that [Client.Resume] accepts, in any
// process. It extends the lease to at least ttl, which must cover the ticket's
// journey, and then ends the lock's context and its renewal. Unlock and Close
// leave the key alone from then on. After an error the lock is as it was.
//
// The ticket is printable ASCII, and a secret: whoever has it can take the lock.
//
// Detach returns [ErrInvalid] for a lock on several keys, a lock that is nested or has
// holds nested in it, the lock of [Client.Once], and a lock taken with [WithWeight] or
// [Resizable].
func (l *Lock) Detach(ctx context.Context, ttl time.Duration) (ticket string, err error) {
	h := &l.holds[0]
	g := h.grant
	if g.client.features.Transfer == nil {
		return "", unsupported("Detach and Resume")
	}
	if err := h.ifLive(h.detachableLocked); err != nil {
		return "", err
	}
	if err := l.Extend(ctx, ttl); err != nil {
		return "", err
	}
	// After a local hand-off, the store has yet to learn the holder's fence.
	if err := l.operate(func() error { return g.Lease.Adopt(ctx, g.Fence) }); err != nil {
		return "", err
	}

	t := tickets.Ticket{Key: h.key(), Token: g.Lease.Token, Anonymous: g.anonymous}
	if g.holdUntil != nil {
		t.MinHold = max(time.Until(*g.holdUntil), 0)
	}
	if err := h.ifLive(func() error {
		err := h.detachableLocked()
		g.detached, t.Mode = err == nil, h.mode()
		return err
	}); err != nil {
		return "", err
	}
	l.retire()
	defer g.Turn.End()
	if _, err := g.Lease.End(); err != nil {
		return "", err
	}
	g.report.emit(EventDetach, nil)
	return t.Encode(), nil
}

func (h *hold) detachableLocked() error {
	if !h.grant.portable {
		return invalid("a lock with WithWeight or Resizable cannot be detached")
	}
	return h.soleLocked("detached")
}
