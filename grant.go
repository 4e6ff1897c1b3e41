package locker

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/wait"
)

// grant is one key as a call was given it, with the holds that re-entry has
// built on it. It is the [lease.Holder] of its lease.
type grant struct {
	wait.Grant
	client    *Client
	report    *reporter
	holdUntil *time.Time // the end of the minimum hold, if any
	once      bool
	portable  bool // a ticket can stand for it
	anonymous bool
	detached  bool // guarded by mu, but declared here to keep the struct small

	// mu guards what follows, and every hold. Lock.mu may be taken under it. The lease
	// must not be called under it, since the lease may report a loss, which takes mu.
	mu     sync.Mutex
	cause  error   // why the lease was lost
	root   *hold   // nil once all holds have gone
	record *record // set when the function of Once starts, and again when it has succeeded
}

// hold is one Lock's share in a grant. The holds of a grant form a tree. One
// that is unlocked stays until all that are nested in it have gone, and the key
// is released with the root.
type hold struct {
	grant  *grant
	lock   *Lock
	parent *hold // nil for the root
	nest   *nest // nil until a call re-enters this hold

	// A nested hold's mode may be weaker than the lease. The fields are narrow because
	// a client may hold millions of locks.
	permits  int32
	weight   int16 // at most backend.MaxWeight
	shared   bool
	unlocked bool
}

func (h *hold) mode() backend.Mode { return backend.Mode{Shared: h.shared, Permits: int(h.permits)} }

func (h *hold) key() string { return h.grant.Lease.Key }

// handOver makes a lock of what a call has won. Hold times count from here.
func (c *Client) handOver(ctx context.Context, req *Request, terms *wait.Terms, won []wait.Grant) *Lock {
	lock := newLock(ctx, len(won))
	for _, w := range won {
		g := &grant{
			Grant: w, client: c, report: c.newReporter(ctx, req, w.Lease.Key, w.Fence),
			once: terms.Once, portable: terms.Weight == 0 && !terms.Resizable, anonymous: terms.Anonymous,
		}
		if terms.MinHold > 0 {
			g.holdUntil = new(time.Now().Add(terms.MinHold))
		}
		g.root = lock.addHold(g, req)
	}
	lock.noteFence(req)
	if req.resume != nil {
		req.resume.redeemed.Store(true)
	}

	for i := range lock.holds {
		// The lease may have been lost, or the client closed, while there was no lock to notify.
		// So check both now.
		g := lock.holds[i].grant
		if cause := g.Lease.HandTo(g, !req.NoRenewal, req.MaxHold); cause != nil {
			g.Lost(cause)
		}
	}
	if c.life.Open.Err() != nil {
		lock.fail(ErrClosed)
	}
	lock.followOuter()
	return lock
}

func (g *grant) Renewed(late time.Duration, err error) { g.report.post(EventRenew, late, err) }

func (g *grant) Interrupted() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.root.endLocked(ErrClosed)
}

func (g *grant) Lost(cause error) {
	// Post the event before ending the contexts, so that a holder who sees its context end
	// can wait in Unlock for the hooks to hear of it.
	g.report.post(EventLoss, 0, cause)
	g.mu.Lock()
	if g.cause == nil {
		g.cause = cause
		g.root.endLocked(cause)
	}
	g.mu.Unlock()
	g.Turn.End()
}

// endLocked ends the contexts of a hold, which may be nil, and of all inside it.
func (h *hold) endLocked(cause error) {
	if h == nil {
		return
	}
	h.lock.fail(cause)
	if h.nest != nil {
		for _, inner := range h.nest.inside {
			inner.endLocked(cause)
		}
	}
}

// liveLocked returns ErrLost if the hold is over.
func (h *hold) liveLocked() error {
	if cause := h.grant.cause; cause != nil {
		return cause
	}
	if h.unlocked || h.grant.detached || h.lock.retired() {
		return errUnlocked(h.key())
	}
	return h.lock.loss()
}

// ifLive returns ErrLost if the hold is over. Otherwise it calls fn, which may be nil,
// under the grant's mutex.
func (h *hold) ifLive(fn func() error) error {
	g := h.grant
	lost := g.Lease.Check() // by the clock, in case the process has just been paused
	g.mu.Lock()
	defer g.mu.Unlock()
	if err := h.liveLocked(); err != nil {
		return err
	}
	if lost != nil || fn == nil {
		return lost
	}
	return fn()
}

// pin keeps the lease of a live hold from being passed to another holder, who
// would inherit whatever is done to it.
func (h *hold) pin() error {
	return h.ifLive(func() error {
		h.grant.Turn.Stop()
		return nil
	})
}

// unlock ends the hold, and gives up the key if that was the last.
func (h *hold) unlock() error {
	g := h.grant
	g.mu.Lock()
	last, detached, record := h.leaveLocked(), g.detached, g.record
	g.mu.Unlock()
	switch {
	case detached:
		return nil
	case !last:
		cause := g.loss()
		if cause != nil {
			g.report.deliver()
		}
		return cause
	}

	life := g.client.life
	// Count the release before the lease ends, so that Close and Shutdown wait for it.
	life.Tasks.Add()
	defer life.Tasks.Done()
	life.Owed.Add()
	defer life.Owed.Done()
	if g.Turn.Pass() {
		g.report.emit(EventRelease, nil)
		return nil
	}
	defer g.Turn.End()
	release, err := g.Lease.End()
	if g.holdUntil != nil {
		release.HoldUntil = *g.holdUntil
	}
	if record != nil && record.done {
		release.Remember, release.Value, release.Fingerprint = record.remember, record.value, record.fingerprint
	}
	if err != nil {
		// The key may still be ours, but the caller need not wait to hear.
		g.client.leases.ReleaseLater(release)
	} else {
		err = g.client.leases.Release(release)
	}
	if errors.Is(err, ErrLost) {
		g.report.emit(EventLoss, err)
	} else {
		g.report.emit(EventRelease, err)
	}
	return err
}

// loss returns the cause if the lease was lost.
func (g *grant) loss() error {
	if cause := g.Lease.Loss(g); cause != nil {
		g.Lost(cause) // the keeper may not have reported it yet
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.cause
}

// leaveLocked unlocks the hold, and reports whether the grant now has no holds left.
func (h *hold) leaveLocked() bool {
	h.unlocked = true
	for ; h.unlocked && !h.nested(); h = h.parent {
		if h.parent == nil {
			h.grant.root = nil
			return true
		}
		n := h.parent.nest
		i := slices.Index(n.inside, h)
		n.inside = slices.Delete(n.inside, i, i+1)
		h.parent.admitLocked()
	}
	return false
}
