package lease

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
)

const (
	// maxRenewalPause is the longest time between tries at one renewal.
	maxRenewalPause = time.Second
	// slowReply is the age at which a pending renewal stops counting against the window's
	// size.
	slowReply = 100 * time.Millisecond
	// windowPoll is how often a full window is looked at while nothing answers.
	windowPoll = slowReply / 4
	// maxBacklog is how long renewals may wait for room before new locks wait too.
	maxBacklog = 250 * time.Millisecond
	// probeTTL is the TTL of a probe, which only checks a lease. It is too short to extend it
	// noticeably.
	probeTTL = 10 * time.Millisecond
)

// window bounds the renewals that are pending. What does not fit waits in order
// of deadline, which a store's own queue would not keep.
//
// Only recent renewals count against size. So the number in flight grows with
// the round-trip time, and a node that hangs holds up no other node's leases.
type window struct {
	size  int
	limit int           // on all that are pending, however old
	life  time.Duration // of a round's context
}

func newWindow(batched bool, timeout time.Duration) window {
	if batched {
		// The context can be short. A renewal that the store has sent outlives it, and one that
		// is still queued should make way for its lease's next try.
		return window{size: 8192, limit: 1 << 17, life: timeout / 2}
	}
	return window{size: 1024, limit: 4096, life: timeout} // each renewal takes a goroutine
}

// round is the renewals that are started together.
type round struct {
	keeper   *Keeper
	sent     instant
	renewals []renewal
	requests []backend.ExtendRequest
	pending  int // guarded by the keeper's mutex

	ctx    context.Context
	cancel context.CancelFunc
}

type renewal struct {
	lease  *Lease
	try    uint16
	doubts uint16 // lease.doubts, when this was sent
	fence  int64
	probe  bool // it only asks whether the lease stands
}

// startRoundLocked takes as many ready leases as the window has room for. It
// returns nil if there are none.
func (k *Keeper) startRoundLocked(now instant) *round {
	k.rounds = slices.DeleteFunc(k.rounds, func(r *round) bool { return r.pending == 0 || now-r.sent >= k.window.life })
	size, limit := k.window.size, k.window.limit
	for _, r := range k.rounds {
		limit -= r.pending
		if now-r.sent < slowReply {
			size -= r.pending
		}
	}
	n := min(size, limit, len(k.ready))
	defer k.noteBacklogLocked(now)
	if n <= 0 || k.life.Open.Err() != nil {
		return nil
	}

	r := &round{keeper: k, sent: now, pending: n, renewals: make([]renewal, n), requests: make([]backend.ExtendRequest, n)}
	for i := range n {
		l := k.ready[0].Value
		k.ready.Remove(&l.readyNode)
		l.tries++
		// If this one hangs, it stays pending beside the next: a store that is
		// merely slow would otherwise never be heard.
		r.renewals[i] = renewal{lease: l, try: l.tries, doubts: l.doubts, fence: l.fence, probe: !l.renewing}
		l.retry = now + l.pause()
		k.scheduleLocked(l, now)
		r.requests[i] = backend.ExtendRequest{Key: l.Key, Token: l.Token, TTL: l.renewalTTL(now), Fence: l.fence, Weight: int(l.weight), Left: l.deadline - now}
	}
	k.rounds = append(k.rounds, r)
	return r
}

// renewalTTL is what a renewal or a probe asks for. A server that has taken over may
// have a lease without its last extension, so a suspect lease asks for all that its
// holder counts on.
func (l *Lease) renewalTTL(now instant) time.Duration {
	ttl := probeTTL
	if l.renewing {
		ttl = l.ttl
	}
	if l.suspect {
		ttl = max(ttl, l.ends-now)
	}
	return ttl
}

// verify makes the lease suspect, unless it has ended. The store is then asked at
// once whether the lease stands, and again until it answers.
func (l *Lease) verify() {
	_ = l.ifHeld(l.verifyLocked)
}

func (l *Lease) verifyLocked(now instant) {
	l.suspect = true
	l.doubts++
	l.keeper.ready.Set(&l.readyNode, int64(now))
	l.keeper.wakeLocked(now, now)
}

// Suspect reports whether the store may have lost the lease, and has not confirmed it
// since.
func (l *Lease) Suspect() bool {
	l.keeper.mu.Lock()
	defer l.keeper.mu.Unlock()
	return l.suspect
}

// awaitsRetry reports whether a request about the lease is to be sent at l.retry.
func (l *Lease) awaitsRetry() bool { return (l.renewing || l.suspect) && !l.readyNode.Queued() }

// pause is the longest time between tries at one of the lease's renewals.
func (l *Lease) pause() time.Duration { return min(l.ttl/6, maxRenewalPause) }

func (r *round) send() {
	if r == nil {
		return
	}
	k := r.keeper
	r.ctx, r.cancel = context.WithTimeout(k.life.Open, k.window.life)
	k.extend(r.ctx, r.requests, r.finish)
}

// finish takes in the answer to one renewal.
func (r *round) finish(i int, err error) {
	k, sent := r.keeper, r.renewals[i]
	l := sent.lease
	var report func()

	k.mu.Lock()
	now := k.Now()
	r.pending--
	last := r.pending == 0
	if err == nil && sent.doubts == l.doubts {
		l.suspect, l.broken = false, false
	}
	switch holder, late := l.holder, max(now-l.due, 0); {
	case !l.scheduleNode.Queued() || l.overdueLocked(now) != nil:
		// The lease is over. If it has only just run out, the timer reports the loss.
	case errors.Is(err, backend.ErrLost) && sent.fence == l.fence:
		report = l.loseLocked(l.goneLocked()).tell
	case sent.probe || errors.Is(err, backend.ErrLost) || err != nil && k.life.Open.Err() != nil:
		// Nothing to record: a probe renews nothing, this ErrLost is about a fence that
		// Adopt has replaced, and Close cuts renewals short.
	case err == nil:
		l.confirmLocked(r.sent, l.ttl, now)
		if holder != nil {
			defer holder.Renewed(late, nil)
		}
	case r.failLocked(sent, err, now) && holder != nil:
		defer holder.Renewed(late, l.failure)
	}
	if l.suspect && err != nil && !rpc.Final(err) && l.scheduleNode.Queued() {
		l.retry = min(l.retry, now+checkRetry)
		k.scheduleLocked(l, now)
	}
	if len(k.ready) > 0 {
		k.wakeLocked(now, now)
	}
	k.mu.Unlock()

	if last {
		r.cancel()
	}
	if report != nil {
		report()
	}
}

// failLocked schedules the next try after a failure. It reports whether the holder should
// hear of the failure, which it should not if the next try is an immediate resend, or if
// a renewal has succeeded since.
func (r *round) failLocked(sent renewal, err error, now instant) bool {
	k, l := r.keeper, sent.lease
	if l.due > r.sent+l.pause() {
		return false
	}
	l.failure = err
	if !rpc.Final(err) {
		l.failure = rpc.Unavailable(rpc.TimedOut(r.ctx, k.window.life, err))
	}
	if sent.try != l.tries {
		return true
	}
	resend := !rpc.Final(err) && now-r.sent < k.window.life && int(l.resends) < len(rpc.ResendPauses)
	if resend {
		l.retry = min(l.retry, now+rpc.ResendPauses[l.resends])
		l.resends++
	} else {
		// Try more often as the deadline nears, so that the lease survives an outage that lasts
		// almost until then.
		l.retry, l.resends = min(l.retry, now+max((l.deadline-now)/2, l.ttl/100)), 0
	}
	k.scheduleLocked(l, now)
	return !resend
}

func (k *Keeper) noteBacklogLocked(now instant) {
	if len(k.ready) == 0 {
		k.backlogSince = never
	} else {
		k.backlogSince = min(k.backlogSince, now)
	}
	behind := now-k.backlogSince > maxBacklog
	switch {
	case behind && k.catchUp == nil:
		k.catchUp = make(chan struct{})
	case !behind && k.catchUp != nil:
		close(k.catchUp)
		k.catchUp = nil
	}
	k.behind.Store(behind)
}

var errBehind = errors.New("the client is behind with the renewals of the locks that it holds")

// Admit holds back a new request for key until renewals keep up, so that new locks never cost
// the client those that it has. It also sheds load; see [backlogs]. Its error matches
// [backend.ErrNotApplied].
func (k *Keeper) Admit(ctx context.Context, key string) error {
	if calmed := k.cleanUp.backlogs.shed(ctx, key, k.sender.Timeout/2); calmed != nil && !rpc.Await(ctx, calmed) {
		return errSwamped
	}
	if !k.behind.Load() {
		return nil
	}
	k.mu.Lock()
	catchUp := k.catchUp
	k.mu.Unlock()
	if catchUp == nil || rpc.Await(ctx, catchUp) {
		return nil
	}
	return fmt.Errorf("%w: %w", backend.ErrNotApplied, errBehind)
}
