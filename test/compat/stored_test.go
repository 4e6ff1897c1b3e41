package compat

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/internal/process"
	"github.com/locker/locker/test/compat/peer"
)

// These scenarios open b only once a has stored something. On PostgreSQL, that is
// when b migrates.

// anyBytes is part of every key, metadata and value that is stored here.
const anyBytes = ":\x00\xff\n{x}"

// storedLocks returns a request for each kind of lock that a store can keep, by key.
func storedLocks(prefix string) map[string]peer.Request {
	requests := make(map[string]peer.Request)
	for name, r := range map[string]peer.Request{
		"exclusive": {},
		"shared":    {Shared: true},
		"permit":    {Permits: 2},
		"weight":    {Permits: 5, Weight: 3, Resizable: true},
	} {
		r.Keys, r.Metadata = []string{prefix + name + anyBytes}, name+anyBytes
		requests[r.Keys[0]] = r
	}
	return requests
}

// allThatWasStoredIsUnderstood has side a store one of everything, and then checks that side
// b understands it.
func allThatWasStoredIsUnderstood(t *testing.T, a side, openB func() side) {
	const counter, done, valued = "lock:counter", "lock:done" + anyBytes, "lock:valued" + anyBytes
	held, detached, tickets := map[string]peer.Grant{}, map[string]peer.Grant{}, map[string]string{}
	var lingering []string
	for k, r := range storedLocks("lock:held:") {
		held[k] = a.lock(r)
	}
	for k, r := range storedLocks("lock:detached:") {
		r.Weight, r.Resizable = 0, false // Detach refuses these
		detached[k] = a.lock(r)
		tickets[k] = must[string](a, "Detach", detached[k])
	}
	for k, r := range storedLocks("lock:lingering:") {
		r.MinHold = time.Hour
		a.unlock(a.lock(r))
		lingering = append(lingering, k)
	}
	require.True(t, must[bool](a, "Once", peer.Request{Keys: []string{done}}))
	require.True(t, a.onceValue(valued, anyBytes).Ran)
	gate := a.lock(exclusive)
	waiter := a.enqueue(exclusive)
	lastFence := must[int64](a, "RaiseCounter", counter)

	taken := slices.Concat(slices.Collect(maps.Keys(held)), slices.Collect(maps.Keys(detached)), lingering, []string{key})
	before := map[string]locker.Info{}
	for _, k := range slices.Concat(taken, []string{done, valued}) {
		before[k] = must[locker.Info](a, "Inspect", k)
	}

	b := openB()
	assert.Greater(t, b.lock(peer.Request{Keys: []string{counter}}).Fence, lastFence)
	for k, want := range before {
		assertSameInfo(t, want, must[locker.Info](b, "Inspect", k), k)
	}
	assert.ElementsMatch(t, append(taken, counter), must[[]string](b, "List", "lock:"))
	for _, k := range taken {
		b.requireBusy(peer.Request{Keys: []string{k}})
	}
	assert.Equal(t, peer.Answer{}, b.onceValue(done, "again"))
	assert.Equal(t, peer.Answer{Value: anyBytes}, b.onceValue(valued, "again"))

	for k, g := range held {
		must[bool](a, "Extend", g)
		a.unlock(g)
		assert.Greater(t, b.lock(peer.Request{Keys: []string{k}}).Fence, g.Fence, k)
	}
	for k, g := range detached {
		resumed := must[peer.Grant](b, "Resume", peer.Request{Ticket: tickets[k]})
		assert.Equal(t, g.Fence, resumed.Fence, k)
		b.unlock(resumed)
		assert.Greater(t, a.lock(peer.Request{Keys: []string{k}}).Fence, g.Fence, k)
	}
	for _, k := range lingering {
		must[bool](b, "Break", k)
		a.lock(peer.Request{Keys: []string{k}})
	}

	later := b.enqueue(exclusive)
	a.unlock(gate)
	first := waiter()
	a.unlock(first)
	assert.IsIncreasing(t, []int64{gate.Fence, first.Fence, later().Fence})
}

// assertSameInfo allows for the time that has passed between the two, for each version
// counting only its own waiters, and for the release showing a process as it is stored.
func assertSameInfo(t *testing.T, want, got locker.Info, key string) {
	t.Helper()
	require.NotZero(t, want, "%q was not stored", key)
	require.Len(t, got.Holders, len(want.Holders), key)
	align := func(got *time.Duration, want time.Duration) {
		if (*got - want).Abs() < patience {
			*got = want
		}
	}
	got.Waiters = want.Waiters
	align(&got.TTL, want.TTL)
	align(&got.Remembered, want.Remembered)
	for i := range got.Holders {
		align(&got.Holders[i].TTL, want.Holders[i].TTL)
		got.Holders[i].Metadata = process.Shown(got.Holders[i].Metadata)
	}
	assert.Equal(t, want, got, key)
}

// aGuardOutlastsABreak begins its transaction after the migration, which may need
// the tables to itself.
func aGuardOutlastsABreak(t *testing.T, a side, openB func() side) {
	held := a.lock(exclusive)
	b := openB()
	must[bool](a, "Guard", held)
	must[bool](b, "Break", key)
	b.requireBusy(exclusive)

	next := b.enqueue(exclusive)
	must[bool](a, "Commit", true)
	assert.Greater(t, next().Fence, held.Fence)
	requireError(a, peer.ErrLost, "Guard", held)
}
