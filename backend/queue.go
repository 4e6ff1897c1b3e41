package backend

import "time"

const (
	// HeartbeatInterval is the longest time between a waiting client's heartbeats.
	HeartbeatInterval = time.Second
	// AddressLife is how long an address lives after the store has heard from it.
	AddressLife = 3 * HeartbeatInterval
	// AddressMemory is the longest that a store keeps the places of an address that has
	// lapsed.
	AddressMemory = 2 * time.Minute
)

// Place asks for a place in a key's queue.
//
// A backend with a queue grants keys in order of arrival: while anyone waits,
// no other token is granted the key, even a shared one. When the first waiter
// can hold the key, the backend grants it a claim, which is a short lease, and
// sends a [Wake]. A waiter that repeats its request finds the claim, which
// then becomes a lease of the TTL that it asked for.
//
// A client keeps a place alive by repeating its request (see
// [AcquireResult.Recheck]), or all its places together by a [HeartbeatRequest].
// Otherwise the place lapses, and its claim with it, soon enough that any number
// of dead waiters delay the living by at most 5 seconds, while the store runs.
type Place struct {
	// Address names the waiter's client, and is where wake-ups go: up to 64 ASCII
	// letters and digits.
	Address string
	// Attempt numbers the token's requests, from 1.
	Attempt int64
	// Beat, if positive, says that the client sends heartbeats. A request that gets
	// a place counts as one, with this [HeartbeatRequest.Beat]. It needs
	// [Features.QueueHeartbeat].
	Beat int64
	// AskFirst says that the waiter will repeat its request before it uses a claim.
	// A backend may then show the claim as [Holder.Claimed].
	AskFirst bool
	// Purpose says why the request is sent.
	Purpose Purpose
	// KnownHolder is the fence of the [AcquireResult.Holder] that the waiter was
	// last told of. The store may leave that holder's metadata out.
	KnownHolder int64
}

// Purpose lets a store that is short of time rank a waiter's requests. It never
// changes what a request does.
type Purpose int

// The purposes of a request for a place.
const (
	// Arrive is for a token that is not known to have a place.
	Arrive Purpose = iota
	// KeepAlive keeps up a place, where the client sends no heartbeats.
	KeepAlive
	// Collect is for a token whose turn has come, or is near. Only renewals,
	// releases and heartbeats are more urgent.
	Collect
)

// Wake tells a waiter to look at its key again. It may be late or repeated, and
// [Features.Listen] may lose it.
type Wake struct {
	// Token is the waiter's. If it is empty, the wake-up is for every waiter
	// at the address.
	Token string
	// Attempt, if positive, is the [Place.Attempt] of one of the place's requests.
	// With [Features.QueueHeartbeat] it is the highest that the store had seen.
	Attempt int64
	// Beat, if positive, is the highest [HeartbeatRequest.Beat] that the store had
	// seen for the address.
	Beat int64
	// Key is the waiter's. Only a [HeartbeatResult] need give it.
	Key string

	// Claim, if positive, spares the waiter another request: the token holds the
	// key, with this Fence, until at least Claim after the store ran the request
	// numbered Attempt, and the heartbeat numbered Beat. A backend sets it only if
	// Claim is no longer than the TTL that the waiter asked for.
	Claim time.Duration
	Fence int64
}

// HeartbeatRequest keeps alive all the places that an address has in one partition
// of a store. A client sends one every [HeartbeatInterval] while it has any, and
// need not repeat the places' own requests.
//
// The store then follows these rules:
//
//   - An address lapses [AddressLife] after its last heartbeat. A claim ends when
//     its address would have lapsed, whatever heartbeats follow.
//   - A heartbeat from an address that the store does not know succeeds.
//   - A place whose address has lapsed is dropped if it is first in the queue while
//     the key has room for anyone. Until then a heartbeat revives it.
//   - If the partition hears from no address for half of AddressLife, the store may
//     have been paused. The addresses that were keeping up before then do not lapse
//     until AddressLife after it next hears from one. Only a request with no
//     [Place] drops them before that next heartbeat. Leases and claims lapse as usual.
//   - Heartbeats make the store look at every key that has waiters: within a
//     HeartbeatInterval of when a lease or a claim lapses, and every few seconds
//     in case the key was freed behind its back.
//   - If such a look, a release or a transfer finds a lease about to lapse, the first
//     waiter is woken. The answer to its next request has an [AcquireResult.Recheck]
//     for the moment of the lapse.
//   - A waiter with [AcquireRequest.Once] is never told of a [Wake.Claim]. A record wakes
//     it wherever it stands in the queue.
type HeartbeatRequest struct {
	Address string
	// Partition is the [AcquireResult.Partition] of the places.
	Partition int
	// Beat numbers the client's heartbeats. It is positive and below 2^53, and is no
	// less than that of any earlier one.
	Beat int64
	// Received are wake-ups that earlier results brought. The store forgets them, but
	// not those of a later attempt.
	Received []Wake
}

// HeartbeatResult is what came of a [HeartbeatRequest].
type HeartbeatResult struct {
	// Epoch is not 0. It changes whenever the store may have lost or dropped a place
	// of the address without a wake-up, and seldom otherwise. The client repeats the
	// request of each place that has another [AcquireResult.Epoch].
	Epoch int64
	// Wakes are the address's wake-ups that it has not reported as received, whether
	// or not [Features.Listen] delivered them. Each has its Attempt, Beat and Key. Of two
	// for one attempt, either will do.
	Wakes []Wake
	// More asks for another heartbeat at once, since there was too much for one.
	More bool
	// Poll says that Listen is not delivering wake-ups just now. The client then
	// sends its heartbeats more often.
	Poll bool
}
