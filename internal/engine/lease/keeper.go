// Package lease keeps a client's leases: their deadlines, the schedule on which
// they are renewed, and the releases that the store is owed.
package lease

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/clock"
	"github.com/locker/locker/internal/engine/lifecycle"
	"github.com/locker/locker/internal/engine/rpc"
	"github.com/locker/locker/internal/heap"
)

// instant is a reading of the keeper's clock; see [Keeper.Now].
type instant = time.Duration

const never instant = math.MaxInt64

// sweepSize bounds the leases that are handled in one hold of the mutex.
const sweepSize = 1024

// Keeper owns the leases of one client. It has one timer for all of them, and
// goroutines only while it has work.
type Keeper struct {
	store    backend.Backend
	features backend.Features
	life     *lifecycle.Lifecycle
	sender   *rpc.Sender
	clock    *clock.Clock
	extend   func(context.Context, []backend.ExtendRequest, func(int, error))
	window   window

	cleanUp cleanUp
	dropped atomic.Pointer[error] // why a release was last given up
	behind  atomic.Bool           // catchUp is set

	// mu guards what follows, and every lease. No holder is called under it.
	mu       sync.Mutex
	schedule heap.Heap[*Lease] // all that are held, by when each next needs a look
	ready    heap.Heap[*Lease] // those to renew now, by deadline
	rounds   []*round          // those that have renewals pending
	timer    *time.Timer
	alarm    instant // when the timer fires
	kicked   bool    // a goroutine is about to run

	backlogSince instant       // since when ready has not been empty
	catchUp      chan struct{} // set once that has lasted maxBacklog; closed when ready is empty

	listening bool                // the listener for breaks has started, or the store has none
	survey    instant             // when the next survey is due; see surveyPause
	broken    map[string]struct{} // keys that notices have named; not nil while checkBreaks runs

	heartbeat instant // when to send the next heartbeat
	changes   uint64  // the store's latest count of server changes
	changedAt instant // when that count last rose, or negative if it has not
}

// NewKeeper returns a keeper that has no leases.
func NewKeeper(store backend.Backend, features backend.Features, life *lifecycle.Lifecycle, clock *clock.Clock, timeout time.Duration) *Keeper {
	batch, ownExtend, ownRelease := rpc.BatchOf(store, features, life.Go)
	k := &Keeper{
		store: store, features: features, life: life, sender: rpc.NewSender(life.Open, timeout), clock: clock,
		extend: batch.Extend, window: newWindow(ownExtend, timeout),
		alarm: never, backlogSince: never, survey: never, heartbeat: never, changedAt: -1,
		listening: features.ListenBreaks == nil,
	}
	k.cleanUp = cleanUp{keeper: k, send: batch.Release, limit: maxReleaseSenders, backlogs: backlogs{byKey: make(map[string]*backlog)}}
	if ownRelease {
		k.cleanUp.limit = math.MaxInt
	}
	return k
}

// Now reads the clock by which leases are counted, which includes the time for
// which the machine was suspended.
func (k *Keeper) Now() time.Duration { return k.clock.Now() }

// scheduleLocked files a held lease under the next thing that is due for it.
func (k *Keeper) scheduleLocked(l *Lease, now instant) {
	next := min(l.deadline, l.limit)
	if l.awaitsRetry() {
		next = min(next, l.retry)
	}
	k.schedule.Set(&l.scheduleNode, int64(next))
	k.wakeLocked(next, now)
}

// wakeLocked has run called at the given time, or sooner. The timer is never
// put off: a needless run costs less than resetting it for every lease.
func (k *Keeper) wakeLocked(at, now instant) {
	at = now + k.clock.Nap(at-now)
	switch {
	case k.kicked || at >= k.alarm && at > now:
	case at <= now:
		k.kicked = true
		go k.run()
	case k.timer == nil:
		k.alarm, k.timer = at, time.AfterFunc(at-now, k.run)
	default:
		k.alarm = at
		k.timer.Reset(at - now)
	}
}

// run does all that is due. It sets the timer before it sends, so a renewal that
// hangs holds up neither the next one nor the news of a loss.
func (k *Keeper) run() {
	for {
		k.mu.Lock()
		now := k.Now()
		k.kicked = true
		losses, more := k.sweepLocked(now)
		var r *round
		if !more {
			r = k.startRoundLocked(now)
			k.kicked, k.alarm = false, never
			if len(k.schedule) > 0 {
				k.wakeLocked(instant(k.schedule[0].Rank()), now)
			}
			k.surveyLocked(now)
			k.heartbeatLocked(now)
			if len(k.ready) > 0 {
				k.wakeLocked(now+windowPoll, now)
			}
		}
		k.mu.Unlock()

		for _, loss := range losses {
			loss.tell()
		}
		if !more {
			r.send()
			return
		}
	}
}

// sweepLocked ends leases that have run out of time, and makes ready those that
// are due for renewal. It reports whether it stopped short.
func (k *Keeper) sweepLocked(now instant) (losses []loss, more bool) {
	for range sweepSize {
		if len(k.schedule) == 0 {
			return losses, false
		}
		l := k.schedule[0].Value
		// Renewing a little early lets leases that are due close together share a round.
		due := l.awaitsRetry() && l.retry <= now+min(l.ttl/1000, 2*time.Millisecond)
		if !due && instant(l.scheduleNode.Rank()) > now {
			return losses, false
		}
		if cause := l.overdueLocked(now); cause != nil {
			losses = append(losses, l.loseLocked(cause))
			continue
		}
		if due {
			k.ready.Set(&l.readyNode, int64(l.deadline))
		}
		k.scheduleLocked(l, now)
	}
	return losses, true
}

// held returns the leases that are held just now.
func (k *Keeper) held() heap.Heap[*Lease] {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Clone(k.schedule)
}

// Interrupt asks every holder to unlock, since the client has begun to close.
func (k *Keeper) Interrupt() {
	for _, n := range k.held() {
		k.mu.Lock()
		holder := n.Value.holder
		k.mu.Unlock()
		if holder != nil {
			holder.Interrupted()
		}
	}
}

// Stop leaves the leases that are still held to lapse, and tells their holders. It gives up
// the releases that were to be tried again.
func (k *Keeper) Stop() {
	k.cleanUp.retry()
	for _, n := range k.held() {
		l := n.Value
		l.lose(fmt.Errorf("%w: %w", rpc.Lost(l.Key, "was left to lapse"), rpc.ErrClosed))
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.timer != nil {
		k.timer.Stop()
		k.alarm = never
	}
}
