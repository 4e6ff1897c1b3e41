package sqlstore

import (
	"time"

	"github.com/locker/locker/internal/engine/rpc"
)

// Clients that lose a key to each other would go on losing if they all tried again at once, and a
// distant one would never win. So a commit that loses books a turn: a short time that follows the
// turns of others. Its client tries again then. While any turn is booked, the clients that have none
// book one too, rather than try.
//
// Turns are only a courtesy, and safety rests on the version. A client that dies or freezes holds
// the others up for no longer than its own turn.
const (
	// A client's first turn is this long. Each time that it loses in its turn, its next is
	// turnGrowth times longer, but not much longer than a try takes it.
	firstTurn   = 4 * time.Millisecond
	turnGrowth  = 3
	longestTurn = 500 * time.Millisecond

	// fullyBooked is the wait beyond which a client books no turn. Its calls might be gone by then.
	fullyBooked = 1500 * time.Millisecond
	// bookingLimit is the wait beyond which bookings are void, as after the clock has stepped back.
	bookingLimit = 4 * time.Second
)

// turns are those of one lane. Only its one sender uses them.
type turns map[hash]*turn

type turn struct {
	begins time.Time // by the local clock
	ends   micros    // by the server's
	length micros
	used   bool
}

// bookedFor returns the time until the end of the last turn.
func bookedFor(booked, now micros) micros {
	if booked < now || (booked-now).duration() > bookingLimit {
		return 0
	}
	return booked - now
}

// plan fills in what a change does about turns, or else returns how long it must wait. The load
// of its key took so long.
func (t turns) plan(change *keyChange, loaded *keyRow, now micros, took time.Duration) (wait time.Duration) {
	others := bookedFor(loaded.booked, now).duration()
	change.turnTime = toMicros(firstTurn)
	switch own := t[change.hash]; {
	case own != nil && (!own.used || now < own.ends):
		change.ownTurn = own.ends
		change.turnTime = toMicros(min(turnGrowth*own.length.duration(), firstTurn+4*took, longestTurn))
		return time.Until(own.begins)
	case others > fullyBooked:
		return rpc.Jitter(others / 2)
	}
	change.yields = others > 0
	return 0
}

// book notes the turn that a change has booked, and returns the time until it begins.
func (t turns) book(change *keyChange, ends, now micros) time.Duration {
	wait := (ends - change.turnTime - now).duration()
	t[change.hash] = &turn{begins: time.Now().Add(wait), ends: ends, length: change.turnTime}
	return wait
}

// use notes that the lane has won the key.
func (t turns) use(h hash) {
	if own := t[h]; own != nil {
		own.used = true
	}
}

func (t turns) forgetOld() {
	for h, own := range t {
		if time.Since(own.begins) > bookingLimit {
			delete(t, h)
		}
	}
}
