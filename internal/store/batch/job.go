package batch

import (
	"time"

	"github.com/locker/locker/backend"
)

// Priority ranks the items that wait. Those of one priority go in order of
// arrival.
type Priority uint8

// The priorities go in the order Urgent, Release, Collect, Normal, KeepAlive.
const (
	// Normal is for new work, such as an acquire.
	Normal Priority = iota
	// Urgent is for renewals and heartbeats.
	Urgent
	// Release is for releases. They go before all that could call for more of them.
	Release
	// Collect is for a waiter whose turn has come.
	Collect
	// KeepAlive is for routine work on behalf of waiters: checking a due key, or repeating
	// a request where there are no heartbeats. It always gets a small share of the room
	// that urgent items leave, so that load cannot stop it.
	KeepAlive

	// late is for new work that a backlog has left too little time. It would get its answer
	// after its caller has gone, and then need clean-up. It goes only if nothing else waits.
	late

	priorities = iota
)

// PriorityOf returns the priority of an acquire.
func PriorityOf(purpose backend.Purpose) Priority {
	switch purpose {
	case backend.Collect:
		return Collect
	case backend.KeepAlive:
		return KeepAlive
	default:
		return Normal
	}
}

// Item is a pointer to a struct that embeds a [Job]:
//
//	type op struct {
//		batch.Job[*op]
//		request, reply string
//	}
type Item[T any] interface{ job() *Job[T] }

// Job is the batcher's part of an item. The item's owner sets the exported
// fields, and has no access to the item from submitting it until it is finished
// or has failed unsent. After that it may be used again.
type Job[T any] struct {
	Priority Priority
	// Size is about how many bytes the item adds to an exchange.
	Size int
	// Due, unless it is zero, puts the item before those of its priority that are due later.
	// That takes a search, so it is for short queues.
	Due time.Time
	// Index is that of the item's request, if [ItemsFor] has made it.
	Index int

	item     T
	deadline time.Time
	signal   chan<- struct{} // for Do
	group    *group[T]       // for Submit
	position int             // in the group
	sender   interface{ writeOff() }

	// These belong to the batcher's mutex.
	queued     bool
	list       Priority
	prev, next *Job[T]
}

func (j *Job[T]) job() *Job[T] { return j }

// ItemsFor returns an item for each request.
func ItemsFor[R any, T Item[T]](reqs []R, newItem func(*R) T) []T {
	items := make([]T, len(reqs))
	for i := range reqs {
		items[i] = newItem(&reqs[i])
		items[i].job().Index = i
	}
	return items
}

// Deadline is that of the context that the item was submitted with, or zero.
func (j *Job[T]) Deadline() time.Time { return j.deadline }

// WriteOff says that the item's batch will get no answer, though Send may go on waiting for
// one. Its sender stops counting towards the limits, and ends when Send returns. It must
// come before the item is finished.
func (j *Job[T]) WriteOff() {
	if j.sender != nil {
		j.sender.writeOff()
	}
}

// Finish hands the item back to its owner, with whatever outcome the sender has
// written in it. The sender must not touch it again. For an item that was never
// submitted, Finish does nothing.
func (j *Job[T]) Finish() {
	switch {
	case j.group != nil:
		j.group.done(j.item, nil)
	case j.signal != nil:
		j.signal <- struct{}{}
	}
}
