package conformance

import (
	"slices"
	"time"

	"github.com/locker/locker/backend"
)

func allRules() []rule { return slices.Concat(rules(), aloneRules) }

// aloneRules need a store that nobody else uses, or more requests than a real store
// answers in time. So Run leaves them out, and they are checked here, in fake time, on
// the memory backend. test/parity holds the other stores to its answers after a silence.
var aloneRules = []rule{
	{"SilenceSpares", "After a silence, the addresses that were keeping up do not lapse until AddressLife after the partition next hears from one.", func(t *trial) {
		slow, quick := t.process("a slow client"), t.process("a quick client")
		holder := t.actor("holder").takes()
		first, second := slow.queues(), quick.queues()
		t.relax()
		t.sleep(2 * backend.AddressLife)
		holder.releases()
		t.throughout(backend.AddressLife-time.Millisecond, func() { second.asks() })
		t.actor("newcomer").isRefused()
		slow.beats()
		first.keepsEpoch()
		first.takes()
	}},
	{"SilenceGraceEnds", "An address that stays silent lapses AddressLife after a silence has ended.", func(t *trial) {
		dead, living := t.process("a client that dies"), t.process("a living client")
		holder := t.actor("holder").takes()
		dead.queues()
		w := living.queues()
		t.relax()
		t.sleep(2 * backend.AddressLife)
		holder.releases()
		start := time.Now()
		living.beatsUntil(backend.AddressLife+backend.HeartbeatInterval, "the living waiter has no claim", func() bool {
			wake, _ := w.wake()
			return wake.Claim > 0
		})
		t.lasted("a grace", start, backend.AddressLife)
	}},
	{"SilenceSparesOnlyTheLiving", "A silence does not spare an address that had fallen behind before it began.", func(t *trial) {
		dead, living := t.process("a client that dies"), t.process("a living client")
		holder := t.actor("holder").takes()
		dead.queues()
		w := living.queues()
		t.throughout(2*backend.HeartbeatInterval, living.beats)
		t.relax()
		t.sleep(2 * backend.AddressLife)
		holder.releases()
		w.takes()
	}},
	{"SilenceEndsForNoPlace", "During a silence, a request with no Place drops the places that have lapsed.", func(t *trial) {
		holder := t.actor("holder").takes()
		t.process("a client").queues()
		t.relax()
		t.sleep(lapseTime)
		holder.releases()
		t.actor("newcomer").takes()
	}},
	{"More", "A heartbeat that leaves wake-ups out asks for another at once.", func(t *trial) {
		const readers = 2500
		p := t.process("a client")
		holder := t.actor("holder").takes()
		var w *place
		for range readers {
			w = p.queues(inMode(shared))
		}
		holder.releases()
		woken := make(map[string]bool)
		for range readers {
			reqs := p.next()
			reqs[0].Received = w.heard().Wakes
			p.send(reqs)
			for _, wake := range w.heard().Wakes {
				woken[wake.Token] = true
			}
			if !w.heard().More {
				break
			}
		}
		t.require(len(woken) == readers && !w.heard().More, "%d of %d readers were woken, and More is %v", len(woken), readers, w.heard().More)
	}},
}
