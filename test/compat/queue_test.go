package compat

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/locker/locker"
	"github.com/locker/locker/test/compat/peer"
)

// The versions have separate queues. So each keeps the order of its own waiters, and
// those find out by themselves that the other version has let go of the key.

func waitersFollowTheOtherVersionsHolderInOrder(t *testing.T, a, b side) {
	// A lease that is shorter than a claim is handed over in two steps.
	brief := exclusive
	brief.TTL = 2900 * time.Millisecond
	heavy := permit
	heavy.Weight = 2
	// Each row holds together, once the row before it has unlocked.
	rows := [][]peer.Request{{exclusive}, {shared, shared, shared}, {exclusive}, {brief}, {permit, permit}, {heavy}, {shared}}
	gate := a.lock(exclusive)
	var pending []func() peer.Grant
	for _, row := range rows {
		for _, r := range row {
			pending = append(pending, b.enqueue(r))
		}
	}
	assert.Equal(t, len(pending), b.inspect().Waiters)

	a.unlock(gate)
	fences := []int64{gate.Fence}
	for _, row := range rows {
		var grants []peer.Grant
		for range row {
			g := pending[len(fences)-1]()
			grants, fences = append(grants, g), append(fences, g.Fence)
		}
		a.requireHolders(fences[len(fences)-len(row):]...)
		for _, g := range grants {
			b.unlock(g)
		}
	}
	assert.IsIncreasing(t, fences)
	assert.Equal(t, locker.Info{}, b.inspect())
}

func manyWaitersAreServed(t *testing.T, a, b side) {
	contenders := []*contender{a.contender(exclusive), a.contender(shared)}
	for range 40 {
		contenders = append(contenders, b.contender(exclusive))
	}
	contest(t, contenders...)
}

func contendersOfEveryKindTakeTurns(t *testing.T, a, b side) {
	var contenders []*contender
	for _, mode := range []peer.Request{exclusive, shared, shared, permit, permit} {
		contenders = append(contenders, a.contender(mode), b.contender(mode))
	}
	contest(t, contenders...)
}

func weightsAndLimitsTakeTurns(t *testing.T, a, b side) {
	contenders := []*contender{a.contender(exclusive)}
	for n := 1; n <= 3; n++ {
		contenders = append(contenders,
			a.contender(peer.Request{Keys: []string{key}, Permits: 3, Weight: n, Resizable: true}),
			b.contender(peer.Request{Keys: []string{key}, Permits: n + 1, Resizable: true}))
	}
	contest(t, contenders...)
}

func downgradeAdmitsReadersAndNotWriters(t *testing.T, a, b side) {
	held := a.lock(exclusive)
	reader, writer := b.enqueue(shared), b.enqueue(exclusive)

	must[bool](a, "Downgrade", held)
	beside := reader()
	b.requireHolders(held.Fence, beside.Fence)
	b.unlock(beside)
	b.requireHolders(held.Fence)

	a.unlock(held)
	assert.Greater(t, writer().Fence, beside.Fence)
}

func lockAnyWaitsInEachQueue(t *testing.T, a, b side) {
	other := peer.Request{Keys: []string{"lock:other"}, Wait: patience}
	first, second := a.lock(other), a.lock(exclusive)
	standby := b.enqueue(peer.Request{Keys: []string{"lock:other", key}, Any: true})

	a.unlock(second)
	won := standby()
	assert.Equal(t, []string{key}, won.Keys)
	a.requireHolders(won.Fence)
	later := a.enqueue(exclusive)

	a.unlock(first)
	a.lock(other) // the place that lost is given up
	b.unlock(won)
	assert.Greater(t, later().Fence, won.Fence)
}

func localHandOffTakesTurns(t *testing.T, a, b side) {
	contenders := []*contender{a.contender(exclusive), a.contender(shared), a.contender(permit)}
	for _, s := range []side{a, b} {
		local := s.withHandOff(20 * time.Millisecond)
		for range 4 {
			contenders = append(contenders, local.contender(exclusive))
		}
	}
	contest(t, contenders...)
}

func aTicketFromALocalHandOffKeepsItsFence(t *testing.T, a, b side) {
	local, gate := b.withHandOff(time.Second), a.lock(exclusive)
	first := local.enqueue(exclusive)
	second := start(t, func() (peer.Grant, error) {
		return call[peer.Grant](local, "Lock", peer.Request{Keys: []string{key}, Wait: patience})
	})
	time.Sleep(100 * time.Millisecond) // a call that shares a place shows nowhere
	a.unlock(gate)
	local.unlock(first())

	passed := second()
	resumed := must[peer.Grant](a, "Resume", peer.Request{Ticket: must[string](local, "Detach", passed)})
	assert.Equal(t, passed.Fence, resumed.Fence)
	a.unlock(resumed)
	assert.Greater(t, a.lock(exclusive).Fence, passed.Fence)
}
