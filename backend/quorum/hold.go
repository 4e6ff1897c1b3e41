package quorum

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
)

// hold is what is known of one token, from its first request to its release.
type hold struct {
	expiry *time.Timer   // removes the hold from the ledger
	slack  time.Duration // outlasts any request

	mu        sync.Mutex
	seats     []seat    // by node
	grant     *grant    // nil until a majority has granted the key
	ends      time.Time // of the longest lease that a majority confirmed
	abandoned bool      // the caller was told to send no further acquire
	released  bool      // no further acquire may be sent
}

// grant is what it takes to restore a lease on a node.
type grant struct {
	fence    int64
	metadata string
}

// seat is a hold's standing on one node.
type seat struct {
	acquires *sync.WaitGroup // those in flight; nil before the first
	pending  int             // how many those are
	granted  bool
	fence    int64 // the node's own, which need not be the quorum's
	doubt    bool  // an acquire may have run, or may yet run, unseen
}

// taken reports whether the node may have the token, as far as the acquires
// that have ended tell.
func (s seat) taken() bool { return s.granted || s.doubt }

func (h *hold) seat(node int) seat {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.seats[node]
}

// touch keeps the hold in the ledger for its lease and one more request. It
// reports false, and does nothing, if the hold has been released.
func (h *hold) touch() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.released {
		h.expiry.Reset(max(time.Until(h.ends), 0) + h.slack)
	}
	return !h.released
}

// reopen notes a call to Acquire, and returns the fence of an earlier one.
func (h *hold) reopen() (fence int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.abandoned = false
	if h.grant == nil {
		return 0
	}
	return h.grant.fence
}

// beginAcquire reports whether an acquire may be sent to the node. If so,
// endAcquire must follow.
func (h *hold) beginAcquire(node int) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.released {
		return false
	}
	s := &h.seats[node]
	if s.acquires == nil {
		s.acquires = new(sync.WaitGroup)
	}
	s.acquires.Add(1)
	s.pending++
	return true
}

func (h *hold) endAcquire(node int, res backend.AcquireResult, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := &h.seats[node]
	if err == nil && res.Outcome == backend.Granted {
		s.granted, s.fence = true, max(s.fence, res.Fence) // answers may cross
	}
	s.doubt = s.doubt || rpc.InDoubt(err) || res.Abandon
	s.pending--
	s.acquires.Done()
}

// contradicts reports whether the key was granted with a fence other than this.
// A fence of 0 matches any.
func (h *hold) contradicts(fence int64) bool {
	g, _ := h.lease()
	return g != nil && fence != 0 && fence != g.fence
}

// fenceOn returns the node's own fence, since only a majority has the quorum's.
func (h *hold) fenceOn(node int, quorums int64) int64 { return cmp.Or(h.seat(node).fence, quorums) }

func (h *hold) raiseFence(node int, fence int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.seats[node].fence = max(h.seats[node].fence, fence)
}

// forgetFence is for a node that has lost the lease, and maybe its counter too,
// so that its next fence may be smaller than its last.
func (h *hold) forgetFence(node int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.seats[node].fence = 0
}

// confirm notes that a majority holds the key until ends. If g is nil, the
// grant stays as it was. Without one there is nothing to restore, and so no
// reason to remember the hold for the length of a lease.
func (h *hold) confirm(g *grant, ends time.Time) {
	defer h.touch()
	h.mu.Lock()
	defer h.mu.Unlock()
	if g != nil {
		h.grant = g
	}
	if h.grant != nil && ends.After(h.ends) {
		h.ends = ends
	}
}

// lease returns the grant, if there is one, and what is left of it.
func (h *hold) lease() (*grant, time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.grant, time.Until(h.ends)
}

// abandon ends an Acquire that failed. It reports whether a node may be left
// with the token, which it may if some have not answered.
func (h *hold) abandon(allAnswered bool) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.abandoned = !allAnswered || slices.ContainsFunc(h.seats, seat.taken)
	return h.abandoned
}

// release stops further acquires, and reports whether the hold was abandoned.
func (h *hold) release() (abandoned bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.released = true
	h.expiry.Stop()
	return h.abandoned
}

// neverGranted counts the nodes that gave no answer, and are known never to have
// granted the token.
func (h *hold) neverGranted(answered []bool) (n int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.grant == nil {
		return 0 // the seats may not tell the whole story
	}
	for node, s := range h.seats {
		if !answered[node] && !s.taken() && s.pending == 0 {
			n++
		}
	}
	return n
}

// heardFromGrantors reports whether every node that granted the key has voted.
// Undoing a partial grant is all about those, though they are a minority.
func (h *hold) heardFromGrantors(heard []bool) bool {
	for node, ok := range heard {
		if !ok && h.seat(node).granted {
			return false
		}
	}
	return true
}

// finalSeat waits for a released hold's acquires on the node to end.
func (h *hold) finalSeat(node int) seat {
	if acquires := h.seat(node).acquires; acquires != nil {
		acquires.Wait()
	}
	return h.seat(node)
}
