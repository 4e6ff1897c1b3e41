package locker

import "errors"

// hold is one Lock's share in a lease.
//
// A hold admits one nested hold at a time, so the holds of a lease form a
// stack. One that is unlocked stays there until all above it are unlocked too,
// and the key is released when the stack is empty.
type hold struct {
	lock     *Lock
	unlocked bool
	// door is full while a nested hold is admitted. Goroutines that share this
	// hold's context queue up on it. It is made for the first of them.
	door chan struct{}
}

// errUnlocked means that a hold was unlocked while a nested one was asked for.
var errUnlocked = errors.New("the enclosing hold was unlocked")

// find returns lock's hold, unless it is unlocked. The caller holds l.mu.
func (l *lease) find(lock *Lock) *hold {
	for i := len(l.holds) - 1; i >= 0; i-- {
		if h := &l.holds[i]; h.lock == lock && !h.unlocked {
			return h
		}
	}
	return nil
}

// door returns the door of outer's hold, or nil if that is unlocked.
func (l *lease) door(outer *Lock) chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	h := l.find(outer)
	if h == nil {
		return nil
	}
	if h.door == nil {
		h.door = make(chan struct{}, 1)
	}
	return h.door
}

// enter adds a hold for lock, which has passed outer's door.
func (l *lease) enter(outer, lock *Lock) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.cause != nil:
		return l.cause
	case l.client.life.open.Err() != nil:
		return ErrClosed
	case l.state != leaseHeld || l.find(outer) == nil:
		return errUnlocked
	}
	l.holds = append(l.holds, hold{lock: lock})
	return nil
}

// leave unlocks lock's hold and reports whether none is left. The caller holds
// l.mu.
func (l *lease) leave(lock *Lock) bool {
	l.find(lock).unlocked = true
	n := len(l.holds)
	for n > 0 && l.holds[n-1].unlocked {
		n--
	}
	if n > 0 && n < len(l.holds) {
		<-l.holds[n-1].door // filled by the hold that has just gone
	}
	clear(l.holds[n:])
	l.holds = l.holds[:n]
	return n == 0
}

// endHolds ends the context of every hold. The caller holds l.mu.
func (l *lease) endHolds(cause error) {
	for _, h := range l.holds {
		h.lock.end(cause)
	}
}
