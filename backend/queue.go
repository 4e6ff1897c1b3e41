package backend

import "time"

// Place asks for a place in a key's queue.
//
// A backend with a queue grants keys in order of arrival: while anyone waits,
// no other token is granted the key, even a shared one. When the first waiter
// can hold the key, the backend grants it a claim, which is a short lease, and
// sends a [Wake]. A waiter that repeats its request finds the claim, which
// then becomes a lease of the TTL that it asked for.
//
// A place that is not kept up (see [AcquireResult.Recheck]) lapses, and its
// claim with it, soon enough that any number of dead waiters delay the living
// by at most 5 seconds.
type Place struct {
	// Address is where wake-ups go: up to 64 ASCII letters and digits.
	Address string
	// Attempt numbers the token's requests, from 1.
	Attempt int64
}

// Wake tells a waiter to look at its key again. It is a hint, and may be late,
// repeated or lost.
type Wake struct {
	// Token is the waiter's. If it is empty, the wake-up is for every waiter
	// at the address.
	Token string

	// Claim, if positive, spares the waiter another request: the token holds
	// the key, with this Fence, until at least Claim after the store ran the
	// request numbered Attempt. A backend sets it only if Claim is no longer
	// than the TTL that the waiter asked for.
	Claim   time.Duration
	Attempt int64
	Fence   int64
}
