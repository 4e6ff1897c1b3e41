package conformance

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"time"

	"github.com/locker/locker/backend"
)

const (
	// quickBeat is the time between heartbeats while a case waits for something.
	quickBeat = backend.HeartbeatInterval / 4
	// lapseTime is long enough for an address to lapse.
	lapseTime = backend.AddressLife + backend.HeartbeatInterval/2
)

// process is a waiting client that has an address and sends heartbeats. It sends one only
// when the case tells it to, so a case stages its death by leaving it alone.
type process struct {
	t       *trial
	via     backend.Backend
	name    string
	address string
	beat    int64
	sent    map[int64]time.Time // when each heartbeat was sent, by its number

	// last has the latest result from each partition in which the process has had a place.
	last map[int]backend.HeartbeatResult
}

// process returns a process with a new address. It skips the rule unless the backend has
// heartbeats.
func (t *trial) process(name string) *process {
	t.needs(t.QueueHeartbeat != nil, "QueueHeartbeat")
	return &process{
		t: t, via: t.nextBackend(), name: name, address: rand.Text(),
		beat: 1, sent: map[int64]time.Time{1: time.Now()}, last: make(map[int]backend.HeartbeatResult),
	}
}

// processWaiter is an actor that waits at the address of a process. It keeps the answer to
// its last request.
type processWaiter struct {
	*actor
	process *process
	answer  backend.AcquireResult
}

// queues puts a new waiter in the queue of a key that is taken, and presumes that the
// steps which follow are quick enough for the place to last.
func (p *process) queues(traits ...trait) *processWaiter {
	p.t.presume(placeLife)
	w := &processWaiter{actor: p.t.actor("waiter of "+p.name, queued(p.address)).with(traits...), process: p}
	w.via = p.via
	return w.asks()
}

// asks requires that the waiter takes or keeps a place.
func (w *processWaiter) asks() *processWaiter {
	p := w.process
	w.req.Place.Beat = p.beat
	w.answer = w.isRefused()
	w.t.require(w.answer.Epoch != 0, "%s asked for a place with a Beat, and the Epoch is 0", w.name)
	if _, ok := p.last[w.answer.Partition]; !ok {
		p.last[w.answer.Partition] = backend.HeartbeatResult{}
	}
	return w
}

// heard is the latest result of the heartbeats that keep the place alive.
func (w *processWaiter) heard() backend.HeartbeatResult { return w.process.last[w.answer.Partition] }

// wake looks for the waiter's wake-up in the latest result of its heartbeats. If there are
// several, it returns the one for the highest attempt.
func (w *processWaiter) wake() (wake backend.Wake, found bool) {
	for _, other := range w.heard().Wakes {
		if other.Token == w.req.Token && other.Attempt >= wake.Attempt {
			wake, found = other, true
		}
	}
	return wake, found
}

// isWoken sends heartbeats, and nothing else, until one brings the waiter a wake-up.
func (w *processWaiter) isWoken(limit time.Duration) (wake backend.Wake) {
	w.process.beatsUntil(limit, "no heartbeat has brought a Wake for the "+w.name, func() (found bool) {
		wake, found = w.wake()
		return found
	})
	return wake
}

// beats sends the next heartbeat to each of the process's partitions.
func (p *process) beats() { p.send(p.next()) }

// reports sends the next heartbeat, which says that a waiter's wake-up was received.
func (w *processWaiter) reports(wake backend.Wake) {
	reqs := w.process.next()
	for i := range reqs {
		if reqs[i].Partition == w.answer.Partition {
			reqs[i].Received = []backend.Wake{wake}
		}
	}
	w.process.send(reqs)
}

// next returns the requests of the next heartbeat.
func (p *process) next() (reqs []backend.HeartbeatRequest) {
	p.beat++
	p.sent[p.beat] = time.Now()
	for _, partition := range slices.Sorted(maps.Keys(p.last)) {
		reqs = append(reqs, backend.HeartbeatRequest{Address: p.address, Partition: partition, Beat: p.beat})
	}
	return reqs
}

// send requires that every request succeeds, and keeps the results.
func (p *process) send(reqs []backend.HeartbeatRequest) {
	for i, got := range p.try(p.t.ctx, reqs) {
		p.t.expect("the heartbeat of "+p.name, got.err, nil)
		p.t.require(got.res.Epoch != 0, "the Epoch of a heartbeat is 0")
		p.last[reqs[i].Partition] = got.res
	}
}

// beatAnswer is what QueueHeartbeat reported of one request.
type beatAnswer struct {
	index int
	res   backend.HeartbeatResult
	err   error
}

// try requires one answer for each request, and returns them in order.
func (p *process) try(ctx context.Context, reqs []backend.HeartbeatRequest) []beatAnswer {
	reports := make(chan beatAnswer, len(reqs)+1)
	p.via.Features().QueueHeartbeat(ctx, reqs, func(i int, res backend.HeartbeatResult, err error) {
		offer(reports, beatAnswer{i, res, err})
	})
	answers := make([]beatAnswer, len(reqs))
	for i := range answers {
		answers[i] = receive(p.t, "every heartbeat to be answered", reports)
	}
	slices.SortFunc(answers, func(a, b beatAnswer) int { return a.index - b.index })
	for i, got := range answers {
		p.t.require(got.index == i && len(reports) == 0, "QueueHeartbeat did not answer each of %d requests once", len(reqs))
		p.t.note("%s: QueueHeartbeat(beat %d, %d received) = epoch %d, %d wakes, %s",
			p.name, reqs[i].Beat, len(reqs[i].Received), got.res.Epoch, len(got.res.Wakes), errorText(got.err))
	}
	return answers
}

// beatsUntil sends heartbeats until done returns true. It fails the rule with the message
// otherwise, but only after a heartbeat that was sent past the limit. That failure is
// inconclusive: a store may do its work after it has answered, and the case cannot see a
// stall there.
func (p *process) beatsUntil(limit time.Duration, otherwise string, done func() bool) {
	for start := time.Now(); ; p.t.sleep(quickBeat) {
		late := time.Since(start) > limit
		p.t.presume(quickBeat + placeLife)
		p.beats()
		if done() {
			return
		}
		if late {
			p.t.disturb()
		}
		p.t.require(!late, "%s after %v", otherwise, limit)
	}
}

// throughout calls keepUp at once, and then at most a HeartbeatInterval apart until
// d has passed. It presumes that no call is late enough to look like a silence.
func (t *trial) throughout(d time.Duration, keepUp func()) {
	const gap = backend.HeartbeatInterval * 9 / 10
	for start := time.Now(); ; t.sleep(min(gap, d-time.Since(start))) {
		t.presume(backend.AddressLife / 2)
		keepUp()
		if time.Since(start) >= d {
			return
		}
	}
}
