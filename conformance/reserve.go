package conformance

import (
	"time"

	"github.com/locker/locker/backend"
)

var reserveRules = []rule{
	{"Reserve", "Reserve returns a fence no less than the lease's own, and every later grant of the key has a larger one.", func(t *trial) {
		t.needs(t.Reserve != nil, "Reserve")
		var last int64
		for range rounds {
			holder := t.actor("holder").takes()
			holder.follows(last)
			last = max(holder.reserve(0, nil), holder.reserve(0, nil))
			holder.holds() // by the fence that it was granted
			holder.releases()
		}
		t.presume(t.short)
		last = t.actor("holder that dies", lasting(t.short)).takes().reserve(0, nil)
		t.relax()
		t.actor("successor").awaits().follows(last)
	}},
	{"ReserveNeedsLease", "If the token has no exclusive lease, Reserve returns ErrLost.", func(t *trial) {
		t.needs(t.Reserve != nil, "Reserve")
		former := t.actor("former holder").takes()
		former.releases()
		former.reserve(0, backend.ErrLost)
		for _, mode := range t.modes() {
			holder := t.actor("holder "+modeName(mode), inMode(mode)).takes()
			former.reserve(0, backend.ErrLost)
			if mode != (backend.Mode{}) {
				holder.reserve(0, backend.ErrLost)
			}
			holder.releases()
		}
	}},
	{"ReserveAdopts", "A fence that was set aside becomes the lease's own with Adopt, and a resend passes the check of Fence.", func(t *trial) {
		t.needs(t.Reserve != nil, "Reserve")
		start := time.Now()
		holder := t.actor("holder", t.labelled("holder")).takes()
		// If the counter is ahead of the clock, Reserve may have no fence to set aside until
		// another grant has moved the counter on.
		t.actor("holder of another key", onKey(newKey())).takes()
		adopted := holder.reserve(0, nil)
		last := max(holder.reserve(adopted, nil), holder.reserve(adopted, nil))
		holder.fence = adopted
		holder.holds()
		t.describes(t.actor("rival").isRefused().Holder, holder, start)
		if t.Transfer != nil {
			heir := t.actor("heir")
			holder.transfer(heir, nil)
			t.require(heir.fence == adopted, "the lease adopted fence %d, and was transferred with %d", adopted, heir.fence)
			holder = heir
		}
		holder.releases()
		t.actor("successor").takes().follows(last)
	}},
}

// reserve sends Reserve, requires the given error or none, and returns the last
// fence that is set aside.
func (a *actor) reserve(adopt int64, want error) int64 {
	last, err := a.via.Features().Reserve(a.t.ctx, backend.ReserveRequest{Key: a.req.Key, Token: a.req.Token, Fence: a.fence, Adopt: adopt})
	a.t.note("%s: Reserve(adopt %d) = %d, %s", a.name, adopt, last, errorText(err))
	a.t.expect("Reserve by "+a.name, err, want)
	own := max(a.fence, adopt)
	a.t.require(err != nil || own <= last && last < 1<<53, "Reserve returned %d for a lease with fence %d", last, own)
	return last
}
