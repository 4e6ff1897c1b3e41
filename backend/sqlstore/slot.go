package sqlstore

import (
	"time"

	"github.com/locker/locker/internal/engine/rpc"
)

// Clients that lose a key to each other would go on losing if they all tried again at once, and a
// distant one would never win. So a commit that loses books a slot: a short time that follows the
// slots of others. Its client tries again then. While any slot is booked, the clients that have none
// book one too, rather than try.
//
// Slots are only a courtesy, and safety rests on the version. A client that dies or freezes holds
// the others up for no longer than its own slot.
const (
	// A client's first slot is this long. Each time that it loses in its slot, its next is
	// slotGrowth times longer, up to a few times what its load took.
	firstSlot   = 4 * time.Millisecond
	slotGrowth  = 3
	longestSlot = 500 * time.Millisecond

	// fullyBooked is the wait beyond which a client books no slot. Its calls might be gone by then.
	fullyBooked = 1500 * time.Millisecond
	// bookingLimit is the wait beyond which bookings are void, as after the clock has stepped back.
	bookingLimit = 4 * time.Second
)

// slots are those of one lane. Only its one sender uses them.
type slots map[hash]*slot

type slot struct {
	begins time.Time // by the local clock
	ends   micros    // by the server's
	length micros
	used   bool
}

// bookedFor returns the time until the end of the last slot.
func bookedFor(booked, now micros) micros {
	if booked < now || (booked-now).duration() > bookingLimit {
		return 0
	}
	return booked - now
}

// plan fills in what a change does about slots, or else returns how long it must wait. The load
// of its key took so long.
func (t slots) plan(change *keyChange, loaded *keyRow, now micros, took time.Duration) (wait time.Duration) {
	others := bookedFor(loaded.booked, now).duration()
	change.slotTime = toMicros(firstSlot)
	switch own := t[change.hash]; {
	case own != nil && (!own.used || now < own.ends):
		change.ownSlot = own.ends
		change.slotTime = toMicros(min(slotGrowth*own.length.duration(), firstSlot+4*took, longestSlot))
		return time.Until(own.begins)
	case others > fullyBooked:
		return rpc.Jitter(others / 2)
	}
	change.yields = others > 0
	return 0
}

// book notes the slot that a change has booked, and returns the time until it begins.
func (t slots) book(change *keyChange, ends, now micros) time.Duration {
	wait := (ends - change.slotTime - now).duration()
	t[change.hash] = &slot{begins: time.Now().Add(wait), ends: ends, length: change.slotTime}
	return wait
}

// use notes that the lane has won the key.
func (t slots) use(h hash) {
	if own := t[h]; own != nil {
		own.used = true
	}
}

func (t slots) forgetOld() {
	for h, own := range t {
		if time.Since(own.begins) > bookingLimit {
			delete(t, h)
		}
	}
}
