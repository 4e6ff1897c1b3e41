package machine

import (
	"time"

	"github.com/locker/locker/backend"
)

const (
	// routineCheck is the longest that a key with waiters goes without a look. It may
	// have been freed behind the store's back.
	routineCheck = 4 * time.Second
	// quickCheck is the time between looks while a spared waiter or a guard is in the way.
	quickCheck = 250 * time.Millisecond
)

// Advance is for a key that is due. Besides handing the key on, it clears the
// forgotten places from the head of a queue that does not move.
func (s *Step) Advance() {
	for w := range s.key.queue.all {
		if w.unread > 0 || s.partition.address(w.req.Place.Address, s.now) != nil || s.partition.spares(nil, s.now) {
			break
		}
		s.key.queue.leave(w.req.Token)
	}
	s.handOff()
}

// handOff ends every operation that may let a waiter in, now or sooner than was
// planned. The exception is Acquire, which advances the queue itself.
func (s *Step) handOff() {
	s.advance(nil)
	s.schedule()
	// Heartbeats are too far apart to catch a lapse on time, so the first waiter does.
	if w := s.key.queue.first(); w != nil && s.untilChange() <= backend.HeartbeatInterval {
		s.wake(w, nil)
	}
}

// advance gives claims to the first waiters for as long as they fit, and drops the
// places of dead clients on the way. The caller, unless it is nil, is a request for
// the key.
func (s *Step) advance(caller *backend.AcquireRequest) {
	k, p := s.key, s.partition
	// After a silence, the waiters may have died long ago. They are not spared if that
	// would turn a caller that does not wait away from a free key.
	spareNone := caller != nil && caller.Place.Attempt == 0 && p.silent(s.now)

	for w := range k.queue.all {
		if w.unread > 0 || !k.holders.haveRoom() {
			return
		}
		switch a := p.address(w.req.Place.Address, s.now); {
		case a == nil || !a.ends().After(s.now):
			if !spareNone && p.spares(a, s.now) {
				return
			}
			if a != nil {
				a.epoch = 0 // which tells the client, if it comes back
			}
		case p.Delay > 0 || !k.holders.admits(&w.req):
			return
		default:
			claim := s.grant(&w.req, 0, a.ends(), claimState(&w.req))
			// A waiter's new request learns of the claim from its answer. A late or repeated
			// one needs a wake-up, since nobody may be listening for that answer.
			if caller == nil || caller.Token != w.req.Token || caller.Place.Attempt <= w.req.Place.Attempt {
				s.wake(w, claim)
			}
		}
		k.queue.leave(w.req.Token)
	}
}

// claimState says whether a waiter may use its claim without asking again. It may
// not if the claim would outlast its TTL. A waiter for Once must look for a record.
func claimState(req *backend.AcquireRequest) state {
	if req.Place.AskFirst || req.Once || req.TTL < backend.AddressLife {
		return claimed
	}
	return held
}

// untilChange returns how soon the first waiter may get the key with no release. The
// key has waiters, and has been advanced.
func (s *Step) untilChange() time.Duration {
	h := s.key.holders.soonest()
	switch a, room := s.firstAddress(), s.key.holders.haveRoom(); {
	case room && s.partition.Delay > 0:
		return s.partition.Delay
	case h == nil || h.draining || room && (a == nil || !a.ends().After(s.now)):
		return quickCheck
	}
	return h.ends.Sub(s.now)
}

func (s *Step) firstAddress() *address {
	return s.partition.address(s.key.queue.first().req.Place.Address, s.now)
}

// schedule sets when the key is next due. That is a heartbeat before a lease lapses,
// which leaves time to wake the first waiter, and then again at the lapse.
func (s *Step) schedule() {
	if s.key.queue.len() == 0 {
		return
	}
	wait := s.untilChange()
	if wait > backend.HeartbeatInterval {
		wait = min(wait-backend.HeartbeatInterval, routineCheck)
	}
	// If the first waiter dies, those behind it may fit beside the holders.
	if a := s.firstAddress(); s.key.holders.haveRoom() && a != nil && a.ends().After(s.now) {
		wait = min(wait, a.ends().Sub(s.now))
	}
	s.key.due = s.now.Add(wait)
}

// wake tells a waiter to ask again, or that it has a claim that it can use.
func (s *Step) wake(w *waiter, claim *holder) {
	a := s.partition.address(w.req.Place.Address, s.now)
	if a == nil {
		return // its next heartbeat finds a new epoch
	}
	wake := backend.Wake{Token: w.req.Token, Key: s.name, Attempt: w.req.Place.Attempt, Beat: a.beat}
	if claim != nil && claim.state == held {
		wake.Claim, wake.Fence = backend.AddressLife, claim.fence
	}
	a.post(wake)
	s.Wakes = append(s.Wakes, Notice{w.req.Place.Address, wake})
}
