package locktest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/locker/locker"
)

// cleanUp closes the clients, and describes the leaked locks in the order in which they
// were taken.
func (s *Store) cleanUp() []string {
	deadline := time.Now().Add(s.grace)
	s.reconnectAll() // or Close would wait for releases that cannot get through

	// Closing a client tells its holders to stop, which would hide that the test left them
	// at work. So look for those first.
	leaked := s.awaitNone(deadline, atWork)
	s.closeAll()
	maps.Copy(leaked, s.awaitNone(deadline, neverUnlocked))

	var leaks []string
	byAge := func(a, b *locker.Lock) int { return cmp.Compare(leaked[a].at, leaked[b].at) }
	for _, lock := range slices.SortedFunc(maps.Keys(leaked), byAge) {
		leaks = append(leaks, describe(lock, leaked[lock]))
	}
	return leaks
}

// neverUnlocked reports whether a lock of a closed client was neither unlocked nor
// detached. Its context cannot show that, since it keeps its first cause. Extend can: on
// a closed client it sends nothing, and returns ErrLost only after Unlock or Detach.
func neverUnlocked(lock *locker.Lock) bool {
	return !errors.Is(lock.Extend(context.Background(), shortestTTL), locker.ErrLost)
}

// awaitNone waits until no lock matches, and returns those that still do at the deadline.
func (s *Store) awaitNone(deadline time.Time, matches func(*locker.Lock) bool) map[*locker.Lock]taken {
	for {
		time.Sleep(time.Millisecond) // first, so that in fake time all other goroutines have settled
		late := time.Now().After(deadline)
		s.mu.Lock()
		locks := maps.Clone(s.locks)
		s.mu.Unlock()
		maps.DeleteFunc(locks, func(lock *locker.Lock, _ taken) bool { return !matches(lock) })
		if len(locks) == 0 || late {
			return locks
		}
	}
}

func (s *Store) reconnectAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.links {
		if l.state == cutOff {
			l.enter(connected)
		}
	}
}

func (s *Store) closeAll() {
	var closing sync.WaitGroup
	s.mu.Lock()
	s.ended = true
	for client := range s.links {
		closing.Go(func() { _ = client.Close() })
	}
	s.mu.Unlock()
	closing.Wait()
}

func describe(lock *locker.Lock, taken taken) string {
	keys := lock.Keys()
	for i, key := range keys {
		keys[i] = fmt.Sprintf("%.100q", key)
	}
	text := "leaked the lock on " + strings.Join(keys, ", ")
	if site := taken.stack.site(); site != "" {
		text += ", taken at " + site
	}
	if errors.Is(context.Cause(lock.Context()), locker.ErrLost) {
		return text + "; it was lost, and still needs its Unlock"
	}
	return text + "; unlock it before the test ends"
}
