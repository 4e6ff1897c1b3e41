package wait

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/lease"
	"github.com/locker/locker/internal/engine/rpc"
	"github.com/locker/locker/internal/heap"
)

const (
	// phases is how many moments of each interval the partitions' heartbeats are spread
	// over. Thousands at once would hold up other requests.
	phases = 50

	// While wake-ups do not arrive, the pause between a partition's heartbeats starts
	// at pollStep when a place is taken or woken, and grows by that much to maxPoll.
	pollStep = 2 * time.Millisecond
	maxPoll  = 64 * time.Millisecond
	// The pause is at least pollSpacing for each other partition, which bounds how many
	// heartbeats a client sends in all.
	pollSpacing = 500 * time.Microsecond

	// maxGap is how long a partition's places are trusted with no heartbeat getting through.
	// A store forgets a queue that no heartbeat has advanced for long, and the epoch does not
	// show that if other requests have kept the address alive.
	maxGap = backend.AddressMemory / 2

	// Each place asks again after a random time from minTrust to twice that, in case the
	// store has lost it without noticing. Heartbeats look for such places every reviewPause.
	minTrust    = 5 * time.Minute
	reviewPause = 5 * time.Second
)

// beatAt numbers a heartbeat by when it is sent. A claim names that number, so the
// client needs no table of past heartbeats to know when the claim ends.
func beatAt(now time.Duration) int64 { return now.Microseconds() + 1 }

func timeOfBeat(beat int64) time.Duration { return time.Duration(beat-1) * time.Microsecond }

// partition is the client's places that one heartbeat keeps alive.
type partition struct {
	id     int
	places map[*place]struct{}
	// used means that a place has come or gone since the last heartbeat. One more is then
	// sent even if no place is left, to fetch and acknowledge the last wake-ups.
	used bool

	epoch    int64          // of all its places, or 0 if they may differ
	received []backend.Wake // fetched by the last heartbeat; the next one acknowledges them
	heard    int64          // the number of the latest heartbeat that has an outcome
	failure  error          // of that heartbeat
	renewed  time.Duration  // when the latest one that succeeded was sent
	reviewed time.Duration  // when its places were last looked through

	pause time.Duration // before the next poll
	due   heap.Node[*partition]
}

// heartbeats keeps a client's places alive. The table's mutex guards it.
type heartbeats struct {
	table      *Table
	partitions map[int]*partition
	schedule   heap.Heap[*partition] // all of them, by their next heartbeats
	earlier    chan struct{}         // signals that the first of those has moved
	poll       bool                  // wake-ups may not be arriving
	retired    retired
	latest     time.Duration // the time of the highest number so far
}

// recentBeat numbers a request for a place, which counts as a heartbeat. Requests that
// are sent within a millisecond share a number, so that a store can send what they have
// in common only once.
func (h *heartbeats) recentBeat(now time.Duration) int64 {
	if now-h.latest >= time.Millisecond {
		h.latest = now
	}
	return beatAt(h.latest)
}

// add has a place kept alive. The store has just said that it has one.
func (h *heartbeats) add(p *place, id int, epoch int64) {
	now := h.table.Keeper.Now()
	if p.partition != nil && p.partition.id != id {
		h.remove(p)
	}
	part := h.partitions[id]
	if part == nil {
		part = &partition{id: id, places: make(map[*place]struct{}), epoch: epoch, renewed: now}
		part.due.Value, h.partitions[id] = part, part
		h.sendBy(part, nextBeat(id, now))
	}
	if epoch != part.epoch {
		part.epoch = 0
	}
	part.places[p], part.used, part.pause, part.failure = struct{}{}, true, 0, nil
	p.partition, p.epoch, p.trustEnds = part, epoch, now+minTrust+rand.N(minTrust)
	h.planPoll(part, now)
}

func (h *heartbeats) remove(p *place) {
	if part := p.partition; part != nil {
		delete(part.places, p)
		p.partition, part.used = nil, true
	}
}

// retire notes that a token has left the table.
func (h *heartbeats) retire(token string) {
	if len(h.partitions) > 0 {
		h.retired.add(token)
	} else if h.table.Features.QueueHeartbeat != nil {
		h.retired.forgetAll(h.table.Keeper.Now())
	}
}

// nextBeat returns the time of a partition's next regular heartbeat.
func nextBeat(id int, now time.Duration) time.Duration {
	const interval = backend.HeartbeatInterval
	offset := time.Duration(uint(id)%phases) * (interval / phases)
	return now + interval - (now+offset)%interval
}

// sendBy brings a partition's next heartbeat forward to the given time.
func (h *heartbeats) sendBy(part *partition, at time.Duration) {
	if part.due.Queued() && part.due.Rank() <= int64(at) {
		return
	}
	h.schedule.Set(&part.due, int64(at))
	if h.schedule[0] == &part.due {
		select {
		case h.earlier <- struct{}{}:
		default:
		}
	}
}

func (h *heartbeats) planPoll(part *partition, now time.Duration) {
	if h.poll && len(part.places) > 0 {
		part.pause = min(part.pause+pollStep, maxPoll)
		h.sendBy(part, now+max(part.pause, h.spacing()))
	}
}

func (h *heartbeats) spacing() time.Duration {
	return time.Duration(len(h.partitions)-1) * pollSpacing
}

// hurry has every partition fetch its wake-ups soon.
func (h *heartbeats) hurry() {
	at := h.table.Keeper.Now() + h.spacing()
	for _, part := range h.partitions {
		h.sendBy(part, at)
	}
}

// run sends heartbeats until the client stops accepting calls. One that hangs does not
// hold up the next.
func (h *heartbeats) run() {
	t := h.table
	var timer *time.Timer
	for t.Life.Accepting.Err() == nil {
		t.mu.Lock()
		parts, reqs, pause := h.takeDue(t.Keeper.Now())
		t.mu.Unlock()
		if len(reqs) > 0 {
			t.Life.Go(func() { h.send(parts, reqs) })
		}
		sleep(t.Life.Accepting, nil, h.earlier, &timer, pause)
	}
}

// takeDue returns the heartbeats to send now, and the time until the next. It forgets
// the partitions that have no more need of any.
func (h *heartbeats) takeDue(now time.Duration) (parts []*partition, reqs []backend.HeartbeatRequest, pause time.Duration) {
	for len(h.schedule) > 0 && h.schedule[0].Rank() <= int64(now) {
		part := h.schedule[0].Value
		if len(part.places) == 0 && !part.used && (len(part.received) == 0 || part.failure != nil) {
			h.schedule.Remove(&part.due)
			delete(h.partitions, part.id)
			continue
		}
		part.used, h.latest = false, now
		h.schedule.Set(&part.due, int64(nextBeat(part.id, now)))
		parts = append(parts, part)
		reqs = append(reqs, backend.HeartbeatRequest{Address: h.table.address, Partition: part.id, Beat: beatAt(now), Received: part.received})
	}
	if len(h.schedule) == 0 {
		h.retired.forgetAll(now)
		return parts, reqs, never
	}
	h.retired.forgetOld(now)
	return parts, reqs, time.Duration(h.schedule[0].Rank()) - now
}

// send sends heartbeats together. Those that are not answered within the operation
// timeout count as failed, and their answers are still used if they come.
func (h *heartbeats) send(parts []*partition, reqs []backend.HeartbeatRequest) {
	t := h.table
	ctx, cancel := context.WithTimeout(t.Life.Accepting, t.Timeout)
	defer cancel()
	pending, done := len(reqs), make(chan struct{})
	t.Features.QueueHeartbeat(ctx, reqs, func(i int, res backend.HeartbeatResult, err error) {
		t.mu.Lock()
		defer t.mu.Unlock()
		if err == nil {
			h.noteResult(parts[i], reqs[i].Beat, &res)
		} else {
			h.noteFailure(parts[i], reqs[i].Beat, rpc.TimedOut(ctx, t.Timeout, err))
		}
		pending--
		if pending == 0 {
			close(done)
		}
	})
	if !rpc.Await(ctx, done) {
		t.mu.Lock()
		defer t.mu.Unlock()
		for i, part := range parts {
			if part.heard < reqs[i].Beat {
				h.noteFailure(part, reqs[i].Beat, rpc.TimedOut(ctx, t.Timeout, ctx.Err()))
			}
		}
	}
}

// current reports whether the outcome of a heartbeat is still of any use.
func (h *heartbeats) current(part *partition) bool {
	return h.partitions[part.id] == part && h.table.Life.Accepting.Err() == nil
}

func (h *heartbeats) noteResult(part *partition, beat int64, res *backend.HeartbeatResult) {
	if !h.current(part) {
		return
	}
	t, now := h.table, h.table.Keeper.Now()
	for _, wake := range res.Wakes {
		switch p := t.placeOf(wake.Token); {
		case p != nil:
			p.wake(wake)
			part.pause = 0
		case wake.Key != "" && h.retired.neverWon(wake):
			// The store has a place that we know nothing of, as after a lost clean-up or
			// a failover. Its claim would hold up the queue until it lapsed.
			t.Keeper.ReleaseLater(lease.Release{Key: wake.Key, Token: wake.Token})
		}
	}
	if beat < part.heard {
		return
	}
	part.heard, part.failure, part.received, h.poll = beat, nil, res.Wakes, res.Poll
	if gap := now-part.renewed > maxGap; gap || res.Epoch != part.epoch || now-part.reviewed >= reviewPause {
		part.reviewed = now
		part.wake(func(p *place) bool { return gap || p.epoch != res.Epoch || now >= p.trustEnds })
	}
	part.epoch, part.renewed = res.Epoch, timeOfBeat(beat)
	if res.More {
		h.sendBy(part, now)
	}
	h.planPoll(part, now)
}

func (h *heartbeats) noteFailure(part *partition, beat int64, err error) {
	if !h.current(part) || beat < part.heard {
		return
	}
	part.heard = beat
	if rpc.Final(err) {
		// Have the places ask for themselves. Either they get the same refusal, which ends
		// their calls, or their requests keep them alive.
		part.received, h.poll = nil, false
		part.wake(func(*place) bool { return true })
		return
	}
	if part.failure == nil {
		h.sendBy(part, h.table.Keeper.Now()) // the connection may merely have been cut
	}
	part.failure = rpc.Unavailable(err)
}

// wake has the places that are in doubt ask again, unless they are asking already.
func (part *partition) wake(doubt func(*place) bool) {
	for p := range part.places {
		if p.exchange == nil && doubt(p) {
			p.wake(backend.Wake{})
		}
	}
}
