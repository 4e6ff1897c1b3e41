// Package byname locks and unlocks by name, for frameworks whose interfaces have
// no handle for a held lock. A [Locker] is certmagic's Locker and TryLocker as it
// stands, and needs a few lines of glue to be goose's.
//
// An Unlock that has only a name cannot say whose lock it means. So a Locker gives
// each name to one caller at a time, until that caller unlocks it, even if the
// lease is lost meanwhile. A late Unlock therefore never frees another's lock.
//
// A framework that locks by name is not told of a loss. It goes on working while
// another process may have the lock, and learns of that only from Unlock. Code of
// your own can watch [Locker.Context].
package byname

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/locker/locker"
)

// Locker holds exclusive locks under names. It is safe for concurrent use, and
// keeps nothing for a name that is not in use.
type Locker struct {
	locks   *locker.Client
	prefix  string
	opts    []locker.LockOption
	asked   locker.Request // what the caller's options ask for
	invalid error          // what is wrong with the arguments of New

	mu   sync.Mutex
	held map[string]*hold // by name
}

// hold is one caller's use of a name, from Lock to Unlock.
type hold struct {
	lock     *locker.Lock
	unlocked chan struct{} // closed when the hold leaves Locker.held
}

// holdKey finds a hold in the context of its lock.
type holdKey struct {
	names *Locker
	name  string
}

// New returns a Locker whose key for a name is prefix+name. The framework chooses
// the names, so give a prefix that none of your data has, such as "lock:certs:".
// New sends nothing. If an argument is wrong, calls return [locker.ErrInvalid].
//
// The locks are exclusive, renewed, and waited for and held without limit,
// whatever the client's defaults. The options may set their TTL and metadata, or
// set limits with [locker.WithWait] and [locker.WithMaxHold]. [locker.Shared],
// [locker.WithPermits] and [locker.WithoutRenewal] are invalid.
func New(locks *locker.Client, prefix string, opts ...locker.LockOption) *Locker {
	l := &Locker{locks: locks, prefix: prefix, held: make(map[string]*hold)}
	l.opts = slices.Concat([]locker.LockOption{
		locker.Exclusive(), locker.WithRenewal(), locker.WithWait(math.MaxInt64), locker.WithMaxHold(0),
	}, opts)
	for _, opt := range l.opts {
		if opt != nil { // the client reports a nil option
			opt(&l.asked)
		}
	}
	switch {
	case locks == nil:
		l.invalid = invalid("the client is nil")
	case l.asked.Shared || l.asked.Permits != 0:
		l.invalid = invalid("Shared and WithPermits would give a name several holders, which Unlock cannot tell apart")
	case l.asked.NoRenewal:
		l.invalid = invalid("WithoutRenewal would end a lock without its holder's knowledge; to limit a hold, use WithMaxHold")
	}
	return l
}

// Lock waits for name as [locker.Client.Lock] does for a key, and has the same
// errors. The context bounds the wait alone. After Lock has returned nil, the
// caller must call [Locker.Unlock] exactly once.
//
// If an earlier caller of this Locker has lost the name's lease and has yet to
// unlock, Lock takes the key and then waits for that Unlock. The client counts it
// as a holder meanwhile, so Close ends this wait and Shutdown does not. If the new
// lease is lost too, Lock returns [locker.ErrLost].
//
// A name cannot be locked twice: with the name's own [Locker.Context], Lock returns
// [locker.ErrInvalid]. A key that ctx holds in any other way is re-entered as usual.
func (l *Locker) Lock(ctx context.Context, name string) error {
	return l.acquire(ctx, name, l.locks.Lock, !l.asked.NoWait)
}

// TryLock is like [Locker.Lock], but makes one attempt, as [locker.Client.TryLock]
// does. It returns false and no error if others hold the name or wait for it.
func (l *Locker) TryLock(ctx context.Context, name string) (bool, error) {
	err := l.acquire(ctx, name, l.locks.TryLock, false)
	if errors.Is(err, locker.ErrBusy) && !errors.Is(err, ctx.Err()) {
		return false, nil
	}
	return err == nil, err
}

// Unlock gives up name. It ignores the context, so that a cancelled request cannot
// strand a lock, and returns within the client's operation timeout.
//
// It returns [locker.ErrLost] if the lease did not last until now, and after
// [locker.ErrUnavailable] the release goes on in the background. Either way the
// name is given up, so do not call Unlock again. If nobody holds name through this
// Locker, Unlock changes nothing and returns [locker.ErrInvalid].
func (l *Locker) Unlock(_ context.Context, name string) error {
	l.mu.Lock()
	h := l.held[name]
	delete(l.held, name)
	l.mu.Unlock()
	if h == nil {
		return errNotHeld(name)
	}
	close(h.unlocked)
	return h.lock.Unlock()
}

// Context returns the [locker.Lock.Context] of the lock under name, for use between
// Lock and Unlock. It ends if the lock is lost, and gives [locker.Fence] the fence
// of the key prefix+name. If nobody holds name through this Locker, the context has
// ended, and its cause is [locker.ErrInvalid].
func (l *Locker) Context(name string) context.Context {
	if h := l.holder(name); h != nil {
		return h.lock.Context()
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	cancel(errNotHeld(name))
	return ctx
}

// lockFunc is the client's Lock or TryLock.
type lockFunc func(context.Context, string, ...locker.LockOption) (*locker.Lock, error)

// acquire takes the key and then the name. In that order all callers wait in the
// store's queue, with the client's fairness and errors, and the name is free when
// the key is granted unless its holder has lost the lease.
func (l *Locker) acquire(ctx context.Context, name string, lockKey lockFunc, patient bool) error {
	if err := l.check(ctx, name); err != nil {
		return err
	}
	start := time.Now()
	h := &hold{unlocked: make(chan struct{})}
	lock, err := lockKey(context.WithValue(ctx, holdKey{l, name}, h), l.prefix+name, l.opts...)
	if err != nil {
		return err
	}
	h.lock = lock
	earlier := l.claim(name, h)
	if earlier == nil {
		return nil
	}

	err = fmt.Errorf("%w, since a caller in this process has lost it and has yet to unlock", &locker.BusyError{Key: l.prefix + name})
	if patient {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, l.asked.Wait-time.Since(start))
		defer cancel()
		err = l.claimAfter(ctx, name, h, earlier, err)
	}
	if err != nil {
		giveBack(ctx, lock)
	}
	return err
}

// check returns why name cannot be locked with ctx, if that is so. The client
// checks the key and the other options.
func (l *Locker) check(ctx context.Context, name string) error {
	switch h := l.holder(name); {
	case l.invalid != nil:
		return l.invalid
	case name == "":
		return invalid("empty name; a name has at least 1 byte")
	case h != nil && ctx.Value(holdKey{l, name}) == h:
		return invalid(fmt.Sprintf("the caller holds the name %.100q, and would wait for itself", name))
	}
	return nil
}

func (l *Locker) holder(name string) *hold {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.held[name]
}

// claim gives name to h and returns nil, or else returns the hold that has it.
func (l *Locker) claim(name string, h *hold) *hold {
	l.mu.Lock()
	defer l.mu.Unlock()
	earlier := l.held[name]
	if earlier == nil {
		l.held[name] = h
	}
	return earlier
}

// claimAfter gives name to h once the earlier hold is unlocked. If ctx ends first,
// the error matches both busy and the context's.
func (l *Locker) claimAfter(ctx context.Context, name string, h, earlier *hold, busy error) error {
	lease := h.lock.Context()
	for ; earlier != nil; earlier = l.claim(name, h) {
		select {
		case <-earlier.unlocked:
		case <-lease.Done():
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", busy, ctx.Err())
		}
		if lease.Err() != nil {
			return context.Cause(lease)
		}
	}
	return nil
}

// giveBack unlocks a lock that no caller got. It waits for the release only until
// ctx ends, so that a slow store does not delay the call's return.
func giveBack(ctx context.Context, lock *locker.Lock) {
	released := make(chan struct{})
	go func() {
		defer close(released)
		_ = lock.Unlock() // the client resends a release that fails
	}()
	select {
	case <-released:
	case <-ctx.Done():
	}
}

func invalid(reason string) error { return fmt.Errorf("%w: %s", locker.ErrInvalid, reason) }

func errNotHeld(name string) error {
	return invalid(fmt.Sprintf("the name %.100q is not held through this Locker", name))
}
