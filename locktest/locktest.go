// Package locktest is for tests of code that takes locks. A [Store] gives the code
// real clients on a store in memory, stages the failures that it must survive, and
// fails the test if it leaks a lock.
//
//	store := locktest.New(t)
//	locks := store.Client()
//
//	err := locks.Do(t.Context(), "lock:report", func(ctx context.Context) error {
//		store.Lose("lock:report")
//		return report(ctx) // ctx has ended, with locker.ErrLost as its cause
//	})
//
// It works in real time, and in the fake time of [testing/synctest] if [New] is
// called inside the bubble.
package locktest

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/memory"
)

// Store keeps the locks of one test. Its methods may be called from any goroutine.
// They report misuse with [testing.TB.Errorf], so the test goes on.
type Store struct {
	t      testing.TB
	memory *memory.Backend
	grace  time.Duration // how long the clean-up waits for locks to be unlocked

	// mu guards what follows, and every link. It is held during each request to
	// memory, so a staged failure happens between two requests.
	mu       sync.Mutex
	links    map[*locker.Client]*link
	locks    map[*locker.Lock]taken // those that may not have been unlocked
	clock    uint64                 // counts the locks taken and the calls of Lose, to order them
	lostAt   map[string]uint64      // when Lose was last called for each key
	silenced map[lease]bool         // the leases that LoseSilently dropped
	ended    bool                   // the clean-up has closed the clients, or is about to
}

// New returns a store in which every key is free.
//
// When the test ends, the store closes its clients, and fails the test for each lock
// that was neither unlocked nor detached. That includes a lock that was lost, or whose
// client was closed, but not one whose client crashed. Goroutines that stop when the
// test's context ends have 5 seconds to unlock.
func New(t testing.TB) *Store {
	t.Helper()
	s := &Store{
		t: t, memory: memory.New(), grace: 5 * time.Second,
		links:    make(map[*locker.Client]*link),
		locks:    make(map[*locker.Lock]taken),
		lostAt:   make(map[string]uint64),
		silenced: make(map[lease]bool),
	}
	t.Cleanup(func() {
		t.Helper()
		for _, leak := range s.cleanUp() {
			t.Errorf("locktest: %s", leak)
		}
	})
	return s
}

// Client returns a new client of the store. Each client stands for one process. The
// test need not close it.
func (s *Store) Client(opts ...locker.Option) *locker.Client {
	s.t.Helper()
	l := newLink(s)
	// The caller's middleware may take locks that it does not return, and return nested
	// ones that it did not take. So the store looks on both sides of it.
	track := []locker.Option{locker.WithMiddleware(l.track)}
	client := locker.New(l, slices.Concat(track, opts, track)...)

	s.mu.Lock()
	s.links[client] = l
	ended := s.ended
	s.mu.Unlock()
	if ended {
		_ = client.Close()
		s.t.Errorf("locktest: Client: the store's test has ended; call New in each test")
	}
	return client
}
