// Package locker provides distributed locks that are fair, fenced, reentrant
// and renewed for as long as they are held.
//
// A [Client] takes locks in a store: PostgreSQL, MySQL, MariaDB or SQLite, or
// Redis or Valkey through one of the adapters redisv9, rueidis, valkeygo and redigo.
//
//	locks := locker.New(redisv9.New(rdb))
//	defer locks.Close()
//
//	err := locks.Do(ctx, "lock:stock:42", func(ctx context.Context) error {
//		fence, err := locker.Fence(ctx, "lock:stock:42")
//		if err != nil {
//			return err
//		}
//		return deduct(ctx, fence) // which fails if it has seen a larger one
//	})
//
// # Leases
//
// A lock is a lease: if its holder dies, the key is free again after the TTL.
// While the holder lives the lease is renewed, and if renewal fails the lock's
// context ends before anyone else can be granted the key. Do the guarded work
// under that context.
//
// A store that may have forgotten a lease, as after a restart or a failover,
// grants no new lock until that lease's holder has stopped; see [DelayError].
//
// No lease can stop a process that was paused past its end from acting when it
// wakes. Where that would do harm, have the guarded resource refuse a write
// whose [Fence] is lower than one that it has seen.
//
// # Middleware
//
// A call passes through the middleware given to [WithMiddleware], then
// [Reentrant], then [Retry], and then reaches the store. Each is a [Locker].
//
// # Errors
//
// Test errors with [errors.Is]. [ErrBusy] and [ErrUnavailable] are worth
// another try; [ErrLost], [ErrInvalid], [ErrMismatch], [ErrRefused] and
// [ErrClosed] are not. Nor is [errors.ErrUnsupported], for a feature that the
// store lacks.
package locker

import (
	"context"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/wait"
)

// Locker acquires locks. It is the seam for middleware, which decorates a
// [Client]. To substitute for the store, as in a test, give the client another
// [backend.Backend].
type Locker interface {
	// Acquire returns a held lock, which the caller must unlock, or an error.
	// The context bounds the wait and not the hold. Acquire may be called
	// concurrently.
	Acquire(ctx context.Context, req Request) (*Lock, error)
}

// Func makes a function a [Locker].
type Func func(ctx context.Context, req Request) (*Lock, error)

// Acquire calls f.
func (f Func) Acquire(ctx context.Context, req Request) (*Lock, error) { return f(ctx, req) }

// Middleware wraps a [Locker]. It may change the fields of a [Request], but must pass on
// the value that it was given and not a new one. It must return the errors that it does
// not handle. Not every error is a failure: [Client.Once] learns from one that its work
// is already done. To judge the store's health, count only [ErrUnavailable].
//
// To take a further key of its own, middleware passes on a copy of the Request with that
// key. In a [Client.Resume], if the first key that the middleware asks for is not the
// ticket's, the middleware is called twice. The locks that it gets in the first call hold
// nothing, and are already unlocked.
//
// If middleware rewrites a key, [Lock.FenceOf] knows the lock by the new key. Resume
// ignores the rewriting. Calls that take no lock, such as [Client.Inspect],
// [Client.Break], [Client.Result] and [Client.Forget], pass through no middleware. So to
// add a prefix to every key, prefer the store's own option.
type Middleware func(next Locker) Locker

// Request describes the lock that a call wants. The comment beside a field names the
// [LockOption] that sets it.
type Request struct {
	// Keys are locked all or none, unless Any is set. The slice may belong to
	// the caller: replace it rather than change its elements.
	Keys []string
	// Any asks for exactly one of the keys, as [Client.LockAny] does.
	Any bool

	TTL       time.Duration // WithTTL
	Wait      time.Duration // WithWait; zero is no limit
	NoWait    bool          // WithWait(0), and TryLock
	NoRenewal bool          // WithoutRenewal
	MinHold   time.Duration // WithMinHold
	MaxHold   time.Duration // WithMaxHold; zero is no limit
	Metadata  string        // WithMetadata
	Shared    bool          // Shared
	Permits   int           // WithPermits
	Weight    int           // WithWeight; zero is one
	Resizable bool          // Resizable

	modeSet     bool        // an option of this call chose the mode
	once        bool        // the call is Once or OnceValue
	wantValue   bool        // the call is OnceValue
	fingerprint string      // the hash of WithFingerprint's, or empty
	invalid     error       // a mistake that the fields above cannot show
	resume      *resumption // the call is Resume
	client      *Client     // nil in middleware that wraps a Client from outside
	place       *Place      // what is kept from one attempt to the next

	// These are set only for a client with hooks.
	id    uint64
	start time.Time
}

func (r *Request) mode() backend.Mode {
	return backend.Mode{Shared: r.Shared, Permits: r.Permits}
}

// terms translates the request for the engine. patient says that further attempts may
// follow.
func (r *Request) terms(patient bool) wait.Terms {
	t := wait.Terms{
		TTL: r.TTL, MinHold: r.MinHold, Mode: r.mode(), Metadata: r.Metadata, Anonymous: r.Metadata == "",
		NoRenewal: r.NoRenewal, Once: r.once, WantValue: r.wantValue, Any: r.Any, Patient: patient,
	}
	if r.Permits > 0 && r.Weight > 1 {
		t.Weight = r.Weight
	}
	t.Resizable = r.Permits > 0 && r.Resizable
	if r.resume != nil {
		t.Ticket, t.MinHold = r.resume.Token, max(r.MinHold, r.resume.MinHold)
		t.Anonymous = t.Anonymous && r.resume.Anonymous
	}
	return t
}

// bound limits ctx to the time that the request may wait.
func (r *Request) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	if r.Wait <= 0 || r.NoWait {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, r.Wait)
}
