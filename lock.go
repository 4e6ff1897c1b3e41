package locker

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/locker/locker/backend"
)

// Lock is a hold on one or more keys. Its methods are safe for concurrent use.
type Lock struct {
	leases []*lease // sorted by key
	fence  int64
	mode   backend.Mode    // of this hold; a nested one may be weaker than its lease
	values context.Context // the caller's; only its values are used
	outer  *Lock           // the lock that the caller's context carried
	owner  *reentrant      // who may re-enter the lock

	unlock sync.Once
	result error

	// mu may be taken while a lease's is held, and never the other way round.
	mu       sync.Mutex
	cause    error // why the hold ended
	unlocked bool  // by Unlock or Detach
	ctx      context.Context
	cancels  []context.CancelCauseFunc
}

type lockKey struct{}

func newLock(ctx context.Context, req *Request, leases []*lease) *Lock {
	return &Lock{leases: leases, mode: req.mode(), values: ctx, outer: FromContext(ctx)}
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
func (l *Lock) Context() context.Context {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx == nil {
		l.ctx = l.derive(context.WithoutCancel(l.values))
	}
	return l.ctx
}

// attach returns a context that carries the lock and ends with it or with ctx.
func (l *Lock) attach(ctx context.Context) context.Context {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.derive(ctx)
}

func (l *Lock) derive(parent context.Context) context.Context {
	ctx, cancel := context.WithCancelCause(context.WithValue(parent, lockKey{}, l))
	if l.cause != nil {
		cancel(l.cause)
	} else {
		l.cancels = append(l.cancels, cancel)
	}
	return ctx
}

// end ends the lock's contexts. The first cause stands.
func (l *Lock) end(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cause != nil {
		return
	}
	l.cause = cause
	for _, cancel := range l.cancels {
		cancel(cause)
	}
	l.cancels = nil
}

// retire marks the lock as given up by its holder, and ends its contexts.
func (l *Lock) retire() {
	l.mu.Lock()
	l.unlocked = true
	l.mu.Unlock()
	l.end(context.Canceled)
}

// loss returns the cause if any of the lock's keys was lost.
func (l *Lock) loss() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if errors.Is(l.cause, ErrLost) {
		return l.cause
	}
	return nil
}

func (l *Lock) retired() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.unlocked
}

// Fence returns the fence of the lock's first key: a number below 2^53 that is
// larger for each grant of that key. It is 0 if the backend has no fences.
func (l *Lock) Fence() int64 { return l.fence }

// FenceOf returns the fence of key, if key belongs to this lock or to one that
// encloses it.
func (l *Lock) FenceOf(key string) (int64, bool) {
	for ; l != nil; l = l.outer {
		if held := l.lease(key); held != nil {
			return held.fence, true
		}
	}
	return 0, false
}

func (l *Lock) lease(key string) *lease {
	i, ok := slices.BinarySearchFunc(l.leases, key, func(held *lease, key string) int {
		return strings.Compare(held.key, key)
	})
	if !ok {
		return nil
	}
	return l.leases[i]
}

// Extend makes the lease last at least ttl from now. It never shortens the
// lease, and does not move the end of a maximum hold. It returns [ErrLost] if
// the lock is no longer held. After any other error the lease is as it was.
func (l *Lock) Extend(ctx context.Context, ttl time.Duration) error {
	if err := validateTTL("TTL", ttl); err != nil {
		return err
	}
	if l.retired() {
		return lost(l.leases[0].key, "was unlocked or detached")
	}
	life := &l.leases[0].client.life
	if err := life.enter(); err != nil {
		return err
	}
	defer life.exit()
	return each(l.leases, func(held *lease) error { return held.extend(ctx, ttl, ttl) })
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
		l.result = each(l.leases, func(held *lease) error { return held.unlock(l) })
	})
	return l.result
}
