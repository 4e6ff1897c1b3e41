package lease

import (
	"context"
	"errors"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
	"github.com/locker/locker/internal/heap"
)

// claimRenewal is how soon a claim from a wake-up is extended to the whole
// TTL. A hold that is shorter than this saves the request.
const claimRenewal = 10 * time.Millisecond

// Holder hears what becomes of a lease. None of its methods may block.
type Holder interface {
	// Renewed reports a renewal or its failure. late is the time since the renewal fell due.
	Renewed(late time.Duration, err error)
	// Lost reports that the lease is over.
	Lost(cause error)
	// Interrupted reports that the client is closing.
	Interrupted()
}

// Grant is the store's word that a token holds a key.
type Grant struct {
	Key, Token string
	Fence      int64
	Weight     int
	// The key is the token's for Length from Sent, which is a reading of [Keeper.Now].
	Sent   time.Duration
	Length time.Duration
	// InDoubt means that a request for the token may still be on its way.
	InDoubt bool
}

// ValidFor is the part of a lease that its holder may use. The rest allows for
// clocks that run at different rates and for the holder to stop: a tenth of a
// lease up to 10 s, and a hundredth of what is beyond that.
func ValidFor(length time.Duration) time.Duration {
	return length - min(length/10, 900*time.Millisecond+length/100)
}

// Lease is a grant of one key. It is held for as long as it is on the keeper's
// schedule, and leaves that once: by a loss or by End.
type Lease struct {
	Key, Token string

	keeper  *Keeper
	ttl     time.Duration
	weight  uint16
	inDoubt bool

	// The keeper's mutex guards the rest.
	renewing bool
	suspect  bool   // the store may have lost it, and has not confirmed it since
	broken   bool   // it is suspect because a notice said that its key was broken
	surveyed bool   // it was held at the last survey
	resends  uint8  // of the present renewal
	tries    uint16 // tells the latest renewal from those that it replaced
	doubts   uint16 // how often it became suspect; only a request sent since the last time clears it
	fence    int64  // by which the store knows it, or 0 if that is in doubt
	holder   Holder
	deadline instant // when the holder must have been told
	ends     instant // until when the store has promised the key
	limit    instant // the end of the maximum hold
	due      instant // of the renewal that has yet to succeed
	retry    instant // when to send it, or send it again
	failure  error   // why it last failed; or, once the lease is over, why it was lost

	scheduleNode, readyNode heap.Node[*Lease]
}

// Add starts to keep a grant, and to renew it for ttl if renew is set.
func (k *Keeper) Add(g Grant, ttl time.Duration, renew bool) *Lease {
	now := k.Now()
	l := &Lease{
		Key: g.Key, Token: g.Token, keeper: k, ttl: ttl, weight: uint16(g.Weight), inDoubt: g.InDoubt,
		renewing: renew, fence: g.Fence, limit: never, due: now + claimRenewal, retry: now + claimRenewal,
	}
	l.scheduleNode.Value, l.readyNode.Value = l, l
	k.life.Leases.Add()
	k.life.Tasks.Add()

	k.mu.Lock()
	defer k.mu.Unlock()
	l.confirmLocked(g.Sent, g.Length, now)
	if g.Sent <= k.changedAt {
		l.verifyLocked(now) // the server that granted it may be the one that has gone
	}
	k.planSurveyLocked(now)
	k.planHeartbeatLocked(now, heartbeatPause)
	return l
}

// HandTo gives the lease to a holder, or to nobody if that is nil. A maximum hold counts
// from now. If the lease is already lost, HandTo returns the cause, and the new holder is
// not notified.
func (l *Lease) HandTo(holder Holder, renew bool, maxHold time.Duration) error {
	return l.ifHeld(func(now instant) {
		limit := never
		if maxHold > 0 && maxHold < never-now {
			limit = now + maxHold
		}
		l.holder = holder
		if renew != l.renewing || limit != l.limit {
			l.renewing, l.limit = renew, limit
			l.keeper.scheduleLocked(l, now)
		}
	})
}

// Check returns ErrLost unless the lease is held.
func (l *Lease) Check() error { return l.ifHeld(func(instant) {}) }

// Loss returns the cause if the lease was lost while holder had it.
func (l *Lease) Loss(holder Holder) error {
	if l.Check() == nil {
		return nil
	}
	l.keeper.mu.Lock()
	defer l.keeper.mu.Unlock()
	if l.holder != holder {
		return nil
	}
	return l.failure
}

// Fence returns the fence by which the store knows the lease, or 0 if that is in doubt.
func (l *Lease) Fence() int64 {
	l.keeper.mu.Lock()
	defer l.keeper.mu.Unlock()
	return l.fence
}

// ifHeld calls fn under the keeper's mutex, or else returns ErrLost. It reads
// the clock, because after a pause its caller may run before the timer does.
func (l *Lease) ifHeld(fn func(now instant)) error {
	k := l.keeper
	k.mu.Lock()
	now := k.Now()
	if !l.scheduleNode.Queued() {
		defer k.mu.Unlock()
		if l.failure != nil {
			return l.failure
		}
		return rpc.Lost(l.Key, "is no longer held")
	}
	cause := l.overdueLocked(now)
	if cause == nil {
		defer k.mu.Unlock()
		fn(now)
		return nil
	}
	loss := l.loseLocked(cause)
	k.mu.Unlock()
	loss.tell()
	return cause
}

// confirmLocked notes that a request sent at the given time secured the key for
// length.
func (l *Lease) confirmLocked(sent instant, length time.Duration, now instant) {
	l.deadline, l.ends = max(l.deadline, sent+ValidFor(length)), max(l.ends, sent+length)
	if due := sent + l.ttl/3; length >= l.ttl && (due > l.due || !l.scheduleNode.Queued()) {
		l.due, l.resends, l.failure = due, 0, nil
		l.tries++
		if !l.suspect {
			l.retry = due
			l.keeper.ready.Remove(&l.readyNode)
		}
	}
	l.keeper.scheduleLocked(l, now)
}

// overdueLocked returns the cause of loss if the lease has run out of time.
func (l *Lease) overdueLocked(now instant) error {
	switch {
	case now >= l.limit:
		return rpc.Lost(l.Key, "reached its maximum hold")
	case now < l.deadline:
		return nil
	case !l.renewing:
		return rpc.Lost(l.Key, "reached the end of its lease")
	case l.failure == nil:
		return rpc.Lost(l.Key, "could not be renewed in time: no answer")
	}
	// Include the failure as text only. If it were wrapped, the loss would match
	// ErrUnavailable, and look worth another try.
	return rpc.Lost(l.Key, "could not be renewed in time: "+l.failure.Error())
}

// loss is a notification for a holder. Call tell only after releasing the keeper's mutex.
type loss struct {
	keeper *Keeper
	holder Holder
	cause  error
}

// loseLocked ends a held lease. It leaves the key alone, because the holder may
// still be at work.
func (l *Lease) loseLocked(cause error) loss {
	l.removeLocked(cause)
	return loss{l.keeper, l.holder, cause}
}

func (n loss) tell() {
	defer n.keeper.life.Tasks.Done()
	if n.holder != nil {
		n.holder.Lost(n.cause)
	}
}

func (l *Lease) lose(cause error) {
	var news loss
	if l.ifHeld(func(instant) { news = l.loseLocked(cause) }) == nil {
		news.tell()
	}
}

func (l *Lease) removeLocked(cause error) {
	k := l.keeper
	l.failure = cause
	k.schedule.Remove(&l.scheduleNode)
	k.ready.Remove(&l.readyNode)
	k.life.Leases.Done()
}

// End stops keeping the lease, and returns the release that would free its key.
// The error is ErrLost if the lease did not last until now. A caller that goes
// on to release must be one of the lifecycle's tasks.
func (l *Lease) End() (Release, error) {
	r := Release{Key: l.Key, Token: l.Token, Tombstone: l.inDoubt, Lasts: l.ttl}
	err := l.ifHeld(func(now instant) {
		r.Lasts = max(l.ttl, l.deadline-now)
		l.removeLocked(nil)
		l.keeper.life.Tasks.Done()
	})
	return r, err
}

// Extend asks the store to keep the key for at least keep, and lets the holder count on
// it for ttl. The two differ only for a minimum hold.
func (l *Lease) Extend(ctx context.Context, ttl, keep time.Duration) error {
	k := l.keeper
	var sent instant
	err := l.send(ctx, func(ctx context.Context, fence int64) error {
		sent = k.Now()
		return k.store.Extend(ctx, backend.ExtendRequest{Key: l.Key, Token: l.Token, TTL: keep, Fence: fence})
	})
	if err != nil {
		return err
	}
	return l.ifHeld(func(now instant) { l.confirmLocked(sent, ttl, now) })
}

// Downgrade makes an exclusive lease a shared one.
func (l *Lease) Downgrade(ctx context.Context) error {
	return l.send(ctx, func(ctx context.Context, fence int64) error {
		return l.keeper.features.Downgrade(ctx, backend.DowngradeRequest{Key: l.Key, Token: l.Token, Fence: fence})
	})
}

// Reserve sets fences aside for the lease, and returns the last of them.
func (l *Lease) Reserve(ctx context.Context) (last int64, err error) {
	err = l.send(ctx, func(ctx context.Context, fence int64) (err error) {
		last, err = l.keeper.features.Reserve(ctx, backend.ReserveRequest{Key: l.Key, Token: l.Token, Fence: fence})
		return err
	})
	return last, err
}

// Adopt has the store know the lease by fence, which is its own or was set aside.
func (l *Lease) Adopt(ctx context.Context, fence int64) error {
	if l.keeper.features.Reserve == nil {
		return nil
	}
	var known int64
	if err := l.ifHeld(func(instant) {
		known = l.fence
		if known != fence {
			l.fence = 0 // until the answer, it may be either
		}
	}); err != nil || known == fence {
		return err
	}
	err := l.send(ctx, func(ctx context.Context, _ int64) error {
		_, err := l.keeper.features.Reserve(ctx, backend.ReserveRequest{Key: l.Key, Token: l.Token, Fence: known, Adopt: fence})
		return err
	})
	if err != nil {
		return err
	}
	return l.ifHeld(func(instant) { l.fence = fence })
}

// send runs a request about the lease for as long as that is held. A reply that
// comes after the deadline revives nothing.
func (l *Lease) send(ctx context.Context, request func(ctx context.Context, fence int64) error) error {
	err := l.keeper.sender.Send(ctx, func(ctx context.Context) error {
		var fence int64
		if err := l.ifHeld(func(instant) { fence = l.fence }); err != nil {
			return err
		}
		return request(ctx, fence)
	})
	if errors.Is(err, backend.ErrLost) {
		l.lose(l.gone())
	}
	if over := l.Check(); over != nil {
		return over
	}
	return err
}

// gone is the cause of loss for a lease that the store no longer has.
func (l *Lease) gone() error {
	l.keeper.mu.Lock()
	defer l.keeper.mu.Unlock()
	return l.goneLocked()
}

func (l *Lease) goneLocked() error {
	if l.broken {
		return rpc.Lost(l.Key, "was broken, by Break or lockctl break")
	}
	return rpc.Lost(l.Key, "is gone from the store")
}
