package locker

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"time"

	"github.com/locker/locker/backend"
)

// LockOption sets an option for one call, overriding the client's default; see
// [WithDefaults]. A call that re-enters a lock keeps the lease that it finds,
// whatever it says of TTL, renewal, hold times and metadata.
type LockOption func(*Request)

// WithTTL sets the length of the lease, from 10 ms to a year: how long the key
// stays taken after its holder dies. The default is 10 seconds. The lease is
// renewed every third of it.
//
// The store's lock delay covers a TTL up to its own length, which is also 10
// seconds by default. With a longer TTL, a holder that is cut off from the store
// during a restart or a failover may still be at work when the delay ends.
func WithTTL(d time.Duration) LockOption {
	return func(r *Request) { r.TTL = d }
}

// WithWait limits the wait for a lock, as a deadline on the context does.
// WithWait(0) makes one attempt. By default there is no limit; to lift a limit
// that the client has as its default, pass [math.MaxInt64].
func WithWait(d time.Duration) LockOption {
	return func(r *Request) { r.Wait, r.NoWait = d, d == 0 }
}

// WithoutRenewal makes the lease end after its TTL, unless [Lock.Extend]
// extends it. The lock's context ends a little before.
func WithoutRenewal() LockOption {
	return func(r *Request) { r.NoRenewal = true }
}

// WithRenewal overrides a default of [WithoutRenewal].
func WithRenewal() LockOption {
	return func(r *Request) { r.NoRenewal = false }
}

// WithMinHold keeps the key taken until d after the grant, even if the holder
// unlocks or dies before that. Unlock does not wait for it. Use it to stop a
// short job from running again on a machine whose clock is behind.
func WithMinHold(d time.Duration) LockOption {
	return func(r *Request) { r.MinHold = d }
}

// WithMaxHold stops renewal d after the grant, and ends the lock's context
// with [ErrLost], so that a stuck job cannot keep a key for ever. The key is
// free at Unlock, or else when the lease lapses. Zero, the default, is no limit.
func WithMaxHold(d time.Duration) LockOption {
	return func(r *Request) { r.MaxHold = d }
}

// WithMetadata describes the holder, in up to 4 KiB, to those who find the key
// busy or inspect it, and in events. It is not secret. A waiter that has metadata
// confirms a hand-off with one request, so that a dead one is not shown as the holder.
//
// Without it, those who inspect the key see the holder's host, pid and program. Errors
// and events leave that out.
func WithMetadata(s string) LockOption {
	return func(r *Request) { r.Metadata = s }
}

// WithFingerprint says what a call of [Client.Once] or [Client.OnceValue] is about, such
// as a request's body, in up to 1 MiB. If the key's work was done with another
// fingerprint, the call returns [ErrMismatch] and no value, and does not run its
// function. If the record or the call has no fingerprint, they match. The empty string
// means no fingerprint.
//
// The store gets only the fingerprint's SHA-256. Any other call with this option
// is [ErrInvalid].
func WithFingerprint(s string) LockOption {
	var digest string
	switch {
	case len(s) > maxFingerprintBytes:
		err := invalid(fmt.Sprintf("fingerprint of %d bytes; the limit is %d", len(s), maxFingerprintBytes))
		return func(r *Request) { r.invalid = err }
	case s != "":
		sum := sha256.Sum256([]byte(s))
		digest = hex.EncodeToString(sum[:])
	}
	return func(r *Request) { r.fingerprint = digest }
}

// Shared takes the key as a reader: together with other readers, and apart
// from all other holders. A reader does not overtake a writer that is waiting.
func Shared() LockOption { return withMode(backend.Mode{Shared: true}) }

// WithPermits takes one of n permits for the key. All who hold it together
// must give the same n; a caller that gives another gets [ErrInvalid], unless
// it is [Resizable].
func WithPermits(n int) LockOption {
	if n < 1 {
		return func(r *Request) { r.invalid = errPermits(n) }
	}
	return withMode(backend.Mode{Permits: n})
}

// WithWeight takes n of the permits of [WithPermits] instead of one. Lighter callers do
// not overtake a heavy one that is waiting. n is at most 4,096.
func WithWeight(n int) LockOption {
	return func(r *Request) {
		r.Weight = n
		if n < 1 {
			r.invalid = errWeight(n)
		}
	}
}

// Resizable lets a caller of [WithPermits] hold beside those who gave another
// limit, so that a rolling deploy can change it. The least of the holders'
// limits and the caller's applies, so no holder's own limit is ever exceeded.
func Resizable() LockOption {
	return func(r *Request) { r.Resizable = true }
}

// Exclusive overrides a default of [Shared] or [WithPermits].
func Exclusive() LockOption { return withMode(backend.Mode{}) }

func withMode(m backend.Mode) LockOption {
	return func(r *Request) {
		if r.modeSet && r.mode() != m {
			r.invalid = errModes(r.mode(), m)
		}
		r.Shared, r.Permits, r.modeSet = m.Shared, m.Permits, true
	}
}

// optionName names the option that chooses m.
func optionName(m backend.Mode) string {
	switch {
	case m.Shared:
		return "Shared()"
	case m.Permits != 0:
		return fmt.Sprintf("WithPermits(%d)", m.Permits)
	}
	return "Exclusive()"
}

// with applies a call's options to r, which has the defaults.
func (r Request) with(opts []LockOption) Request {
	weight, resizable := r.Weight, r.Resizable
	r.Weight, r.Resizable = 0, false
	for _, opt := range opts {
		if opt == nil {
			r.invalid = errNilOption
		} else {
			opt(&r)
		}
	}
	// A default weight or Resizable is dropped if the call chose a mode without permits.
	if r.Permits > 0 || !r.modeSet {
		r.Weight, r.Resizable = cmp.Or(r.Weight, weight), r.Resizable || resizable
	}
	return r
}

// force gives the request the mode that its kind of call implies. That overrides the
// client's default. If an option of the call chose another mode, the request is invalid.
func (r *Request) force(m backend.Mode, call string) {
	if r.modeSet && r.mode() != m {
		r.invalid = invalid(fmt.Sprintf("%s contradicts %s, which is %s", optionName(r.mode()), call, optionName(m)))
	}
	r.Shared, r.Permits, r.Weight, r.Resizable = m.Shared, m.Permits, 0, false
}
