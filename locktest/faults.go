package locktest

import (
	"slices"

	"github.com/locker/locker"
)

// CutOff disconnects one client from the store until [Store.Reconnect]. Its requests fail
// at once with [locker.ErrUnavailable], and it hears no wake-ups or notices. Its holders
// are told of a loss when their leases run out. Other clients go on.
//
// It fails the test unless the client came from this store's [Store.Client], and is
// connected.
func (s *Store) CutOff(client *locker.Client) {
	s.t.Helper()
	s.move("CutOff", client, cutOff, connected)
}

// Reconnect undoes [Store.CutOff]. It fails the test unless the client is cut off.
func (s *Store) Reconnect(client *locker.Client) {
	s.t.Helper()
	s.move("Reconnect", client, connected, cutOff)
}

// Crash stops one client as if its process was killed. Nothing more of it reaches the
// store, not even a release. So its leases lapse at their TTL, and its places in queues
// go within 5 seconds. Its locks do not count as leaks.
//
// The goroutines that used the client still run. So that they can end, Crash closes it:
// their waits and their locks' contexts end with [locker.ErrClosed].
//
// It fails the test if the client did not come from this store's [Store.Client], or has
// crashed already.
func (s *Store) Crash(client *locker.Client) {
	s.t.Helper()
	if !s.move("Crash", client, crashed, connected, cutOff) {
		return
	}
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		_ = client.Close()
	}()
	// Close would wait for holders that may never unlock. Unlock for them, but only once it
	// has given their contexts the cause.
	locks := s.removeLocks(client)
	for _, lock := range locks {
		select {
		case <-lock.Context().Done():
		case <-closed: // middleware got this lock from another client
		}
	}
	for _, lock := range locks {
		_ = lock.Unlock()
	}
	<-closed
}

// move puts the client's link in a new state, or fails the test if the link is in none of
// the states from.
func (s *Store) move(method string, client *locker.Client, to state, from ...state) bool {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	switch l := s.links[client]; {
	case l == nil:
		s.t.Errorf("locktest: %s: the client is not from this store's Client method", method)
	case !slices.Contains(from, l.state):
		s.t.Errorf("locktest: %s: the client %s", method, l.state)
	default:
		l.enter(to)
		return true
	}
	return false
}

// removeLocks returns the client's locks, and stops tracking them.
func (s *Store) removeLocks(client *locker.Client) (locks []*locker.Lock) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for lock, taken := range s.locks {
		if taken.link == s.links[client] {
			locks = append(locks, lock)
			delete(s.locks, lock)
		}
	}
	return locks
}
