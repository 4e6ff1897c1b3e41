package locker

import (
	"context"
	"time"

	"github.com/locker/locker/backend"
)

// Locker acquires locks. It is the seam for middleware; [Client] is the Locker
// that programs use.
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

// Middleware wraps a [Locker]. It may change the fields of a [Request], but
// must pass on the value that it was given and not a new one, and must return
// the errors that it does not handle. Not all of those are failures, since
// [Client.Once] learns by one that its work is done; [ErrUnavailable] is the one
// that speaks of the store's health.
//
// Keys that it rewrites are the ones that [Lock.FenceOf] knows, and
// [Client.Inspect] and [Client.Break] pass through no middleware. For a prefix,
// the store's own option serves better.
type Middleware func(next Locker) Locker

// Request describes the lock that a call wants. Each field but Keys is set by
// the [LockOption] that its comment names.
type Request struct {
	// Keys are locked all or none. The slice may belong to the caller:
	// replace it rather than change its elements.
	Keys []string

	TTL       time.Duration // WithTTL
	Wait      time.Duration // WithWait; zero is no limit
	NoWait    bool          // WithWait(0), and TryLock
	NoRenewal bool          // WithoutRenewal
	MinHold   time.Duration // WithMinHold
	MaxHold   time.Duration // WithMaxHold; zero is no limit
	Metadata  string        // WithMetadata
	Shared    bool          // Shared
	Permits   int           // WithPermits

	modeSet bool    // an option of this call chose the mode
	invalid error   // a mistake that the fields above cannot show
	once    bool    // the call is Once
	ticket  *ticket // the call is Resume
	client  *Client // nil in middleware that wraps a Client from outside
	call    *call   // what Retry keeps from one attempt to the next

	// These are set only for a client with hooks.
	id    uint64
	start time.Time
}

func (r *Request) mode() backend.Mode {
	return backend.Mode{Shared: r.Shared, Permits: r.Permits}
}

// bound limits ctx to the time that the request may wait.
func (r *Request) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	if r.Wait <= 0 || r.NoWait {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, r.Wait)
}
