package locktest

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
)

// shortestTTL is the least that [locker.Lock.Extend] accepts.
const shortestTTL = 10 * time.Millisecond

// lease names one holder's lease at the store.
type lease struct {
	key   string
	fence int64
}

// Lose takes key away from all its holders, and tells them, even those that are cut
// off. When it returns, their contexts have ended with [locker.ErrLost] as the cause,
// and so have those of the locks taken under them. Only then can the next waiter get
// the key.
//
// It fails the test if nobody holds key. The key is the one that the store sees, after
// any middleware has rewritten it.
func (s *Store) Lose(key string) {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	var holders []*locker.Lock
	for lock := range s.locks {
		if atWork(lock) && slices.Contains(lock.Keys(), key) {
			holders = append(holders, lock)
		}
	}
	if len(holders) == 0 && len(s.leases(key)) == 0 {
		s.failNotHeld("Lose", key)
		return
	}
	s.clock++
	s.lostAt[key] = s.clock
	for _, lock := range holders {
		tell(lock, key)
	}
	s.drop(key)
}

// LoseSilently takes key away from all its holders without telling them, and the next
// waiter gets it. They go on as a process does that was paused just after it checked its
// lock: their contexts last, and their renewals seem to succeed, however much time passes.
// They get [locker.ErrLost] from [Store.Guard] and from Unlock. As on a real store, a local
// hand-off passes the lost lease on until its turn is over, and only Guard shows that.
//
// It fails the test if nobody holds key.
func (s *Store) LoseSilently(key string) {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	leases := s.leases(key)
	if len(leases) == 0 {
		s.failNotHeld("LoseSilently", key)
		return
	}
	for _, lease := range leases {
		s.silenced[lease] = true
	}
	s.drop(key)
}

func (s *Store) failNotHeld(method, key string) {
	s.t.Helper()
	list, _ := s.memory.Features().List(context.Background(), backend.ListRequest{}) // memory does not fail
	var held []string
	for _, state := range list.States {
		if len(s.leases(state.Key)) > 0 {
			held = append(held, state.Key)
		}
	}
	s.t.Errorf("locktest: %s(%.100q): nobody holds the key; check its name, and wait until it is locked. Held keys: %.100q", method, key, held)
}

// leases returns the leases on key, leaving out minimum holds that have outlasted their
// holders.
func (s *Store) leases(key string) (leases []lease) {
	state, _ := s.memory.Features().Inspect(context.Background(), backend.InspectRequest{Key: key}) // memory does not fail
	for _, holder := range state.Holders {
		if !holder.Released {
			leases = append(leases, lease{key, holder.Fence})
		}
	}
	return leases
}

// drop ends the leases on key, and hands it to the next waiter.
func (s *Store) drop(key string) {
	s.memory.Lose(key)
	// Any release makes the store look at the queue. Waiters would otherwise take up to a second.
	_ = s.memory.Release(context.Background(), backend.ReleaseRequest{Key: key, Token: "nobody"})
}

// lostKey is the context key under which tell names the key that is lost.
type lostKey struct{}

// tell ends the lock's contexts because key is lost. It has the client ask for an
// extension, which answerTell refuses. That runs no hook and takes no time, so the caller
// may hold the store's mutex.
func tell(lock *locker.Lock, key string) {
	ctx := lock.Context()
	err := lock.Extend(context.WithValue(ctx, lostKey{}, key), shortestTTL)
	if errors.Is(err, locker.ErrLost) || errors.Is(err, locker.ErrClosed) {
		// Another goroutine may have found the loss first. Fence waits until that one has
		// ended the contexts of the nested locks too.
		<-ctx.Done()
		_, _ = locker.Fence(ctx, key)
	}
}

// answerTell returns the answer to a request from tell, and nil for any other request.
func answerTell(ctx context.Context, req backend.ExtendRequest) error {
	key, telling := ctx.Value(lostKey{}).(string)
	switch {
	case !telling:
		return nil
	case req.Key == key:
		return backend.ErrLost
	}
	// This is another key of the same lock. Let the loss cancel its request, so that hooks
	// hear of no extension that the test did not make.
	<-ctx.Done()
	return ctx.Err()
}
