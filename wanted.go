package locker

import "context"

// Wanted returns a channel that is closed once another call waits for one of the
// lock's keys: usually within 100 ms, and otherwise within about a second. If one
// waits already, that takes one round trip. A call that does not wait, such as
// [Client.TryLock], does not count.
//
// It is a hint that the holder should finish, and takes nothing away. The waiter may
// have given up or died since. Unlock and a loss leave the channel open, so select on
// [Lock.Context] too.
//
// A lock costs nothing extra until Wanted is called. From then until the channel is
// closed or the lock's context ends, each key costs a subscription and a request a
// second. Where the store cannot send notices, the client polls instead.
//
// Wanted needs a store with a queue. A quorum has none, so there the channel is never
// closed for another client's call.
func (l *Lock) Wanted() <-chan struct{} {
	l.mu.Lock()
	first := l.wanted == nil
	if first {
		l.wanted = make(chan struct{})
	}
	wanted := l.wanted
	l.mu.Unlock()

	if held := l.Context(); first && held.Err() == nil {
		for i := range l.holds {
			l.client().life.Go(func() { l.holds[i].awaitWaiter(held, wanted) })
		}
	}
	return wanted
}

// markWanted closes the channel of Wanted, if the holder has asked for it.
func (l *Lock) markWanted() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.wanted != nil && !isClosed(l.wanted) {
		close(l.wanted)
	}
}

// awaitWaiter marks the lock as wanted when a call waits for the hold's key. A call can
// wait in three places: inside a hold that it re-enters, in a group that shares this
// hold's turn, or in the store's queue.
func (h *hold) awaitWaiter(held context.Context, wanted <-chan struct{}) {
	if !h.blocksEntrant() {
		queued, stop := h.grant.client.watchQueue(h.key())
		defer stop()
		select {
		case <-held.Done():
			return
		case <-wanted:
		case <-h.grant.Turn.Wanted():
		case <-queued:
		}
	}
	if held.Err() == nil {
		h.lock.markWanted()
	}
}

// blocksEntrant reports whether a call waits to re-enter a hold that h is nested in. A
// call that starts to wait later announces itself with markNestedLocked.
func (h *hold) blocksEntrant() bool {
	h.grant.mu.Lock()
	defer h.grant.mu.Unlock()
	for outer := h.parent; outer != nil; outer = outer.parent {
		if len(outer.nest.waiting) > 0 {
			return true
		}
	}
	return false
}

// markNestedLocked marks all the locks that are nested in h as wanted.
func (h *hold) markNestedLocked() {
	if h.nest == nil {
		return
	}
	for _, inner := range h.nest.inside {
		if !inner.unlocked {
			inner.lock.markWanted()
		}
		inner.markNestedLocked()
	}
}
