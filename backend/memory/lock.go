package memory

import (
	"slices"
	"time"

	"github.com/locker/locker/backend"
)

// lock is all that is known of one key.
type lock struct {
	mode    backend.Mode // the holders', if there are any
	holders []*holder

	waiters   []*waiter // in order of arrival
	queueEnds time.Time

	doneBy   string // the token that left a record for Once, if one stands
	doneEnds time.Time
}

type holder struct {
	token    string
	state    state
	fence    int64
	metadata string
	ends     time.Time
}

type state int

const (
	held      state = iota
	claimed         // handed to a waiter for longer than the TTL that it wants
	lingering       // released, and kept for a minimum hold
)

// expire forgets what has lapsed. The other methods count on it having run.
func (l *lock) expire(now time.Time) {
	l.holders = slices.DeleteFunc(l.holders, func(h *holder) bool { return !h.ends.After(now) })
	if !l.queueEnds.After(now) {
		l.waiters = nil
	}
	if !l.doneEnds.After(now) {
		l.doneBy = ""
	}
}

func (l *lock) idle() bool {
	return len(l.holders) == 0 && len(l.waiters) == 0 && l.doneBy == ""
}

// find returns the holder with this token, or nil.
func (l *lock) find(token string) *holder {
	for _, h := range l.holders {
		if h.token == token {
			return h
		}
	}
	return nil
}

// admits reports whether the key has room for one more holder of this mode.
func (l *lock) admits(mode backend.Mode) bool {
	return len(l.holders) == 0 || mode == l.mode && (mode.Shared || len(l.holders) < mode.Permits)
}

func (l *lock) add(mode backend.Mode, h *holder) {
	l.mode, l.holders = mode, append(l.holders, h)
}

func (l *lock) drop(token string) {
	l.holders = slices.DeleteFunc(l.holders, func(h *holder) bool { return h.token == token })
}

// soonest describes the holder whose lease ends first, if there is one.
func (l *lock) soonest(now time.Time) backend.Holder {
	if len(l.holders) == 0 {
		return backend.Holder{}
	}
	return slices.MinFunc(l.holders, func(a, b *holder) int { return a.ends.Compare(b.ends) }).describe(now)
}

func (h *holder) describe(now time.Time) backend.Holder {
	return backend.Holder{Fence: h.fence, Metadata: h.metadata, TTL: h.ends.Sub(now)}
}

// extend makes the lease last until ends, unless it lasts longer already.
func (h *holder) extend(ends time.Time) {
	if ends.After(h.ends) {
		h.ends = ends
	}
}
