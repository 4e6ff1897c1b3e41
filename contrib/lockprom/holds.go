package lockprom

import (
	"cmp"
	"container/list"
	"slices"
	"sync"
	"time"

	"github.com/locker/locker"
)

// holds records when each current hold began, for lock_longest_hold_seconds. It uses only
// the events that begin and end a hold. Those of renewals would not do: a lock may have
// none, and they may be dropped.
type holds struct {
	mu     sync.Mutex
	starts list.List // of time.Time, oldest first
	// byID points into starts. It can have several holds for one ID, because an ID is unique
	// only within a client, and clients may share a hook.
	byID map[holdID][]*list.Element
}

type holdID struct {
	call uint64
	key  string
}

func newHolds() *holds {
	return &holds{byID: make(map[holdID][]*list.Element)}
}

func (h *holds) begin(e locker.Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	id := holdID{e.ID, e.Key}
	h.byID[id] = append(h.byID[id], h.starts.PushBack(time.Now()))
}

// end forgets the hold that e ends. If several have its ID and key, it picks the one whose
// age is nearest to e.Hold.
func (h *holds) end(e locker.Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	id := holdID{e.ID, e.Key}
	same := h.byID[id]
	if len(same) == 0 {
		return
	}
	ended := slices.MinFunc(same, func(a, b *list.Element) int {
		return cmp.Compare((age(a) - e.Hold).Abs(), (age(b) - e.Hold).Abs())
	})
	h.starts.Remove(ended)
	if len(same) == 1 {
		delete(h.byID, id)
	} else {
		h.byID[id] = slices.DeleteFunc(same, func(start *list.Element) bool { return start == ended })
	}
}

// longest returns the age of the oldest hold, or 0 if there is none.
func (h *holds) longest() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.starts.Len() == 0 {
		return 0
	}
	return age(h.starts.Front())
}

func age(start *list.Element) time.Duration { return time.Since(start.Value.(time.Time)) }
