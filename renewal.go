package locker

import (
	"context"
	"errors"
	"time"

	"github.com/locker/locker/backend"
)

// claimRenewal is how soon a claim from a wake-up is extended to the whole
// TTL. A hold that is shorter than this saves the request.
const claimRenewal = 10 * time.Millisecond

// maxRenewalPause is the longest time between tries at one renewal.
const maxRenewalPause = time.Second

// validFor is the part of a lease that its holder may use. The rest allows for
// clocks that run at different rates and for the holder to stop: a tenth of a
// lease up to 10 s, and a hundredth of what is beyond that.
func validFor(length time.Duration) time.Duration {
	return length - min(length/10, 900*time.Millisecond+length/100)
}

// confirm notes that a request sent at the given time secured the key for
// length. The caller holds l.mu, or has not shared l yet.
func (l *lease) confirm(sent time.Time, length time.Duration) {
	if deadline := sent.Add(validFor(length)); deadline.After(l.deadline) {
		l.deadline = deadline
	}
	if length >= l.ttl {
		l.due = sent.Add(l.ttl / 3)
	}
}

// overdue returns the cause of loss if a held lease has run out of time. The
// caller holds l.mu.
func (l *lease) overdue(now time.Time) error {
	switch {
	case l.state != leaseHeld:
		return nil
	case !l.limit.IsZero() && !now.Before(l.limit):
		return lost(l.key, "reached its maximum hold")
	case now.Before(l.deadline):
		return nil
	case l.renewing:
		return lost(l.key, "could not be renewed in time")
	}
	return lost(l.key, "reached the end of its lease")
}

// schedule sets the timer of a held lease. The caller holds l.mu.
func (l *lease) schedule() {
	if l.state == leaseHeld {
		l.timer.Reset(l.untilNextTick())
	}
}

func (l *lease) untilNextTick() time.Duration {
	next := l.deadline
	if !l.limit.IsZero() && l.limit.Before(next) {
		next = l.limit
	}
	if l.renewing && l.due.Before(next) {
		next = l.due
	}
	return time.Until(next)
}

// tick is the lease's timer. It sets the timer again before it renews, so a
// renewal that hangs holds up neither the next try nor the news of a loss.
func (l *lease) tick() {
	if l.check() != nil {
		return
	}
	l.mu.Lock()
	now := time.Now()
	renew := l.state == leaseHeld && l.renewing && !now.Before(l.due)
	if renew {
		l.due = now.Add(min(l.ttl/6, maxRenewalPause))
	}
	l.schedule()
	left := l.deadline.Sub(now)
	l.mu.Unlock()

	if renew {
		l.client.backlog.renew(l, left)
	}
}

func (l *lease) renew() {
	l.mu.Lock()
	wanted := l.renewing // which may have changed while it waited
	l.mu.Unlock()
	if wanted && l.client.life.enter() == nil {
		defer l.client.life.exit()
		_ = l.extend(l.client.life.open, l.ttl, l.ttl) // hooks hear of a failure, and the timer retries
	}
}

// extend asks the store to keep the key for at least keep, and counts on ttl
// of that. The two differ only for a minimum hold.
func (l *lease) extend(ctx context.Context, ttl, keep time.Duration) error {
	var sent time.Time
	err := l.client.send(ctx, func(ctx context.Context) error {
		if err := l.usable(); err != nil {
			return err
		}
		sent = time.Now()
		return l.client.backend.Extend(ctx, backend.ExtendRequest{Key: l.key, Token: l.token, TTL: keep, Fence: l.fence})
	})
	if errors.Is(err, ErrLost) {
		l.lose(lost(l.key, "is gone from the store"))
	}
	// A reply that comes after the deadline revives nothing.
	if over := l.usable(); over != nil {
		return over
	}

	l.mu.Lock()
	if err == nil {
		l.confirm(sent, ttl)
		l.schedule()
	}
	from := l.origin
	l.mu.Unlock()
	if ctx.Err() == nil || err == nil {
		l.emit(from, EventRenew, err)
	}
	return err
}

// usable returns ErrLost unless the lease is held.
func (l *lease) usable() error {
	if cause := l.check(); cause != nil {
		return cause
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.state != leaseHeld {
		return lost(l.key, "is no longer held")
	}
	return nil
}
