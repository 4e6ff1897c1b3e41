package conformance

import (
	"context"
	"crypto/rand"

	"github.com/locker/locker/backend"
)

// heartbeatRules check the answers to heartbeats, and to requests that have a Beat.
var heartbeatRules = []rule{
	{"PlaceWithBeat", "A place with a Beat has the Epoch of its heartbeats, the Partition of its key, and no needless Recheck. It shares the queue with places that have no Beat.", func(t *trial) {
		p, other := t.process("a client"), t.process("another client")
		holder := t.actor("holder").takes()
		first, plain, last := p.queues(), t.lineUp(1)[0], other.queues()
		p.beats()
		for _, w := range []*processWaiter{first, last} {
			t.require(w.answer.Recheck == 0, "%s has a Recheck of %v, behind a lease of %v", w.name, w.answer.Recheck, long)
		}
		t.require(first.answer.Partition == last.answer.Partition, "one key is in partitions %d and %d", first.answer.Partition, last.answer.Partition)
		first.keepsEpoch()
		holder.releases()
		last.asks()
		plain.waits()
		first.takes().releases()
		last.asks()
		plain.takes().releases()
		last.takes()
	}},
	{"HeartbeatBringsWakes", "Heartbeats bring an address's wake-ups, with their keys, until they are reported as received, whether or not Listen delivered them.", func(t *trial) {
		p, other := t.process("a client"), t.process("another client")
		keys := []trait{onKey(t.key), onKey(newKey() + " \x00\xff{*}\n")}
		holders := []*actor{t.actor("holder", keys[0]).takes(), t.actor("holder", keys[1]).takes()}
		waiters := []*processWaiter{p.queues(keys[0]), p.queues(keys[1])}
		other.queues()
		if !t.silent {
			waiters[0].listens()
		}
		holders[0].releases()
		holders[1].releases()
		wakes := []backend.Wake{waiters[0].isWoken(placeLife), waiters[1].isWoken(placeLife)}
		other.beats()
		for _, res := range other.last {
			t.require(len(res.Wakes) == 0, "%s has %d wake-ups, and its turn has not come", other.name, len(res.Wakes))
		}
		p.beats()
		for i, w := range waiters {
			wake, found := w.wake()
			t.require(found, "a wake-up is gone that was not reported as received")
			t.require(wake.Key == w.req.Key, "the key of a wake-up is %q, want %q", wake.Key, w.req.Key)
			w.reports(wakes[i])
			p.beats()
			_, found = w.wake()
			t.require(!found, "a wake-up came again after it was reported as received")
		}
	}},
	{"ReceivedSparesLaterWake", "A wake-up that is reported as received does not stand for one of a later attempt.", func(t *trial) {
		p := t.process("a client")
		holder := t.actor("holder").takes()
		w := p.queues()
		holder.releases()
		early := w.isWoken(placeLife)
		w.withdraw(backend.ReleaseRequest{})
		holder = t.actor("second holder").takes()
		w.asks()
		holder.releases()
		w.reports(early)
		later := w.isWoken(placeLife)
		t.require(later.Attempt == w.req.Place.Attempt, "the wake-up is for attempt %d, want %d", later.Attempt, w.req.Place.Attempt)
	}},
	{"WakeNamesHighest", "A Wake names the highest Attempt and Beat that the store had seen, in whatever order they came.", func(t *trial) {
		p := t.process("a client")
		holder := t.actor("holder").takes()
		w := p.queues()
		lateRequest, lateBeat := w.req, p.next()
		p.beats()
		w.asks()
		_, err := w.via.Acquire(t.ctx, lateRequest)
		t.expect("a late copy of the first request", err, nil)
		p.send(lateBeat)
		holder.releases()
		wake := w.isWoken(placeLife)
		t.require(wake.Attempt == w.req.Place.Attempt, "the wake-up names attempt %d, want %d", wake.Attempt, w.req.Place.Attempt)
		t.require(wake.Beat == 0 || w.req.Place.Beat <= wake.Beat && wake.Beat <= p.beat,
			"the wake-up names heartbeat %d, and the store had seen %d", wake.Beat, w.req.Place.Beat)
	}},
	{"RecordWakesAll", "With QueueHeartbeat, a record wakes every waiter with Once and takes it out of the queue, even one that is behind others.", func(t *trial) {
		t.needs(t.Once, "Once")
		p := t.process("a client")
		worker := t.actor("worker", once).takes()
		first, second, behind := p.queues(), p.queues(), p.queues(once)
		worker.release(remember, nil)
		wake := behind.isWoken(placeLife)
		t.require(wake.Claim == 0, "a waiter that a record dismissed was told of a claim")
		if t.Inspect != nil {
			got := t.inspect().Waiters
			t.require(got == 1, "there are %d waiters, want 1", got)
		}
		behind.gets(backend.Done)
		first.takes().releases()
		second.takes()
	}},
	{"OnceWaiterAsks", "With QueueHeartbeat, a waiter with Once is never told of a Claim, since only a request can find a record.", func(t *trial) {
		t.needs(t.Once, "Once")
		p := t.process("a client")
		worker := t.actor("worker that fails", once).takes()
		w := p.queues(once)
		worker.releases()
		claim := w.isWoken(placeLife).Claim
		t.require(claim == 0, "the waiter was told of a claim of %v", claim)
		w.takes()
	}},
	{"Poll", "Poll says whether Listen is failing to deliver wake-ups.", func(t *trial) {
		p := t.process("a client")
		t.actor("holder").takes()
		w := p.queues()
		t.background.Go(func() { p.via.Features().Listen(t.ctx, p.address, func(backend.Wake) {}) })
		otherwise := "Poll is set, though Listen is running,"
		if t.silent {
			otherwise = "Poll is not set, though the backend sends no wake-ups,"
		}
		p.beatsUntil(patience, otherwise, func() bool { return w.heard().Poll == t.silent })
	}},
	{"HeartbeatEndedContext", "When its context ends, QueueHeartbeat still answers every request.", func(t *trial) {
		p := t.process("a client")
		t.actor("holder").takes()
		p.queues()
		ended, cancel := context.WithCancel(t.ctx)
		cancel()
		err := p.try(ended, p.next())[0].err
		t.require(err == nil || transient(err), "a heartbeat got the final error %q", err)
	}},
	{"HeartbeatWithoutPlace", "A heartbeat is answered even if the store does not know its address, as after a loss of data, and Beat may be any number below 2^53.", func(t *trial) {
		p := t.process("a client")
		holder := t.actor("holder").takes()
		p.beat = 1<<53 - 100
		w := p.queues()
		stranger := backend.HeartbeatRequest{Address: rand.Text(), Partition: w.answer.Partition, Beat: 1}
		t.process("a client without a place").send([]backend.HeartbeatRequest{stranger})
		holder.releases()
		got := w.isWoken(placeLife).Beat
		t.require(got == 0 || w.req.Place.Beat <= got && got <= p.beat, "the wake-up names heartbeat %d, want %d", got, w.req.Place.Beat)
	}},
}

// lapseRules check what heartbeats do about a lease or a claim that lapses.
var lapseRules = []rule{
	{"ClaimLastsFromBeat", "The token of a Wake holds the key until at least Claim after the store ran the heartbeat that it names. Later heartbeats do not prolong a claim.", func(t *trial) {
		p := t.process("a client")
		holder := t.actor("holder").takes()
		w := p.queues()
		t.throughout(backend.HeartbeatInterval/2, p.beats)
		holder.releases()
		t.sleep(backend.HeartbeatInterval / 2) // so that the next heartbeat cannot pass for the last
		wake := w.isWoken(placeLife)
		t.require(wake.Beat <= p.beat, "the claim follows heartbeat %d, which was never sent", wake.Beat)
		successor := t.actor("successor of a waiter that never came")
		p.beatsUntil(deadDelay, "the claim still stands", func() bool { return successor.acquire().Outcome == backend.Granted })
		if wake.Beat > 0 {
			t.lasted("a claim", p.sent[wake.Beat], wake.Claim)
		}
	}},
	{"FirstWaiterTimesLapse", "If a lease is about to lapse, the first waiter is woken. The answer to its next request has a Recheck for that moment.", func(t *trial) {
		p := t.process("a client")
		ttl := 2*backend.HeartbeatInterval + 2*t.short
		t.presume(placeLife)
		t.actor("holder", lasting(ttl)).takes()
		w := p.queues()
		w.isWoken(ttl + patience)
		res := w.acquire()
		t.disturb() // the wake-up has less than a second in which to come
		t.require(res.Outcome == backend.Busy, "the waiter was woken only after the lease had lapsed")
		left := res.Holder.TTL
		t.require(res.Recheck > 0 && (left == 0 || res.Recheck <= left+quickBeat), "Recheck is %v, and the lease has %v left", res.Recheck, left)
	}},
	{"LapseIsHandedOn", "Heartbeats alone make the store hand a key on, within a HeartbeatInterval of when its lease lapses.", func(t *trial) {
		p := t.process("a client")
		t.needs(t.Inspect != nil, "Inspect")
		ttl := 2 * t.short
		t.presume(ttl)
		holder := t.actor("holder", lasting(ttl)).takes()
		w := p.queues()
		limit := ttl + patience
		if t.bounded {
			limit = ttl + t.lapseBound + backend.HeartbeatInterval + quickBeat
		}
		p.beatsUntil(limit, "the key has not gone to its waiter", func() bool {
			s := t.inspect()
			return s.Waiters == 0 && s.Kind == backend.KindExclusive
		})
		w.isWoken(placeLife)
		w.takes().follows(holder.fence)
	}},
}

// keepsEpoch requires that the last heartbeat has the same Epoch as the waiter's last
// answer. Another Epoch would tell a client that its places may be lost.
func (w *processWaiter) keepsEpoch() {
	got := w.heard().Epoch
	w.t.require(got == w.answer.Epoch, "the %s has Epoch %d, and its heartbeat %d, though no place was lost", w.name, w.answer.Epoch, got)
}
