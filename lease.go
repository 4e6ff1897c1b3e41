package locker

import (
	"context"
	"errors"
	"sync"
	"time"
)

type leaseState uint8

const (
	leaseHeld     leaseState = iota
	leaseLost                // the holder was told
	leaseReleased            // the last hold was unlocked
	leaseDetached            // a ticket owns the key
)

// lease is a grant of one key, from the store's reply until its release. It
// leaves leaseHeld once, and whoever makes it do so reports the event.
type lease struct {
	client *Client
	key    string
	token  string
	fence  int64
	ttl    time.Duration
	doubt  bool // a request for the token may still be on its way
	once   bool // Once owns the lease

	waiting bool // in the client's backlog, whose mutex guards this

	mu       sync.Mutex
	state    leaseState
	cause    error     // why the lease was lost
	deadline time.Time // when the holder must have been told
	limit    time.Time // the end of the maximum hold, if any
	renewing bool
	due      time.Time // of the next renewal
	timer    *time.Timer

	holds     []hold // see nest.go
	firstHold [1]hold
	holdUntil time.Time     // the end of the minimum hold, if any
	remember  time.Duration // set when Once's function has succeeded
	origin    *origin       // for events; nil without hooks and before handOver
}

// newLease makes the lease that b won, confirmed for length from its last
// request.
func newLease(c *call, b *bid, fence int64, length time.Duration) *lease {
	l := &lease{
		client: c.client, key: b.key, token: b.token, fence: fence,
		ttl: c.req.TTL, doubt: b.doubt, once: c.req.once,
		// Even a fixed lease is renewed while its call waits for other keys.
		renewing: !c.req.NoRenewal || len(c.keys) > 1,
	}
	l.confirm(b.sent, length)
	if length < l.ttl {
		l.due = time.Now().Add(claimRenewal)
	}
	return l
}

// start begins to renew and watch the lease, unless the client is closed.
func (l *lease) start() error {
	l.mu.Lock()
	l.timer = time.AfterFunc(l.untilNextTick(), l.tick)
	l.mu.Unlock()
	return l.client.life.add(l)
}

// handOver gives the lease to the lock that the caller will get. Hold times
// count from here.
func (l *lease) handOver(ctx context.Context, lock *Lock, req *Request) {
	from := l.client.emitGrant(ctx, l, req)

	l.mu.Lock()
	l.origin = from
	l.holds = append(l.firstHold[:0], hold{lock: lock})
	if d := req.minHold(); d > 0 {
		l.holdUntil = time.Now().Add(d)
	}
	if req.MaxHold > 0 {
		l.limit = time.Now().Add(req.MaxHold)
	}
	if req.NoRenewal {
		l.renewing = false
	}
	if req.MaxHold > 0 || req.NoRenewal {
		l.schedule()
	}
	cause := l.cause
	l.mu.Unlock()

	// A loss or a Close since the call last looked had no lock to tell.
	if cause != nil {
		lock.end(cause)
		l.emit(from, EventLoss, cause)
	} else if l.client.life.open.Err() != nil {
		lock.end(ErrClosed)
	}
}

// check returns the cause if the lease is lost. It reads the clock, because
// after a pause the caller may run before the timer does.
func (l *lease) check() error {
	l.mu.Lock()
	cause := l.overdue(time.Now())
	if cause == nil {
		defer l.mu.Unlock()
		return l.cause
	}
	l.mu.Unlock()
	l.lose(cause)
	return cause
}

// lose tells the holders that the lease is over. It leaves the key alone,
// because they may still be at work.
func (l *lease) lose(cause error) {
	l.mu.Lock()
	if !l.finish(leaseLost) {
		l.mu.Unlock()
		return
	}
	l.cause = cause
	l.endHolds(cause)
	from := l.origin
	l.mu.Unlock()

	defer l.client.life.remove(l)
	l.emit(from, EventLoss, cause)
}

// interrupt asks the holders to unlock because the client is closing.
func (l *lease) interrupt() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.renewing = false
	l.endHolds(ErrClosed)
}

// finish moves a held lease to its last state, and reports whether it was
// held. The caller holds l.mu.
func (l *lease) finish(state leaseState) bool {
	if l.state != leaseHeld {
		return false
	}
	l.state = state
	l.timer.Stop()
	return true
}

// owed returns the release that ends the lease. The caller holds l.mu.
func (l *lease) owed() release {
	return release{
		key: l.key, token: l.token, tombstone: l.doubt,
		remember: l.remember, holdUntil: l.holdUntil, lease: max(l.ttl, time.Until(l.deadline)),
	}
}

// discard ends a lease that never reached the caller.
func (l *lease) discard() release {
	defer l.client.life.remove(l)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.finish(leaseReleased)
	return l.owed()
}

// unlock ends lock's hold, and releases the key if that was the last.
func (l *lease) unlock(lock *Lock) error {
	_ = l.check() // its finding is l.cause

	l.mu.Lock()
	last := l.leave(lock)
	cause, from := l.cause, l.origin
	if !last || l.state == leaseDetached {
		l.mu.Unlock()
		return cause
	}
	held, owed := l.finish(leaseReleased), l.owed()
	l.mu.Unlock()

	if !held {
		// The key may still be ours, but the caller need not wait to hear.
		l.client.cleanUp(owed)
		return cause
	}
	defer l.client.life.remove(l)
	err := l.release(&owed)
	if errors.Is(err, ErrLost) {
		l.emit(from, EventLoss, err)
	} else {
		l.emit(from, EventRelease, err)
	}
	return err
}

// release gives the key back, for a lease that was valid when Unlock began.
func (l *lease) release(owed *release) error {
	resent := false
	err := l.client.sendDetached(func(ctx context.Context) error {
		err := l.client.backend.Release(ctx, owed.request())
		// If an earlier send may have run, that explains an absent token. A
		// record for Once would show that it had, so there it does not.
		if resent && owed.remember == 0 && errors.Is(err, ErrLost) {
			return nil
		}
		resent = resent || inDoubt(err)
		return err
	})
	switch {
	case errors.Is(err, ErrLost):
		return lost(l.key, "was gone from the store at Unlock")
	case errors.Is(err, ErrUnavailable):
		l.client.cleanUp(*owed)
	}
	return err
}
