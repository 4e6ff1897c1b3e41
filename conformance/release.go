package conformance

import (
	"time"

	"github.com/locker/locker/backend"
)

var releaseRules = []rule{
	{"Tombstone", "With Tombstones, the store grants a released token nothing for some seconds, whether or not it held the key.", func(t *trial) {
		t.needs(t.Tombstones, "Tombstones")
		t.presume(2 * time.Second)
		bury := backend.ReleaseRequest{Tombstone: true}
		early, holder := t.actor("latecomer"), t.actor("former holder")
		early.release(bury, backend.ErrLost)
		early.isRefused()
		holder.takes().release(bury, nil)
		holder.isRefused()
		t.actor("successor").takes()
	}},
	{"TombstoneIsHarmless", "A tombstone concerns its own token alone, and a backend without Tombstones ignores it.", func(t *trial) {
		bury := backend.ReleaseRequest{Tombstone: true}
		holder := t.actor("holder").takes()
		t.actor("stranger").release(bury, backend.ErrLost)
		holder.holds()
		holder.release(bury, nil)
		t.actor("successor").takes()
	}},
	{"Linger", "Linger keeps the key taken for that long, and no longer.", func(t *trial) {
		t.needs(t.Linger, "Linger")
		for _, ttl := range []time.Duration{t.short, long} {
			key := onKey(newKey())
			t.presume(ttl)
			holder := t.actor("holder", key, lasting(ttl)).takes()
			start := time.Now()
			holder.release(backend.ReleaseRequest{Linger: 2 * t.short}, nil)
			t.relax()
			t.actor("successor", key).awaits()
			t.lasted("a lingering lease", start, 2*t.short)
		}
	}},
	{"LingerIsFinal", "The token can no longer extend or end a lingering lease.", func(t *trial) {
		t.needs(t.Linger, "Linger")
		holder := t.actor("holder").takes()
		holder.release(backend.ReleaseRequest{Linger: long}, nil)
		holder.isLost()
		holder.withdraw(backend.ReleaseRequest{})
		t.actor("rival").isRefused()
		holder.isRefused() // a late copy of its Acquire
	}},
}
