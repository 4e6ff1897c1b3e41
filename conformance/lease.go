package conformance

import (
	"sync/atomic"
	"time"

	"github.com/locker/locker/backend"
)

// contenders and rounds size the races.
const contenders, rounds = 8, 10

var leaseRules = []rule{
	{"Exclusive", "Acquire grants the key if no other token's lease stands in the way. A key that is taken is a result, not an error.", func(t *trial) {
		holder := t.actor("holder").takes()
		res := t.actor("rival").isRefused()
		t.require(res.Recheck == 0, "Recheck is %v for a token that asked for no place", res.Recheck)
		holder.holds()
	}},
	{"AcquireIsAtomic", "Acquire is atomic: of tokens that ask for a free key at once, one is granted it.", func(t *trial) {
		t.race(1)
	}},
	{"LeaseLasts", "A lease lasts at least its TTL from when the store runs the request.", func(t *trial) {
		start := time.Now()
		t.actor("holder", lasting(t.short)).takes()
		t.actor("rival").awaits()
		t.lasted("a lease", start, t.short)
	}},
	{"LeaseLapses", "A key is granted for a time: a lease that is not extended lapses, however often others ask.", func(t *trial) {
		t.actor("holder", lasting(t.short)).takes()
		t.actor("rival").awaits().holds()
	}},
	{"AcquireResent", "If the token holds the key already, Acquire grants it again with the same fence.", func(t *trial) {
		holder := t.actor("holder").takes()
		first := holder.fence
		holder.takes()
		t.require(holder.fence == first, "the fence went from %d to %d", first, holder.fence)
		holder.releases()
		t.actor("successor").takes() // one release ends both
	}},
	{"AcquireResentExtends", "If the token holds the key already, Acquire extends the lease as Extend does.", func(t *trial) {
		t.presume(t.short)
		holder := t.actor("holder", lasting(t.short)).takes()
		holder.with(lasting(long)).takes()
		holder.with(lasting(t.short)).takes()
		t.outlast()
		t.actor("rival").isRefused()
	}},
	{"Extend", "Extend makes the token's lease last at least TTL from now.", func(t *trial) {
		t.presume(t.short)
		holder := t.actor("holder", lasting(t.short)).takes()
		t.sleep(t.short / 4)
		start := time.Now()
		holder.extend(2*t.short, nil)
		t.relax()
		t.actor("rival").awaits()
		t.lasted("an extension", start, 2*t.short)
	}},
	{"ExtendNeverShortens", "Extend never shortens a lease.", func(t *trial) {
		t.actor("holder").takes().extend(t.short, nil)
		t.outlast()
		t.actor("rival").isRefused()
	}},
	{"ExtendChecksToken", "If the token does not hold the key, Extend changes nothing and returns ErrLost.", func(t *trial) {
		stranger := t.actor("stranger")
		stranger.isLost()
		t.actor("holder", lasting(t.short)).takes()
		stranger.isLost()
		t.actor("successor").awaits()
	}},
	{"ExtendNeverRevives", "If the token's lease has lapsed, Extend changes nothing and returns ErrLost.", func(t *trial) {
		holder := t.actor("holder", lasting(t.short)).takes()
		t.outlast()
		holder.isLost()
		t.actor("successor").takes()
		holder.isLost()
	}},
	{"Release", "Release ends the token's lease.", func(t *trial) {
		holder := t.actor("holder").takes()
		holder.releases()
		holder.isLost()
		t.actor("successor").takes()
	}},
	{"ReleaseChecksToken", "If the token does not hold the key, Release leaves the holders alone and returns ErrLost.", func(t *trial) {
		stranger, former := t.actor("stranger"), t.actor("former holder")
		stranger.release(backend.ReleaseRequest{}, backend.ErrLost)
		former.takes().releases()
		holder := t.actor("holder").takes()
		stranger.release(backend.ReleaseRequest{}, backend.ErrLost)
		former.withdraw(backend.ReleaseRequest{}) // a late copy
		t.actor("rival").isRefused()
		holder.holds()
	}},
	{"ReleaseAfterLapse", "A token whose lease has lapsed does not hold the key, so Release returns ErrLost.", func(t *trial) {
		holder := t.actor("holder", lasting(t.short)).takes()
		t.outlast()
		holder.release(backend.ReleaseRequest{}, backend.ErrLost)
	}},
	{"LapseBound", "With WithLapseBound, a lease lapses within the bound, however many other holders come and go.", func(t *trial) {
		t.needs(t.bounded, "WithLapseBound")
		modes := t.modes()
		t.together(len(modes), func(i int) {
			key, mode, ttl := onKey(newKey()), inMode(modes[i]), 2*t.short
			holder := t.actor("holder "+modeName(modes[i]), key, mode, lasting(ttl)).takes()
			over := time.Now().Add(ttl + t.lapseBound)
			t.together(2, func(int) {
				for ; time.Now().Before(over); t.sleep(t.short / 50) {
					if visitor := t.actor("visitor", key, mode); visitor.acquire().Outcome == backend.Granted {
						visitor.releases()
					}
				}
			})
			holder.isLost()
			t.actor("successor", key).takes()
		})
	}},
}

// race has contenders ask for a free key at once, and requires that room of them win. Fewer
// may win only if the votes were split, which a loser learns from Abandon.
func (t *trial) race(room int32, traits ...trait) {
	for range rounds {
		var winners atomic.Int32
		var split atomic.Bool
		key := newKey()
		t.together(contenders, func(int) {
			res := t.actor("contender", onKey(key)).with(traits...).acquire()
			if res.Outcome == backend.Granted {
				winners.Add(1)
			} else if res.Abandon {
				split.Store(true)
			}
		})
		won := winners.Load()
		t.require(won == room || won < room && split.Load(), "%d of %d contenders were granted the key, want %d", won, contenders, room)
	}
}
