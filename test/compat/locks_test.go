package compat

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/test/compat/peer"
)

func eachKindOfLockExcludesTheOthers(t *testing.T, a, b side) {
	for name, mode := range modes {
		mode.Metadata = "host a:\x00\xff\n"
		held := a.lock(mode)
		for other, rival := range modes {
			if other != name || name == "exclusive" {
				b.requireBusy(rival)
			}
		}
		must[bool](a, "Extend", held)

		info := b.inspect()
		assert.Equal(t, name, info.Kind.String())
		assert.Equal(t, mode.Permits, info.Permits)
		require.Len(t, info.Holders, 1)
		assert.Equal(t, held.Fence, info.Holders[0].Fence)
		assert.Equal(t, mode.Metadata, info.Holders[0].Metadata)
		assert.InDelta(t, time.Hour, info.Holders[0].TTL, float64(time.Minute))

		a.unlock(held)
		next := b.lock(exclusive)
		assert.Greater(t, next.Fence, held.Fence)
		b.unlock(next)
	}
}

func readersAndPermitsHoldTogether(t *testing.T, a, b side) {
	for _, mode := range []peer.Request{shared, permit} {
		first, second := a.lock(mode), b.lock(mode)
		must[bool](a, "Extend", first)
		for _, s := range []side{a, b} {
			s.requireHolders(first.Fence, second.Fence)
			s.requireBusy(exclusive)
			if mode.Permits > 0 {
				s.requireBusy(mode)
				requireError(s, peer.ErrInvalid, "Lock", peer.Request{Keys: mode.Keys, Permits: mode.Permits + 1})
			}
		}

		a.unlock(first)
		a.requireHolders(second.Fence)
		assert.InDelta(t, 10*time.Minute, a.inspect().TTL, float64(time.Minute), "the key ends with its last lease")
		b.unlock(second)
		a.unlock(a.lock(exclusive))
	}
}

func aLeaseLapsesBesideTheOtherVersions(t *testing.T, a, b side) {
	const ttl = 2 * time.Second
	brief := permit
	brief.TTL = ttl
	asked := time.Now()
	a.lock(brief)
	staying := b.lock(permit)

	waiting := permit
	waiting.Wait = patience
	next := b.lock(waiting)
	assert.GreaterOrEqual(t, time.Since(asked), ttl*9/10, "the lease ended before its holder was told")
	a.requireHolders(staying.Fence, next.Fence)
}

func lockAllExcludesEachOfItsKeys(_ *testing.T, a, b side) {
	keys := []string{"a", key, "z\x00\xff}"}
	all := a.lock(peer.Request{Keys: keys})
	for _, k := range keys {
		b.requireBusy(peer.Request{Keys: []string{k}})
	}
	next := b.enqueue(peer.Request{Keys: keys[1:]})
	a.unlock(all)
	granted := next()
	a.requireBusy(peer.Request{Keys: keys})
	b.unlock(granted)
}

func aMinimumHoldOutlastsUnlock(_ *testing.T, a, b side) {
	for _, mode := range modes {
		mode.MinHold = time.Hour
		a.unlock(a.lock(mode))
		b.requireBusy(exclusive)
		must[bool](b, "Break", key)
		b.unlock(b.lock(exclusive))
	}
}

func breakEvictsTheOtherVersionsHolders(_ *testing.T, a, b side) {
	for _, mode := range modes {
		broken := a.lock(mode)
		next := a.enqueue(exclusive)
		must[bool](b, "Break", key)
		successor := next()
		requireError(a, peer.ErrLost, "Unlock", broken)
		b.requireHolders(successor.Fence)
		a.unlock(successor)
	}
}

func aTicketWorksOnceAndKeepsItsFence(t *testing.T, a, b side) {
	for _, mode := range modes {
		first := a.lock(mode)
		ticket := peer.Request{Ticket: must[string](a, "Detach", first)}
		b.requireBusy(exclusive)

		resumed := must[peer.Grant](b, "Resume", ticket)
		assert.Equal(t, first.Fence, resumed.Fence)
		requireError(a, peer.ErrLost, "Resume", ticket)
		a.requireHolders(first.Fence)
		must[bool](b, "Extend", resumed)
		b.unlock(resumed)
		a.requireHolders()
	}
}

func weightsCountAgainstTheLimit(_ *testing.T, a, b side) {
	one := peer.Request{Keys: []string{key}, Permits: 3}
	two := one
	two.Weight = 2
	heavy := a.lock(two)
	b.requireBusy(two)
	b.lock(one)
	b.requireBusy(one)

	a.unlock(heavy)
	b.lock(two)
	a.requireBusy(one)
}

func theLeastOfTheHoldersLimitsApplies(_ *testing.T, a, b side) {
	larger := peer.Request{Keys: []string{key}, Permits: 3, Resizable: true}
	strict := a.lock(permit)
	b.lock(larger)
	a.requireBusy(larger)
	b.requireBusy(larger)

	a.unlock(strict)
	a.lock(larger)
	b.lock(larger)
	a.requireBusy(larger)
}

func aWatchSeesTheOtherVersionsHolders(t *testing.T, a, b side) {
	must[bool](b, "Watch", key)
	next := func() []locker.Holder { return must[locker.Info](b, "NextChange", patience).Holders }
	require.Empty(t, next())

	held := a.lock(exclusive)
	holders := next()
	require.Len(t, holders, 1)
	assert.Equal(t, held.Fence, holders[0].Fence)
	a.unlock(held)
	assert.Empty(t, next())
}
