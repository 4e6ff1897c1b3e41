package conformance

import "github.com/locker/locker/backend"

// addressRules check that places live and lapse with their address.
//
// A store gives addresses a grace after it has heard from nobody in a partition. Cases share
// the store, so none can arrange such a silence, and the grace is not checked here. A case
// that needs an address to lapse prevents the grace, by having another waiter for the same
// key keep sending.
var addressRules = []rule{
	{"HeartbeatKeepsPlaces", "Heartbeats alone keep all the places of an address alive, on any number of keys, and its Epoch stays the same.", func(t *trial) {
		p := t.process("a client")
		var holders, rivals []*actor
		var waiters []*processWaiter
		// A rival that fits beside the holder would go in as soon as the place lapsed.
		for _, mode := range append(t.modes(), backend.Mode{}) {
			key := onKey(newKey())
			holders = append(holders, t.actor("holder "+modeName(mode), key, inMode(mode)).takes())
			waiters, rivals = append(waiters, p.queues(key)), append(rivals, t.lineUp(1, key, inMode(mode))...)
		}
		t.throughout(lapseTime, func() {
			p.beats()
			for i, w := range waiters {
				w.keepsEpoch()
				rivals[i].waits()
			}
		})
		for i, w := range waiters {
			holders[i].releases()
			rivals[i].waits()
			w.takes()
		}
	}},
	{"RequestCountsAsHeartbeat", "A request with a Beat that gets a place counts as a heartbeat.", func(t *trial) {
		p := t.process("a client")
		holder := t.actor("holder").takes()
		quiet, rival, busy := p.queues(), t.lineUp(1)[0], p.queues()
		t.throughout(lapseTime, func() {
			busy.asks()
			rival.waits()
		})
		holder.releases()
		rival.waits()
		quiet.takes()
	}},
	{"DeadAddresses", "Any number of dead addresses delay a waiter that sends only heartbeats by at most 5 seconds.", func(t *trial) {
		p := t.process("a living client")
		holder := t.actor("holder").takes()
		for range 10 {
			dead := t.process("a client that dies")
			dead.queues()
			dead.queues(asksFirst)
		}
		w := p.queues()
		holder.releases()
		// A wake-up may come shortly before the last claim lapses.
		p.beatsUntil(deadDelay, "the living waiter is still refused", func() bool {
			_, woken := w.wake()
			return woken && w.acquire().Outcome == backend.Granted
		})
	}},
	{"LapsedPlaceIsRevived", "A place whose address has lapsed stays while the key has no room, and a heartbeat revives it.", func(t *trial) {
		frozen, living := t.process("a client that freezes"), t.process("a living client")
		holder := t.actor("holder").takes()
		first, second := frozen.queues(), living.queues()
		t.throughout(lapseTime, living.beats)
		t.actor("newcomer").isRefused()
		second.asks()
		frozen.beats()
		holder.releases()
		second.asks()
		first.takes()
	}},
	{"LapsedPlaceIsDropped", "A place whose address has lapsed is dropped if it is first while the key has room. The Epoch of its address then changes, whatever request comes first.", func(t *trial) {
		frozen, living := []*process{t.process("a client that freezes"), t.process("another that freezes")}, t.process("a living client")
		holder := t.actor("holder").takes()
		dropped := []*processWaiter{frozen[0].queues(), frozen[1].queues()}
		w := living.queues()
		t.throughout(lapseTime, living.beats)
		holder.releases()
		w.takes()
		frozen[1].queues()
		for _, d := range dropped {
			d.process.beats()
			t.require(d.heard().Epoch != d.answer.Epoch, "the %s was dropped, and the Epoch is still %d", d.name, d.answer.Epoch)
			d.asks().keepsEpoch()
		}
	}},
	{"LapsedPlaceBlocksNobody", "Heartbeats alone drop a lapsed place that keeps others from holding the key beside its holders.", func(t *trial) {
		t.needs(t.Shared, "Shared")
		dead, living := t.process("a client that dies"), t.process("a living client")
		t.actor("reader", inMode(shared)).takes()
		dead.queues()
		reader := living.queues(inMode(shared))
		reader.isWoken(deadDelay)
		t.lasted("the life of an address", dead.sent[1], backend.AddressLife)
		reader.takes()
	}},
	{"NoPlaceOutlastsDead", "A request with no Place gets a free key whose waiters have all lapsed, even if no heartbeat ever comes again.", func(t *trial) {
		dead := t.process("a client that dies")
		holder := t.actor("holder").takes()
		w := dead.queues()
		t.relax()
		t.sleep(lapseTime)
		holder.releases()
		newcomer := t.actor("newcomer")
		t.eventually(deadDelay, "the newcomer is still refused", func() bool { return newcomer.acquire().Outcome == backend.Granted })
		dead.beats()
		t.require(w.heard().Epoch != w.answer.Epoch, "a place was dropped, and the Epoch is still %d", w.answer.Epoch)
	}},
}
