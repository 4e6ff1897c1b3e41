package locker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sort"
	"strings"
	"sync"
	"time"

	"github.com/locker/locker/internal/engine/guard"
	"github.com/locker/locker/internal/engine/rpc"
)

// Lock is a hold on one or more keys. Its methods are safe for concurrent use.
type Lock struct {
	holds  []hold // sorted by key
	first  [1]hold
	fence  int64
	values context.Context // the caller's; only its values are used
	outer  *Lock           // the lock that the caller's context carried
	owner  *reentrant      // who may re-enter the lock

	result error
	unlock sync.Once

	// mu guards what follows. It may be taken while grant.mu is held, and never the other way
	// round.
	mu       sync.Mutex
	unlocked bool  // by Unlock or Detach
	failed   bool  // one of its own keys was lost, or its client has closed
	cause    error // why its contexts ended
	ctx      context.Context
	cancel   context.CancelCauseFunc // of all the contexts that were derived
	inner    map[*Lock]struct{}      // the locks that end with it; see followOuter
	wanted   chan struct{}           // nil until Wanted is called
}

// newLock returns a lock with room for n holds, which therefore never move.
func newLock(ctx context.Context, n int) *Lock {
	l := &Lock{values: ctx, outer: FromContext(ctx)}
	l.holds = l.first[:0]
	if n > 1 {
		l.holds = make([]hold, 0, n)
	}
	return l
}

func (l *Lock) addHold(g *grant, req *Request) *hold {
	l.holds = append(l.holds, hold{grant: g, lock: l, shared: req.Shared, permits: int32(req.Permits), weight: int16(max(req.Weight, 1))})
	return &l.holds[len(l.holds)-1]
}

// noteFence sets the fence that [Lock.Fence] returns. Call it after the last addHold.
func (l *Lock) noteFence(req *Request) {
	l.fence, _ = cmp.Or(l.hold(req.Keys[0]), &l.holds[0]).fence()
}

func (l *Lock) client() *Client { return l.holds[0].grant.client }

// hold returns the lock's hold on key, or nil if it has none.
func (l *Lock) hold(key string) *hold {
	// Search by index: other goroutines write to the holds, so copying one would be a race.
	i, ok := sort.Find(len(l.holds), func(i int) int { return strings.Compare(key, l.holds[i].key()) })
	if !ok {
		return nil
	}
	return &l.holds[i]
}

type lockKey struct{}

// lockValues is a lock as a context that never ends. It carries the lock, and the
// values of the context that it was acquired with.
type lockValues Lock

func (*lockValues) Deadline() (time.Time, bool) { return time.Time{}, false }
func (*lockValues) Done() <-chan struct{}       { return nil }
func (*lockValues) Err() error                  { return nil }
func (v *lockValues) Value(key any) any         { return (*Lock)(v).value(v.values, key) }

// lockContext is a context that carries a lock.
type lockContext struct {
	context.Context
	lock *Lock
}

func (c *lockContext) Value(key any) any { return c.lock.value(c.Context, key) }

func (l *Lock) value(parent context.Context, key any) any {
	switch key.(type) {
	case lockKey:
		return l
	case guard.ContextKey:
		return guard.Source(l.guard)
	}
	return parent.Value(key)
}

// FromContext returns the innermost lock that ctx comes from, or nil.
func FromContext(ctx context.Context) *Lock {
	lock, _ := ctx.Value(lockKey{}).(*Lock)
	return lock
}

// Context returns the context for the work that the lock guards. It has the
// values of the context that the lock was acquired with, but not its deadline
// or cancellation, and calls that use it can re-enter the lock.
//
// It ends at Unlock or Detach. It also ends before the lease can lapse in the
// store, and then [context.Cause] matches [ErrLost]; or when the client is
// closed, and then the cause is [ErrClosed].
//
// If the lock was acquired under another lock's context, this context also ends
// when that lock is lost or its client is closed, with the same cause. The key
// is then still held until Unlock. The other lock's Unlock ends nothing here.
func (l *Lock) Context() context.Context {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx == nil {
		l.ctx = l.derive((*lockValues)(l))
	}
	return l.ctx
}

// attach returns a context that carries the lock and ends with it or with ctx.
func (l *Lock) attach(ctx context.Context) context.Context {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.derive(&lockContext{ctx, l})
}

// derive returns a child of parent that also ends with the lock. The caller holds l.mu.
func (l *Lock) derive(parent context.Context) context.Context {
	ctx, cancel := context.WithCancelCause(parent)
	switch others := l.cancel; {
	case l.cause != nil:
		cancel(l.cause)
	case others == nil:
		l.cancel = cancel
	default:
		l.cancel = func(cause error) { others(cause); cancel(cause) }
	}
	return ctx
}

// fail ends the lock's contexts because one of its own keys was lost, or because
// its client is closing.
func (l *Lock) fail(cause error) {
	l.mu.Lock()
	l.failed = true
	l.mu.Unlock()
	l.interrupt(cause)
}

// interrupt ends the lock's contexts, and those of the locks that it encloses.
func (l *Lock) interrupt(cause error) {
	l.mu.Lock()
	l.endLocked(cause)
	enclosed := l.inner
	l.inner = nil
	l.mu.Unlock()
	l.leaveOuter()
	for inner := range enclosed {
		inner.interrupt(cause)
	}
}

// retire marks the lock as given up by its holder, and ends its contexts. The
// locks that it encloses go on.
func (l *Lock) retire() {
	l.mu.Lock()
	l.unlocked, l.inner = true, nil
	l.endLocked(context.Canceled)
	l.mu.Unlock()
	l.leaveOuter()
}

// endLocked ends the lock's contexts. The first cause stands.
func (l *Lock) endLocked(cause error) {
	if l.cause != nil {
		return
	}
	l.cause = cause
	if l.cancel != nil {
		l.cancel(cause)
	}
}

// interruption returns why the lock's contexts ended, unless its holder ended them.
func (l *Lock) interruption() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if errors.Is(l.cause, context.Canceled) {
		return nil
	}
	return l.cause
}

// loss returns the cause if any of the lock's own keys was lost.
func (l *Lock) loss() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failed && errors.Is(l.cause, ErrLost) {
		return l.cause
	}
	return nil
}

func (l *Lock) retired() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.unlocked
}

// innermost returns the hold on key of l, or of the nearest lock that encloses it.
func (l *Lock) innermost(key string) (*hold, error) {
	for ; l != nil; l = l.outer {
		if h := l.hold(key); h != nil {
			return h, nil
		}
	}
	return nil, invalid(fmt.Sprintf("the context does not hold %.100q; pass the one that Do or Lock.Context gives", key))
}

// Keys returns the lock's keys in sorted order. After [Client.LockAny] that is
// the one that it got.
func (l *Lock) Keys() []string {
	keys := make([]string, len(l.holds))
	for i := range keys {
		keys[i] = l.holds[i].key()
	}
	return keys
}

// Extend makes the lease last at least ttl from now. It never shortens the
// lease, and does not move the end of a maximum hold. It returns [ErrLost] if
// the lock is no longer held. After any other error the lease is as it was.
func (l *Lock) Extend(ctx context.Context, ttl time.Duration) error {
	if err := validateTTL("TTL", ttl); err != nil {
		return err
	}
	if l.retired() {
		return errUnlocked(l.holds[0].key())
	}
	return l.operate(func() error {
		return rpc.Each(l.holds, func(h *hold) error {
			if err := h.pin(); err != nil {
				return err
			}
			err := h.grant.Lease.Extend(ctx, ttl, ttl)
			if !errors.Is(err, ErrLost) && (err == nil || ctx.Err() == nil) {
				h.grant.report.emit(EventRenew, err)
			}
			return err
		})
	})
}

// Downgrade turns an exclusive lock into a [Shared] one. Readers are admitted at
// once, and no writer can come between. The lock keeps its fence and its context.
// Downgrading a shared lock changes nothing.
//
// After an error from the store the outcome may be unknown, so the hold counts
// as shared: stop writing. Downgrade can be called again.
//
// It returns [ErrInvalid] for permits, for a lock on several keys, for one that
// is nested or has holds nested in it, and for that of [Client.Once].
func (l *Lock) Downgrade(ctx context.Context) error {
	if l.client().features.Downgrade == nil {
		return unsupported("Downgrade")
	}
	h := &l.holds[0]
	return l.operate(func() error {
		if err := h.ifLive(func() error {
			switch err := h.soleLocked("downgraded"); {
			case err != nil:
				return err
			case h.permits > 0:
				return invalid("a lock with permits cannot be downgraded")
			case ctx.Err() != nil:
				return rpc.WaitEnded(ctx, nil)
			}
			h.shared = true
			h.grant.Turn.Stop()
			return nil
		}); err != nil {
			return err
		}
		return h.grant.Lease.Downgrade(ctx)
	})
}

// soleLocked returns ErrInvalid if the hold cannot be downgraded or detached, as change
// says. It must be the only hold of its lock and of its grant, and not that of Once.
func (h *hold) soleLocked(change string) error {
	switch {
	case len(h.lock.holds) > 1:
		return invalid("a lock on several keys cannot be " + change)
	case h.parent != nil || h.nested():
		return invalid("a lock with nested holds cannot be " + change)
	case h.grant.once:
		return invalid("the lock of Once cannot be " + change)
	}
	return nil
}

// operate runs a holder's request, which Shutdown allows and Close waits for.
func (l *Lock) operate(request func() error) error {
	life := l.client().life
	if !life.Enter(life.Open) {
		return ErrClosed
	}
	defer life.Tasks.Done()
	return request()
}

// Unlock ends the lock's context and gives up its hold. The last hold on a key
// releases it. Unlock takes no context, so that a cancelled request cannot
// strand a lock, and returns within the operation timeout.
//
// It returns [ErrLost] if the lease did not last until now. After
// [ErrUnavailable] the release goes on in the background. Either way nothing
// renews the lease again. Later calls return the first one's result.
func (l *Lock) Unlock() error {
	l.unlock.Do(func() {
		l.retire()
		l.result = rpc.Each(l.holds, (*hold).unlock)
	})
	return l.result
}

// finish unlocks after work that ended with err. It adds to err what the work
// may not have known: that the lease was lost, or why its context ended.
func (l *Lock) finish(err error) error {
	unlocked := l.Unlock()
	if errors.Is(unlocked, ErrLost) && !errors.Is(err, unlocked) {
		err = errors.Join(err, unlocked)
	}
	if errors.Is(err, context.Canceled) {
		if cause := l.interruption(); cause != nil && !errors.Is(err, cause) {
			err = errors.Join(err, cause)
		}
	}
	return err
}
