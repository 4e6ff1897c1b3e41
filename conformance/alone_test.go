package conformance

import (
	"context"
	"slices"
	"time"

	"github.com/locker/locker/backend"
)

func allRules() []rule { return slices.Concat(rules(), aloneRules) }

// aloneRules need what Run cannot have: a store that nobody else uses, an exact clock,
// minutes of time, or a way to change the store from outside. They are checked here, in
// fake time, on the memory backend. test/parity holds the other stores to its answers
// after a silence and at the end of a claim.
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
	{"ClaimEndsWithAddress", "A claim ends when its address would have lapsed.", func(t *trial) {
		holder := t.actor("holder").takes()
		t.process("a client that dies").queues()
		t.relax()
		t.sleep(backend.AddressLife - time.Millisecond)
		holder.releases()
		newcomer := t.actor("newcomer")
		newcomer.isRefused()
		t.sleep(time.Millisecond)
		newcomer.takes()
	}},
	{"FreedUnseen", "Heartbeats make the store look at every key that has waiters every few seconds, in case it was freed behind the store's back.", func(t *trial) {
		t.actor("holder").takes()
		w := t.process("a client").queues()
		store, ok := t.backend.(interface{ Lose(key string) })
		t.needs(ok, "Lose")
		store.Lose(t.key)
		w.isWoken(deadDelay)
		w.takes()
	}},
	{"AddressIsForgotten", "A store keeps the places of an address that has lapsed for AddressMemory at most, and its Epoch then changes.", func(t *trial) {
		t.ctx = context.WithoutCancel(t.ctx) // the case outlasts a trial's usual limit
		frozen, living := t.process("a client that freezes"), t.process("a living client")
		t.actor("holder", lasting(time.Hour)).takes()
		w := frozen.queues()
		living.queues()
		t.throughout(backend.AddressMemory+deadDelay, living.beats)
		got := t.inspect().Waiters
		t.require(got == 1, "there are %d waiters, want 1", got)
		frozen.beats()
		t.require(w.heard().Epoch != w.answer.Epoch, "a place was forgotten, and the Epoch is still %d", w.answer.Epoch)
	}},
	{"More", "A heartbeat that leaves wake-ups out asks for another at once.", func(t *trial) {
		const readers = 2500
		p := t.process("a client")
		holder := t.actor("holder").takes()
		var w *processWaiter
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
