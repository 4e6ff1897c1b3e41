package wait

import (
	"cmp"
	"slices"

	"github.com/locker/locker/internal/engine/lease"
	"github.com/locker/locker/internal/heap"
)

const (
	// keptUp is how many places a client keeps up in one key's queue. Each grant
	// takes about a round trip, so the next place is revived long before its turn.
	keptUp = 32
	// It keeps up one more for each permit, since all may come free at once.
	maxKeptUpForPermits = 1024
)

// queue is a client's part of the store's queue for a key. The earliest places
// are kept up, and the rest are parked: they lapse, but keep their positions. So
// what waiting costs the store does not grow with the number of waiters.
type queue struct {
	room   int // for active places
	epoch  int // how often the store has been seen to lose the queue
	active []*place
	parked heap.Heap[*place] // by position
	answer error             // the store's latest to any of them
}

// fileLocked notes the position that the store gave a place.
func (t *Table) fileLocked(p *place, position int64) {
	if !p.queued {
		position = 0
	}
	if position == p.position {
		if p.queue != nil {
			p.epoch = p.queue.epoch
		}
		return
	}
	if q := p.queue; q != nil && position > 0 && position < p.position && p.epoch == q.epoch {
		// The store has begun a new queue, and none of those who are parked is in it.
		q.epoch++
		for _, n := range q.parked {
			n.Value.woken = true
			n.Value.owner.ring()
		}
	}
	if t.unfileLocked(p); position == 0 {
		return
	}

	q := t.queues[p.key]
	if q == nil {
		q = new(queue)
		t.queues[p.key] = q
	}
	p.queue, p.epoch, p.position, p.parked.Value = q, q.epoch, position, p
	q.room = max(q.room, keptUp+min(p.owner.terms.Mode.Permits, maxKeptUpForPermits))
	if q.active = append(q.active, p); len(q.active) > q.room {
		last := slices.MaxFunc(q.active, byPosition)
		q.deactivate(last)
		q.parked.Set(&last.parked, last.position)
	}
}

func (t *Table) unfileLocked(p *place) {
	q := p.queue
	if q == nil {
		return
	}
	p.queue, p.position = nil, 0
	q.parked.Remove(&p.parked)
	if q.deactivate(p); len(q.active) < q.room && len(q.parked) > 0 {
		next := q.parked[0].Value
		q.parked.Remove(&next.parked)
		q.active = append(q.active, next)
		next.owner.ring()
	}
	if len(q.active) == 0 {
		delete(t.queues, p.key)
	}
}

func byPosition(a, b *place) int { return cmp.Compare(a.position, b.position) }

// revival returns nil unless the earliest place may have lapsed, and otherwise a
// channel that is closed once it has been asked about. The caller is the winner
// before it: by waiting for that, it keeps grants from outrunning revivals.
func (q *queue) revival(keeper *lease.Keeper) <-chan struct{} {
	if q == nil || len(q.active) == 0 {
		return nil
	}
	p := slices.MinFunc(q.active, byPosition)
	if !p.stale(keeper.Now()) {
		return nil
	}
	if p.revived == nil {
		p.revived = make(chan struct{})
	}
	return p.revived
}

func (q *queue) deactivate(p *place) {
	q.active = slices.DeleteFunc(q.active, func(other *place) bool { return other == p })
}
