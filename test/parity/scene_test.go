package parity

import (
	"time"

	"pgregory.net/rapid"

	"github.com/locker/locker/backend"
)

// A scene is several steps that single draws would seldom put together. It adds all
// but the last, which it returns.

// keepUp has one address send a heartbeat every second for a while, so that the others
// lapse with no silence to excuse them.
func (a *author) keepUp() step {
	address := a.beating()
	for range rapid.IntRange(1, 4).Draw(a.T, "") {
		a.add(a.heartbeatOf(address), backend.HeartbeatInterval)
	}
	return a.heartbeatOf(address)
}

// takeOver ends the leases on the first key, and has a new token ask for it.
func (a *author) takeOver(once bool) backend.AcquireRequest {
	for range 2 { // the first break may only hand the key on
		a.add(a.breakAll(keys[0]), 0)
	}
	a.oldest = len(a.tokens)
	holder := backend.AcquireRequest{Key: keys[0], Token: a.newToken(), Once: once}
	a.add(a.bid(holder), 0)
	return holder
}

// waiter asks for a place on the first key.
func (a *author) waiter(address string, mode backend.Mode, once bool) step {
	return a.bid(backend.AcquireRequest{
		Key: keys[0], Token: a.newToken(), Mode: mode, Once: once, WantValue: once, Place: backend.Place{Address: address},
	})
}

// lineUp queues a mix of waiters behind a holder, which then lets them in or changes
// its lease.
func (a *author) lineUp() step {
	holder := a.takeOver(true)
	for range 3 {
		mode := evenly(a, []backend.Mode{{}, {}, {Shared: true}})
		a.add(a.waiter(evenly(a, addresses), mode, !mode.Shared && a.oneIn(2)), 0)
	}
	return evenly(a, []func() step{
		a.releaseOldest, a.releaseOldest,
		func() step { return a.downgradeOf(holder, 0) },
		func() step { return a.transferOf(holder) },
	})()
}

// silence spaces two waiters' requests, and what follows them, by about the time that
// makes a silence. The key is then freed, and the first waiter may come back.
func (a *author) silence() step {
	const half = backend.AddressLife / 2
	a.takeOver(false)
	first := a.beating()
	a.add(a.waiter(first, backend.Mode{}, false), 0)
	a.add(a.waiter(addresses[2], backend.Mode{}, false), evenly(a, []time.Duration{0, a.around(half)}))
	a.add(a.releaseOldest(), a.around(evenly(a, []time.Duration{half, 2 * half})))
	st := evenly(a, []func() step{a.askAgain, a.heartbeat, func() step { return a.heartbeatOf(first) }})()
	st.pause = a.around(250 * ms)
	return st
}

// comeBack has a waiter that was woken give up and queue again, so that one token gets
// wake-ups for two attempts. Its client reports the first one late.
func (a *author) comeBack() step {
	a.takeOver(false)
	address, token := a.beating(), len(a.tokens)
	a.add(a.waiter(address, backend.Mode{}, false), 0)
	a.add(a.releaseOldest(), 0)
	a.add(a.heartbeatOf(address), 0)
	a.takeOver(false)
	a.add(a.acquire(token), 0)
	a.add(a.releaseOldest(), 0)
	return a.heartbeatOf(address)
}
