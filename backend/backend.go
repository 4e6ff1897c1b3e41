// Package backend is the contract between the locker package and the stores
// that keep its locks. Programs that only take locks need not import it.
//
// A [Backend] does three things atomically: it grants a key to a token for a
// time, extends that time, and takes the key back. The locker package adds
// validation, tokens, renewal, loss detection, retry, reentrancy and clean-up.
// Everything beyond an exclusive lease is optional and declared in [Features].
//
// The interface will never gain a method. Requests, results and Features may
// gain fields, whose zero values keep today's meaning.
//
// Package conformance checks an implementation against this contract.
package backend

import (
	"context"
	"time"
)

// ReservedPrefix starts the names that a backend may use for its own records.
// No lock key starts with it.
const ReservedPrefix = "__locker:"

// MaxWeight is the most permits that one holder may take.
const MaxWeight = 4096

// Backend is a store of leases.
//
// Its methods are called concurrently and must return promptly when their
// context ends. Any request may be sent twice, late, or out of order, and must
// then end as if it ran once. Requests are valid, and use only declared
// features. Errors are described at [ErrLost].
type Backend interface {
	// Features declares what the backend can do. The answer must not change.
	Features() Features

	// Acquire grants the key to the token if no other token's lease stands in
	// the way. If the token holds the key already, Acquire grants it again
	// with the same fence and extends the lease as Extend does.
	// A key that is taken is a result, not an error.
	Acquire(ctx context.Context, req AcquireRequest) (AcquireResult, error)

	// Extend makes the token's lease last at least TTL from now. It never
	// shortens a lease. If the token does not hold the key, as when its lease
	// has lapsed, Extend changes nothing and returns ErrLost.
	Extend(ctx context.Context, req ExtendRequest) error

	// Release ends the token's lease, and gives up its place in the queue.
	// If the token does not hold the key, Release leaves the holders alone and
	// returns ErrLost.
	Release(ctx context.Context, req ReleaseRequest) error
}

// Mode says who may hold a key together. The zero Mode is exclusive. Tokens
// hold together only if their modes are equal, but see
// [AcquireRequest.Resizable]. At most one field is set.
type Mode struct {
	// Shared admits any number of holders. It needs [Features.Shared].
	Shared bool
	// Permits admits that many holders. It needs [Features.Permits]. Asking
	// for a number other than the current holders' is [ErrInvalid].
	Permits int
}

// AcquireRequest asks for a lease.
type AcquireRequest struct {
	// Key names the lock: any bytes, up to 16 KiB.
	Key string
	// Token identifies the holder: up to 64 ASCII letters and digits, used for
	// this key alone. It is a secret; keep it out of errors and logs.
	Token string
	// TTL is how long the lease lasts, at least, from when the store runs the
	// request.
	TTL  time.Duration
	Mode Mode
	// Weight is how many of the permits to take, at most Mode.Permits and
	// [MaxWeight]. Zero means one. More needs [Features.Weights].
	Weight int
	// Resizable lets the token hold beside holders with another Mode.Permits.
	// It is granted only if all weights together stay within its own limit and
	// that of every holder. It needs [Features.Resizable].
	Resizable bool
	// Metadata describes the holder. It is the caller's text, or names the caller's process
	// if there is none. It needs [Features.Metadata].
	Metadata string
	// MinFence is a floor for this grant's fence, and so for all later ones.
	// It also raises the fence of a grant that the token already has.
	// It needs [Features.MinFence].
	MinFence int64
	// Once asks for [Done] in place of a grant if the key is remembered; see
	// [ReleaseRequest.Remember]. It needs [Features.Once].
	Once bool
	// WantValue asks for [AcquireResult.Value] with Done. It needs
	// [Features.Values].
	WantValue bool
	// Place, unless it is zero, puts a refused token in the key's queue or
	// keeps it there. It needs [Features.Listen].
	Place Place
	// Repair says that the token holds the key on a majority of a quorum, and
	// that this node has lost it. A lock delay does not hold such a request back.
	Repair bool
}

// Outcome is the store's answer to an [AcquireRequest].
type Outcome int

// The outcomes of Acquire.
const (
	// Busy means that others hold the key or are ahead in its queue, or that a
	// lock delay is in force.
	Busy Outcome = iota
	// Granted means that the token holds the key.
	Granted
	// Done means that the key is remembered. The token has neither a lease
	// nor a place.
	Done
)

// AcquireResult is what came of an [AcquireRequest].
type AcquireResult struct {
	Outcome Outcome
	// Fence is the grant's fence, or 0 without [Features.Fences].
	Fence int64
	// Value is the record's, if the outcome is Done and the request wanted it.
	Value string
	// Fingerprint is the record's, if the outcome is Done. The caller compares it.
	Fingerprint string
	// Holder is what is known of a holder, if the outcome is Busy.
	Holder Holder
	// Delay is set if the outcome is Busy, and the key's holders leave room for
	// the token but a lock delay is in force. The token queues as for a taken key.
	Delay *DelayError
	// Recheck is positive if the token has a place in the queue. The caller
	// keeps the place, and learns of grants whose wake-up went missing, by
	// repeating the request after this long. If the request has a [Place.Beat],
	// heartbeats do both. Recheck is then 0, unless the key may soon become the
	// token's with no wake-up, as when the holder's lease is about to lapse.
	Recheck time.Duration
	// Epoch is not 0 if the request has a [Place.Beat] and the token has a place;
	// see [HeartbeatResult.Epoch].
	Epoch int64
	// Partition is set with Epoch, and says which heartbeats keep the place alive; see
	// [HeartbeatRequest]. It is the same for all requests about one key.
	Partition int
	// Abandon means that the store may be left with a grant that does not
	// count, such as a minority of a quorum. The caller releases the token
	// with a tombstone and goes on with a new one, so that a late release
	// cannot undo a later grant. It is the one field that is read even when
	// Acquire returns an error.
	Abandon bool
}

// ExtendRequest asks for a lease to last longer.
type ExtendRequest struct {
	Key   string
	Token string
	TTL   time.Duration
	// Fence, unless it is 0, is the fence that the lease was granted with.
	// A backend may treat a lease with another fence as lost: a late copy of
	// the acquire took the key anew, and others may have held it in between.
	Fence int64
	// Weight, unless it is 0, is the weight that the lease was granted with. It is a hint,
	// for a store in which a heavier lease costs more to renew.
	Weight int
	// Left, unless it is 0, is how soon the holder gives the lease up if this renewal is not
	// confirmed. It is a hint, by which a store that cannot keep up orders its renewals.
	Left time.Duration
}

// ReleaseRequest ends a lease.
type ReleaseRequest struct {
	Key   string
	Token string
	// Tombstone says that a request for this token may still be on its way.
	// With [Features.Tombstones] the store grants the token nothing for some
	// seconds, whether or not it held the key. Other backends ignore it.
	Tombstone bool
	// Linger keeps the key taken for this long, and no longer, under a lease
	// that the token can no longer extend or end. It needs [Features.Linger].
	Linger time.Duration
	// Remember records, atomically with the release, that the key's work is
	// done. For this long, requests with Once get [Done], and those in the
	// queue are woken together. A resend that finds its own record succeeds.
	// It needs [Features.Once].
	Remember time.Duration
	// Value is kept with that record, and replaces any earlier one: any bytes,
	// up to 1 MiB. It needs [Features.Values].
	Value string
	// Fingerprint is kept with that record too, and replaces any earlier one. It is
	// empty, or 64 lower-case hexadecimal digits. It needs [Features.Fingerprints].
	Fingerprint string
}
