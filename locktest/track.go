package locktest

import (
	"context"
	"errors"

	"github.com/locker/locker"
)

// taken says who took a lock, when and where.
type taken struct {
	link  *link
	at    uint64 // by the store's clock
	stack stack
}

// track is middleware that shows the store each lock of the link's client.
func (l *link) track(next locker.Locker) locker.Locker {
	s := l.store
	return locker.Func(func(ctx context.Context, req locker.Request) (*locker.Lock, error) {
		began := s.now()
		lock, err := next.Acquire(ctx, req)
		if lock != nil && !s.add(lock, l, began) {
			_ = lock.Unlock() // so that the client can finish closing
			return nil, errCrashed
		}
		return lock, err
	})
}

func (s *Store) now() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.clock
}

// add notes a lock whose call began at the given time. It returns false if the client
// has crashed meanwhile.
func (s *Store) add(lock *locker.Lock, l *link, began uint64) bool {
	stack := callers()
	s.mu.Lock()
	defer s.mu.Unlock()
	if l.state == crashed {
		return false
	}
	if _, known := s.locks[lock]; !known {
		context.AfterFunc(lock.Context(), func() { s.forgetIfUnlocked(lock) })
	}
	s.clock++
	s.locks[lock] = taken{link: l, at: s.clock, stack: stack}

	// Lose may have come after the grant, while there was no lock to tell yet.
	for _, key := range lock.Keys() {
		if s.lostAt[key] > began && s.verdict(lock.Context(), key) != nil {
			tell(lock, key)
		}
	}
	return true
}

// forgetIfUnlocked keeps a long test from collecting every lock that it took. A lock
// whose context ended for another reason has yet to be unlocked.
func (s *Store) forgetIfUnlocked(lock *locker.Lock) {
	if errors.Is(context.Cause(lock.Context()), context.Canceled) {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.locks, lock)
	}
}

// atWork reports whether the lock's holder has neither unlocked it nor been told to stop.
func atWork(lock *locker.Lock) bool { return lock.Context().Err() == nil }
