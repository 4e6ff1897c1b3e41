package quorum

import (
	"sync"
	"time"
)

// ledger is what a Backend remembers between calls. Exclusion never depends on
// it: it orders the requests that outlive their calls, and makes repair possible.
type ledger struct {
	mu       sync.Mutex
	holds    map[holdID]*hold
	releases map[lane]chan struct{} // closed when the lane's releases so far have been tried
}

func newLedger() *ledger {
	return &ledger{holds: make(map[holdID]*hold), releases: make(map[lane]chan struct{})}
}

type holdID struct{ key, token string }

// lane is one key on one node.
type lane struct {
	key  string
	node int
}

// hold returns the token's hold, which is new if the ledger has none. A hold
// that is never released is forgotten once its lease and its requests are over.
func (b *Backend) hold(key, token string) *hold {
	l, id := b.ledger, holdID{key, token}
	l.mu.Lock()
	defer l.mu.Unlock()
	h := l.holds[id]
	if h == nil {
		h = &hold{seats: make([]seat, len(b.nodes)), slack: 2 * b.timeout}
		h.expiry = time.AfterFunc(h.slack, func() { l.expire(id, h) })
		l.holds[id] = h
	}
	h.touch()
	return h
}

// keep follows a grant. The hold may have expired during its own Acquire, as
// when the process was paused, and without it nothing could be repaired.
func (l *ledger) keep(id holdID, h *hold) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if h.touch() {
		l.holds[id] = h
	}
}

// expire is forget for the hold's timer, which may have fired just before a grant.
func (l *ledger) expire(id holdID, h *hold) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, left := h.lease(); left <= 0 && l.holds[id] == h {
		delete(l.holds, id)
	}
}

func (l *ledger) forget(id holdID, h *hold) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.holds[id] == h {
		delete(l.holds, id)
	}
}

// announceRelease notes that a release is on its way down a lane. Call the
// result when it has been tried.
func (l *ledger) announceRelease(at lane) (tried func()) {
	done := make(chan struct{})
	l.mu.Lock()
	defer l.mu.Unlock()
	earlier := l.releases[at]
	l.releases[at] = done

	finish := func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.releases[at] == done {
			delete(l.releases, at)
		}
		close(done)
	}
	if earlier == nil {
		return finish
	}
	return func() {
		go func() {
			<-earlier
			finish()
		}()
	}
}

// awaitReleases waits, up to limit, for the releases on their way down a lane, and
// reports whether they have been tried. An acquire that overtook them would find
// the key taken by a finished hold.
func (l *ledger) awaitReleases(at lane, limit time.Duration) bool {
	l.mu.Lock()
	done := l.releases[at]
	l.mu.Unlock()
	if done != nil {
		select {
		case <-done:
		case <-time.After(limit):
			return false
		}
	}
	return true
}
