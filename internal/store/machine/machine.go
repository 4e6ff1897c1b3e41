// Package machine defines the rules of a lock. An operation takes a key's state, a
// request and the time. It changes the state, and returns the result and the wake-ups.
// It reads no clock, takes no mutex and sends nothing.
//
// The memory backend and package sqlstore run these rules. Redis and PostgreSQL have them in
// Lua and in SQL, so that a request takes one round trip, and test/parity holds all to this one.
package machine

import (
	"time"

	"github.com/locker/locker/backend"
)

// Key is all that is known of one key. The zero Key is free.
type Key struct {
	holders    holders
	queue      *queue
	record     *record
	tombstones tokenSet
	due        time.Time
}

// Due returns when the key needs [Step.Advance], if it has waiters.
func (k *Key) Due() (time.Time, bool) { return k.due, k.queue.len() > 0 }

// Expire forgets what has lapsed, and reports whether that leaves nothing to keep.
func (k *Key) Expire(now time.Time) (empty bool) {
	k.holders.expire(now)
	k.tombstones.expire(now)
	if k.queue.len() == 0 || now.Sub(k.due) >= backend.AddressMemory {
		k.queue = nil // with no heartbeat for that long, all its waiters are forgotten
	}
	if k.record != nil && !k.record.expire(now) {
		k.record = nil
	}
	return k.holders.soonest() == nil && k.queue == nil && k.record == nil && len(k.tombstones.ends) == 0
}

// Step is one operation on a key, at one instant. After the operation, its exported
// fields say who is to be told.
type Step struct {
	// Wakes are for the listeners at their addresses.
	Wakes []Notice
	// Changed is for the key's watchers, and Broken for its holders.
	Changed, Broken bool

	now       time.Time
	name      string
	key       *Key
	partition *Partition
}

// Notice is a wake-up and where it goes.
type Notice struct {
	Address string
	Wake    backend.Wake
}

// Begin starts a step on one of the partition's keys.
func (p *Partition) Begin(name string, key *Key, now time.Time) Step {
	key.Expire(now)
	return Step{now: now, name: name, key: key, partition: p}
}

// drop ends a lease before its time.
func (s *Step) drop(h *holder) {
	s.key.holders.end(h, s.now)
	s.Changed = true
}
