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
// A feature counts as undeclared without those that it needs, so a wrapper can
// switch off a feature and all that builds on it.
type Features struct {
	// Fences: each grant of a key has a positive fence below 2^53 that is
	// larger than that of any earlier grant, even one that has lapsed.
	Fences bool
	// MinFence: [AcquireRequest.MinFence] is honoured. It needs Fences.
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
	// Values: [ReleaseRequest.Value] and [AcquireRequest.WantValue] are
	// honoured. Also, a waiter that was in the queue when a record was written gets
	// [Done] and the value if it asks within seconds, however soon the record lapses.
	// It needs Once.
	Values bool
	// Fingerprints: [ReleaseRequest.Fingerprint] is kept, and comes with each [Done]
	// from that record. It needs Once.
	Fingerprints bool
	// Weights: [AcquireRequest.Weight] is honoured. It needs Permits.
	Weights bool
	// Resizable: [AcquireRequest.Resizable] is honoured. It needs Permits.
	Resizable bool
	// WatchQueue: Watch also reports a key's first waiter. It needs Watch and Listen.
	WatchQueue bool
	// SplitVotes: requests for one key that overlap can defeat one another, as
	// on a quorum. A client's waiters for a key then poll as one.
	SplitVotes bool

	// Listen, if set, declares a queue; see [Place]. It passes the wake-ups
	// sent to address on to deliver, which does not block, until ctx ends.
	// It is called once for an address, after the first request that got a
	// place, and recovers from failures by itself. When wake-ups may have been
	// missed, as when it starts, it delivers the zero [Wake]. A backend whose
	// waiters poll, by a short [AcquireResult.Recheck], need deliver nothing.
	Listen func(ctx context.Context, address string, deliver func(Wake))

	// QueueHeartbeat, if set, lets a client keep all its places alive together; see
	// [HeartbeatRequest]. It starts a request for each of several partitions, as the
	// functions of [Batch] do. It needs Listen.
	QueueHeartbeat func(ctx context.Context, reqs []HeartbeatRequest, done func(i int, res HeartbeatResult, err error))

	// Transfer, if set, moves a lease from one token to another and returns
	// its fence, which does not change. If the new token has the lease
	// already, Transfer extends it. If neither has, it returns ErrLost.
	Transfer func(ctx context.Context, req TransferRequest) (fence int64, err error)

	// Inspect, if set, describes a key without changing it.
	Inspect func(ctx context.Context, req InspectRequest) (State, error)

	// Break, if set, ends the leases that Inspect saw and no others. Finding
	// none is not an error, and a foreign key that looks like data is
	// ErrInvalid. It needs Inspect.
	Break func(ctx context.Context, req BreakRequest) error

	// BreakFence, if set, ends the lease that has this fence and no other. If
	// there is none, it returns ErrLost. It needs Fences.
	BreakFence func(ctx context.Context, req BreakFenceRequest) error

	// ListenBreaks, if set, calls broken with each key on which a lease was
	// broken, cut to [BreakNoticeBytes], until ctx ends. It recovers from failures
	// by itself, and broken does not block. A notice is a hint, which the
	// holder checks with a renewal. Several clients may listen at once.
	ListenBreaks func(ctx context.Context, broken func(key string))

	// Waiters, if set, describes the first places of a key's queue, in order. It needs
	// Listen.
	Waiters func(ctx context.Context, req WaitersRequest) ([]Waiter, error)

	// Forget, if set, deletes the record of Once that Inspect saw, with its
	// value, and no later one. Finding none is not an error. It needs Once and Inspect.
	Forget func(ctx context.Context, req ForgetRequest) error

	// Result, if set, reads the record of Once, if one stands. It takes neither a lease
	// nor a place, whoever holds the key. A record that it reports must be as safe from
	// loss as one that answers [Done]. It needs Values.
	Result func(ctx context.Context, req ResultRequest) (Result, error)

	// List, if set, returns a page of the keys that have holders. It leaves out
	// foreign keys. A key that is held throughout is on at least one page.
	List func(ctx context.Context, req ListRequest) (ListResult, error)

	// ListRecords, if set, is List for the keys that have a record of Once, whether or
	// not they have holders. It needs Forget.
	ListRecords func(ctx context.Context, req ListRequest) (ListResult, error)

	// Watch, if set, calls changed soon after each grant, release or break on key,
	// and when a [Holder.Claimed] is confirmed, until ctx ends. With WatchQueue, it
	// does so too when a token takes a place in the key's empty queue. It also calls
	// changed whenever it has begun to hear of those, since one may have been missed.
	// It recovers from failures by itself, and changed does not block. A call is a
	// hint, and may be lost or needless: the watcher inspects the key, and a timer
	// backs it. It needs Inspect.
	Watch func(ctx context.Context, key string, changed func())

	// Downgrade, if set, turns the token's exclusive lease into a shared one,
	// with the same fence, metadata and end, and admits the readers that are
	// first in the queue. If the lease is shared already it succeeds, and if
	// the token has none it returns ErrLost. It needs Shared.
	Downgrade func(ctx context.Context, req DowngradeRequest) error

	// Reserve, if set, sets fences aside for an exclusive lease, so that its
	// client can pass it from holder to holder. It returns the last of them:
	// every later grant of the key has a larger fence. That is no less than
	// the lease's own, and is [ReserveLead] ahead of the store's clock where
	// fences follow that clock. If the token has no such lease, Reserve returns
	// ErrLost. It needs Fences.
	Reserve func(ctx context.Context, req ReserveRequest) (last int64, err error)

	// Heartbeat, if set, lets holders find out that a server has restarted or failed
	// over. It asks each server on which the backend has granted leases whether it is
	// still the same, and changes no lease. A client calls it once a second while it
	// holds any. After each server's answer, Heartbeat calls report, which does not
	// block, with the number of changes that the backend has seen so far. When that
	// number rises, the client checks all its leases. Heartbeat returns an error if
	// some server did not answer.
	Heartbeat func(ctx context.Context, report func(changes uint64)) error

	// Batch, if set, spares a client a goroutine for each of many requests.
	Batch *Batch
}

// BreakNoticeBytes is how much of a key [Features.ListenBreaks] reports.
const BreakNoticeBytes = 1 << 10

// ReserveLead is how far [Features.Reserve] may put fences ahead of the store's
// clock. Fences keep rising after a loss of data only if that took longer.
const ReserveLead = 2 * time.Millisecond

// Batch starts many requests at once. Each is independent, and follows the
// rules of the [Backend] method of the same name.
//
// The functions do not block, and keep no goroutine for a request. They call
// done once for each request, with its index, from any goroutine and perhaps
// before they return; done does not block. When ctx ends, the requests that have
// not been sent fail with [ErrNotApplied]. Those that were sent still report
// what came of them, so that a slow store's answers are not wasted. The
// functions may keep reqs until then.
type Batch struct {
	// Of is the backend whose methods these functions stand for, as a pointer.
	// A client uses them only if it was given that very backend, so that they
	// never bypass the methods of a wrapper that embeds it.
	Of Backend

	Acquire func(ctx context.Context, reqs []AcquireRequest, done func(i int, res AcquireResult, err error))
	Extend  func(ctx context.Context, reqs []ExtendRequest, done func(i int, err error))
	// Release may be nil. With it, releases that wait for a node that hangs do not hold
	// up the clean-up on other nodes.
	Release func(ctx context.Context, reqs []ReleaseRequest, done func(i int, err error))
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

// BreakFenceRequest ends one holder's lease.
type BreakFenceRequest struct {
	Key   string
	Fence int64
}

// WaitersRequest asks for the head of a key's queue.
type WaitersRequest struct {
	Key string
	// Limit is the most places to describe: from 1 to 1,000.
	Limit int
}

// ForgetRequest deletes a record of Once.
type ForgetRequest struct {
	Key string
	// Record is the [State.Record] that Inspect returned.
	Record string
}

// ResultRequest asks for a key's record of Once.
type ResultRequest struct {
	Key string
}

// Result is what a key's record of Once says. It is zero if no record stands.
type Result struct {
	Done  bool
	Value string
}

// ListRequest asks for a page of keys.
type ListRequest struct {
	// Prefix is how the keys start, byte for byte. It may be empty.
	Prefix string
	// Cursor is empty, or the [ListResult.Cursor] of the page before.
	Cursor string
}

// ListResult is a page of keys, in no order. Any page may be empty.
type ListResult struct {
	States []State
	// Cursor leads to the next page. It is empty on the last.
	Cursor string
}

// DowngradeRequest makes an exclusive lease a shared one.
type DowngradeRequest struct {
	Key   string
	Token string
	// Fence is as in [ExtendRequest].
	Fence int64
}

// ReserveRequest sets fences aside for a lease.
type ReserveRequest struct {
	Key   string
	Token string
	// Fence is as in [ExtendRequest].
	Fence int64
	// Adopt, unless it is 0, is a fence that was set aside earlier. It becomes
	// the lease's own, so that a ticket carries it. A lease that has adopted it
	// already passes the check of Fence.
	Adopt int64
}
