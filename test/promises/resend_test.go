package promises

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/testkit/faultproxy"
)

// cuts break a connection after the server has run a request, and before. The
// client cannot tell them apart.
var cuts = []func(*faultproxy.Proxy, faultproxy.Match) *faultproxy.Rule{
	(*faultproxy.Proxy).CutReply,
	(*faultproxy.Proxy).DropRequest,
}

// overtake makes a copy of call's next request on key stay behind in the
// network, while the client sends it again. The test delivers it later.
func overtake[T any](s *scene, call func() T) (T, *faultproxy.Rule) {
	s.t.Helper()
	late := s.proxy.HoldRequest(onKey)
	result := inBackground(call)
	late.Wait(s.t)
	s.proxy.Cut()
	return receive(s.t, result), late
}

func TestSafeToResendAcquire(t *testing.T) {
	onEachCase(t, modes, func(t *testing.T, s *scene, mode locker.LockOption) {
		locks := s.client()
		for _, cut := range cuts {
			fault := cut(s.proxy, onKey)
			lock := s.hold(locks, mode)
			fault.Wait(t)
			s.requireHolders(lock)
			s.requireBusy(s.rival)

			require.NoError(t, lock.Unlock())
			assert.False(t, s.taken(), "one Unlock frees the key")
		}
	})
}

func TestSafeToResendRelease(t *testing.T) {
	onEachCase(t, modes, func(t *testing.T, s *scene, mode locker.LockOption) {
		locks := s.client()
		for _, cut := range cuts {
			lock := s.hold(locks, mode)
			fault := cut(s.proxy, onKey)
			require.NoError(t, lock.Unlock())
			fault.Wait(t)
			assert.False(t, s.taken())
		}
	})
}

func TestSafeToResendReleaseThatHandsOff(t *testing.T) {
	onOneAdapter(t, func(t *testing.T, s *scene) {
		lock := s.hold(s.client())
		next := s.enqueue(t.Context(), s.rival)
		last := s.enqueue(t.Context(), s.rival)

		fault := s.proxy.CutReply(onKey)
		require.NoError(t, lock.Unlock())
		fault.Wait(t)

		successor := s.granted(next)
		s.requireHolders(successor)
		assert.Empty(t, last, "the resend handed the key on a second time")
		require.NoError(t, successor.Unlock())
		s.granted(last)
	})
}

func TestSafeToResendJoiningTheQueue(t *testing.T) {
	onEachAdapter(t, func(t *testing.T, s *scene) {
		holder := s.hold(s.rival)
		fault := s.proxy.CutReply(onKey)
		pending := request(t.Context(), s.client())
		fault.Wait(t)
		s.awaitSubscriptions(1) // so the resend was answered
		assert.Equal(t, 1, s.inspect().Waiters)

		require.NoError(t, holder.Unlock())
		require.NoError(t, s.granted(pending).Unlock())
		assert.False(t, s.taken(), "the key went to a second place of the same call")
	})
}

func TestSafeToResendAcquireThatArrivesAfterUnlock(t *testing.T) {
	onEachCase(t, modes, func(t *testing.T, s *scene, mode locker.LockOption) {
		locks := s.client()
		result, late := overtake(s, func() outcome { return <-request(t.Context(), locks, mode) })
		require.NoError(t, s.keep(result).Unlock())

		late.Deliver(t)
		assert.False(t, s.taken())
	})
}

func TestSafeToResendReleaseThatArrivesAfterTheNextGrant(t *testing.T) {
	onEachCaseOnce(t, modes, func(t *testing.T, s *scene, mode locker.LockOption) {
		locks := s.client()
		err, late := overtake(s, s.hold(locks, mode).Unlock)
		require.NoError(t, err)
		next := s.hold(locks, mode)

		late.Deliver(t)
		s.requireHolders(next)
	})
}

func TestSafeToResendResume(t *testing.T) {
	onEachCaseOnce(t, modes, func(t *testing.T, s *scene, mode locker.LockOption) {
		locks := s.client()
		for _, cut := range cuts {
			first := s.hold(s.rival, mode)
			ticket, err := first.Detach(t.Context(), longTTL)
			require.NoError(t, err)

			fault := cut(s.proxy, onKey)
			resumed, err := locks.Resume(t.Context(), ticket)
			require.NoError(t, err)
			fault.Wait(t)
			assert.Equal(t, first.Fence(), resumed.Fence())

			_, err = s.rival.Resume(t.Context(), ticket)
			require.ErrorIs(t, err, locker.ErrLost, "a ticket works once")
			s.requireHolders(resumed)
			require.NoError(t, resumed.Unlock())
			assert.False(t, s.taken())
		}
	})
}

func TestSafeToResendBreak(t *testing.T) {
	victims := map[string]func(*scene){
		"exclusive": func(s *scene) { s.hold(s.rival) },
		"readers":   func(s *scene) { s.hold(s.rival, locker.Shared()); s.hold(s.rival, locker.Shared()) },
	}
	onEachCaseOnce(t, victims, func(t *testing.T, s *scene, occupy func(*scene)) {
		operator := s.client()
		for _, cut := range cuts {
			occupy(s)
			next := s.enqueue(t.Context(), s.rival)

			fault := cut(s.proxy, second(onKey)) // Break looks before it evicts
			require.NoError(t, operator.Break(t.Context(), key))
			fault.Wait(t)

			successor := s.granted(next)
			s.requireHolders(successor)
			require.NoError(t, successor.Unlock())
		}
	})
}

// A client refuses to break a foreign key, so this asks the store as lockctl does.
func TestSafeToResendBreakOfAnotherLibrarysLock(t *testing.T) {
	onOneAdapter(t, func(t *testing.T, s *scene) {
		s.server.Do("SET", key, "theirs", "PX", longTTL.Milliseconds())
		next := s.enqueue(t.Context(), s.rival)
		store := s.store().Features()
		seen, err := store.Inspect(t.Context(), backend.InspectRequest{Key: key})
		require.NoError(t, err)
		evict := backend.BreakRequest{Key: key, Version: seen.Version}

		require.NoError(t, store.Break(t.Context(), evict))
		successor := s.granted(next)
		require.NoError(t, store.Break(t.Context(), evict))
		s.requireHolders(successor)
	})
}

func TestSafeToResendBreakThatArrivesAfterTheNextGrant(t *testing.T) {
	onEachCaseOnce(t, modes, func(t *testing.T, s *scene, mode locker.LockOption) {
		s.hold(s.rival, mode)
		operator := s.client()
		late := s.proxy.HoldRequest(second(onKey))
		broken := inBackground(func() error { return operator.Break(t.Context(), key) })
		late.Wait(t)
		s.proxy.Cut()
		require.NoError(t, receive(t, broken))
		successor := s.hold(s.rival, mode)

		late.Deliver(t)
		s.requireHolders(successor)
	})
}

func TestSafeToResendTheRecordOfOnce(t *testing.T) {
	onOneAdapter(t, func(t *testing.T, s *scene) {
		var fault *faultproxy.Rule
		ran, err := s.client().Once(t.Context(), key, longTTL, func(context.Context) error {
			fault = s.proxy.CutReply(onKey)
			return nil
		})
		require.NoError(t, err)
		require.True(t, ran)
		fault.Wait(t)

		ran, err = s.rival.Once(t.Context(), key, longTTL, noWork)
		require.NoError(t, err)
		assert.False(t, ran)
	})
}
