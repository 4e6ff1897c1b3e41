package backend

import (
	"context"
	"time"
)

// Features declares what a backend can do beyond an exclusive lease. The
// locker package refuses the rest with [errors.ErrUnsupported].
//
// Optional operations are fields rather than interfaces, so that a wrapper
// that embeds a [Backend] keeps them. They follow the rules of its methods.
type Features struct {
	// Fences: each grant of a key has a positive fence below 2^53 that is
	// larger than that of any earlier grant, even one that has lapsed.
	Fences bool
	// MinFence: [AcquireRequest.MinFence] is honoured.
	MinFence bool
	// Metadata: [AcquireRequest.Metadata] is kept, and shown in [Holder].
	Metadata bool
	// Tombstones: [ReleaseRequest.Tombstone] is honoured.
	Tombstones bool
	// Linger: [ReleaseRequest.Linger] is honoured.
	Linger bool
	// Shared: [Mode.Shared] is honoured, with a lease for each holder.
	Shared bool
	// Permits: [Mode.Permits] is honoured, with a lease for each holder.
	Permits bool
	// Once: [AcquireRequest.Once] and [ReleaseRequest.Remember] are honoured.
	Once bool

	// Listen, if set, declares a queue; see [Place]. It passes the wake-ups
	// sent to address on to deliver, which does not block, until ctx ends.
	// It is called once for an address, after the first request that got a
	// place, and recovers from failures by itself. When wake-ups may have been
	// missed, as when it starts, it delivers the zero [Wake]. A backend whose
	// waiters poll, by a short [AcquireResult.Recheck], need deliver nothing.
	Listen func(ctx context.Context, address string, deliver func(Wake))

	// Transfer, if set, moves a lease from one token to another and returns
	// its fence, which does not change. If the new token has the lease
	// already, Transfer extends it. If neither has, it returns ErrLost.
	Transfer func(ctx context.Context, req TransferRequest) (fence int64, err error)

	// Inspect, if set, describes a key without changing it.
	Inspect func(ctx context.Context, req InspectRequest) (State, error)

	// Break, if set, ends the leases that Inspect saw and no others. Finding
	// none is not an error. It needs Inspect.
	Break func(ctx context.Context, req BreakRequest) error
}

// TransferRequest moves a lease to a new token.
type TransferRequest struct {
	Key      string
	From, To string
	// TTL replaces what is left of the lease, even if that was longer.
	TTL time.Duration
	// Metadata, unless it is empty, replaces the holder's.
	Metadata string
}

// InspectRequest asks for the [State] of a key.
type InspectRequest struct {
	Key string
}

// BreakRequest ends other holders' leases.
type BreakRequest struct {
	Key string
	// Version is the [State.Version] that Inspect returned.
	Version string
}
