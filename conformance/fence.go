package conformance

import (
	"slices"
	"sync"

	"github.com/locker/locker/backend"
)

// leap is further than a fence moves by itself during a trial, even one that
// counts microseconds.
const leap = 1 << 26

var fenceRules = []rule{
	{"FenceRises", "With Fences, each grant has a positive fence below 2^53 that is larger than that of any earlier grant.", func(t *trial) {
		t.needs(t.Fences, "Fences")
		var last int64
		for range rounds {
			holder := t.actor("holder").takes()
			last = holder.follows(last)
			holder.releases()
		}
	}},
	{"FenceOutlivesLease", "With Fences, a grant's fence is larger than that of an earlier grant that has lapsed.", func(t *trial) {
		t.needs(t.Fences, "Fences")
		holder := t.actor("holder", lasting(t.short)).takes()
		t.outlast()
		t.actor("successor").takes().follows(holder.fence)
	}},
	{"FenceUndeclared", "Without Fences, the fence of a grant is 0.", func(t *trial) {
		fence := t.actor("holder").takes().fence
		t.require(t.Fences || fence == 0, "the fence is %d", fence)
	}},
	{"MinFence", "MinFence is a floor for this grant's fence, and so for all later ones.", func(t *trial) {
		t.needs(t.MinFence, "MinFence")
		last := int64(0)
		for _, above := range []int64{1, leap, -leap / 2} {
			holder := t.actor("holder with a floor", floor(last+above)).takes()
			last = holder.follows(max(last, last+above-1))
			holder.releases()
		}
		t.actor("successor").takes().follows(last)
	}},
	{"MinFenceRaisesGrant", "MinFence also raises the fence of a grant that the token already has.", func(t *trial) {
		t.needs(t.MinFence, "MinFence")
		holder := t.actor("holder").takes()
		least := holder.fence + leap
		raised := holder.with(floor(least)).takes().follows(least - 1)
		holder.with(floor(0)).gets(backend.Granted) // a late copy of the first request
		t.require(holder.fence == raised, "the fence went from %d to %d", raised, holder.fence)
		holder.holds()
		holder.releases()
		t.actor("successor").takes().follows(raised)
	}},
	{"FenceOrderUnderContention", "With Fences, the order of fences is that of the grants, however many callers ask at once.", func(t *trial) {
		t.needs(t.Fences, "Fences")
		for _, mode := range t.modes() {
			var mu sync.Mutex
			fences := []int64{0} // in the order in which their holders heard of them
			t.together(contenders, func(int) {
				for range 2 * rounds {
					mu.Lock()
					earlier := len(fences)
					mu.Unlock()
					a := t.actor("contender "+modeName(mode), inMode(mode))
					if a.acquire().Outcome != backend.Granted {
						continue
					}
					mu.Lock()
					if mode == (backend.Mode{}) {
						earlier = len(fences) // exclusive holders cannot overlap, so all of those came earlier
					}
					highest, repeated := slices.Max(fences[:earlier]), slices.Contains(fences, a.fence)
					fences = append(fences, a.fence)
					mu.Unlock()
					a.follows(highest)
					t.require(!repeated, "two grants have fence %d", a.fence)
					a.releases()
				}
			})
		}
	}},
}

// follows requires the actor's fence to be valid and above earlier, if the
// backend has fences, and returns it.
func (a *actor) follows(earlier int64) int64 {
	a.t.require(!a.t.Fences || earlier < a.fence && a.fence < 1<<53,
		"%s got fence %d, want one above %d and below 2^53", a.name, a.fence, earlier)
	return a.fence
}
