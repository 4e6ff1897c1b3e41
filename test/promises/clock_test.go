package promises

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/internal/testkit/redistest"
)

// steps are changes of the server's clock. The forward one outlasts a place in the queue,
// but not a lease.
var steps = map[string]time.Duration{"back": -time.Minute, "far back": -24 * time.Hour, "forward": time.Minute}

// onEachStep runs test for each mode and step, on a server whose clock can step.
func onEachStep(t *testing.T, steps map[string]time.Duration, test func(t *testing.T, s *scene, mode locker.LockOption, step func() time.Duration)) {
	t.Parallel()
	for direction, by := range steps {
		for name, mode := range modes {
			t.Run(direction+"/"+name, func(t *testing.T) {
				t.Parallel()
				playOn(t, redistest.StartWithClock(t), anyAdapter(t), func(t *testing.T, s *scene) {
					test(t, s, mode, func() time.Duration {
						s.server.StepClock(by)
						return by
					})
				})
			})
		}
	}
}

// requireFree requires that key can be taken at once in every mode, with rising fences.
func (s *scene) requireFree(lastFence int64) {
	s.t.Helper()
	require.Equal(s.t, locker.Info{}, s.inspect())
	for _, mode := range modes {
		lock := s.hold(s.rival, mode)
		require.Greater(s.t, lock.Fence(), lastFence)
		require.NoError(s.t, lock.Unlock())
		lastFence = lock.Fence()
	}
}

func TestClockStepLeavesAHoldWhole(t *testing.T) {
	onEachStep(t, steps, func(t *testing.T, s *scene, mode locker.LockOption, step func() time.Duration) {
		lock := s.hold(s.client(), mode)
		step()
		s.requireBusy(s.rival)
		s.requireHolders(lock)
		require.NoError(t, lock.Extend(t.Context(), longTTL))

		step()
		require.NoError(t, lock.Unlock())
		s.requireFree(lock.Fence())
	})
}

func TestClockStepBetweenTwoHoldersLeavesBothWhole(t *testing.T) {
	onEachStep(t, steps, func(t *testing.T, s *scene, mode locker.LockOption, step func() time.Duration) {
		first := s.hold(s.client(), mode)
		step()
		if s.inspect().Kind == locker.KindExclusive {
			s.requireBusy(s.rival, mode)
			return
		}
		second := s.hold(s.rival, mode)
		s.requireHolders(first, second)
		require.NoError(t, first.Unlock())
		s.requireHolders(second)
		require.NoError(t, second.Unlock())
		s.requireFree(second.Fence())
	})
}

func TestClockStepStrandsNoWaiter(t *testing.T) {
	onEachStep(t, steps, func(t *testing.T, s *scene, mode locker.LockOption, step func() time.Duration) {
		locks := s.client(noRetries)
		holder := s.hold(s.rival, mode)
		visit := func(mode locker.LockOption) <-chan error {
			return inBackground(func() error { return locks.Do(t.Context(), key, noWork, mode) })
		}
		visits := []<-chan error{visit(locker.Exclusive())}
		s.awaitWaiters(1)
		visits = append(visits, visit(mode))
		s.awaitWaiters(2)

		by := step()
		visits = append(visits, visit(locker.Exclusive()))
		until(t, "the newcomer waits", func() bool { return s.inspect().Waiters+len(visits[1]) == len(visits) })
		if info := s.inspect(); by > 0 && info.Kind != locker.KindExclusive {
			// Every place has lapsed, so the second visit may join the holder at any moment.
			require.NoError(t, context.Cause(holder.Context()))
			require.Equal(t, holder.Fence(), info.Holders[0].Fence, "the first holder's fence")
		} else {
			s.requireHolders(holder)
		}
		require.Empty(t, visits[0], "an exclusive visit beside the holder")
		require.Empty(t, visits[2], "an exclusive visit beside the holder")
		require.NoError(t, holder.Unlock())
		for _, done := range visits {
			require.NoError(t, receive(t, done))
		}
		s.requireFree(holder.Fence())
	})
}

func TestClockStepDoesNotStopBreak(t *testing.T) {
	onEachStep(t, steps, func(t *testing.T, s *scene, mode locker.LockOption, step func() time.Duration) {
		broken := s.hold(s.client(), mode)
		pending := s.enqueue(t.Context(), s.rival)
		step()
		require.NoError(t, s.rival.Break(t.Context(), key))

		successor := s.granted(pending)
		require.ErrorIs(t, broken.Unlock(), locker.ErrLost)
		require.NoError(t, successor.Unlock())
		s.requireFree(successor.Fence())
	})
}

func TestClockStepPastALeaseLeavesItsHolderTheFence(t *testing.T) {
	onEachStep(t, map[string]time.Duration{"forward": 2 * longTTL}, func(t *testing.T, s *scene, mode locker.LockOption, step func() time.Duration) {
		lapsed := s.hold(s.client(), mode)
		pending := s.enqueue(t.Context(), s.rival)
		step()

		successor := s.granted(pending)
		assert.Greater(t, successor.Fence(), lapsed.Fence())
		require.ErrorIs(t, lapsed.Extend(t.Context(), time.Hour), locker.ErrLost)
		s.requireHolders(successor)
	})
}
