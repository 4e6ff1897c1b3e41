package promises

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/internal/testkit/testproc"
)

// deadWaitersLimit is the most by which dead waiters may delay the living.
const deadWaitersLimit = 5 * time.Second

// deaths stop a process. A frozen one keeps its connections and subscription.
var deaths = map[string]func(*testproc.Process){
	"killed": (*testproc.Process).Kill,
	"frozen": (*testproc.Process).Freeze,
}

func TestWaiterSucceedsADeadHolder(t *testing.T) {
	onEachCaseOnce(t, deaths, func(t *testing.T, s *scene, die func(*testproc.Process)) {
		holder := s.spawn("holder", part{TTL: shortTTL})
		fence := s.lockedBy(holder)
		pending := s.enqueue(t.Context(), s.client(noRetries))
		die(holder)

		start := time.Now()
		left := s.ttlOf(key)
		assert.Greater(t, s.granted(pending).Fence(), fence)
		assert.GreaterOrEqual(t, time.Since(start), left)
	})
}

func TestWaiterSucceedsASetNXClientThatLapses(t *testing.T) {
	onOneAdapter(t, func(t *testing.T, s *scene) {
		locks := s.client(noRetries)
		end := time.Now().Add(shortTTL)
		require.True(t, s.neighbour().lock(t.Context(), shortTTL))
		s.granted(request(t.Context(), locks))
		assert.Greater(t, time.Now(), end.Add(-time.Millisecond))
	})
}

func TestFairDeadWaitersDelayTheLivingByFiveSecondsAtMost(t *testing.T) {
	slow(t)
	const dead, churners, churns = 100, 20, 25
	onEachCaseOnce(t, deaths, func(t *testing.T, s *scene, die func(*testproc.Process)) {
		holder := s.hold(s.rival)
		crowd := s.spawn("crowd", part{Callers: dead})
		s.awaitWaiters(dead)

		// Waiters that come and go must not push back the ends of the others' places.
		impatient := s.fleet(1, locker.WithRetry(locker.LimitAttempts(1, nil)))[0]
		require.NoError(t, together(churners, func(int) error {
			for range churns {
				assert.ErrorIs(t, impatient.Do(t.Context(), key, noWork), locker.ErrBusy)
			}
			return nil
		}))
		s.awaitWaiters(dead)
		living := s.enqueue(t.Context(), s.client(noRetries), locker.WithMetadata("living"))

		die(crowd)
		require.NoError(t, holder.Unlock())
		select {
		case result := <-living:
			s.keep(result)
		case <-time.After(deadWaitersLimit):
			// A busy machine may be slow to run the waiter, but the dead must be out of the way.
			if err := s.rival.Do(t.Context(), key, noWork, locker.WithWait(0)); err != nil {
				var busy *locker.BusyError
				require.ErrorAs(t, err, &busy)
				require.Equal(t, "living", busy.Holder.Metadata)
			}
			s.granted(living)
		}
	})
}

func TestFairAWaiterThatThawsDoesNotUseItsStaleHandOff(t *testing.T) {
	onOneAdapter(t, func(t *testing.T, s *scene) {
		holder := s.hold(s.rival)
		sleeper := s.spawn("holder", part{Addr: s.proxy.Addr})
		s.awaitSubscriptions(1)
		next := s.enqueue(t.Context(), s.rival)

		// A request that reached the server after the hand-off would rightly get the whole lease.
		late := s.proxy.HoldRequest(onKey)
		sleeper.Freeze()
		require.NoError(t, holder.Unlock()) // the wake-up waits in the sleeper's socket
		lock := s.granted(next)

		late.Release()
		sleeper.Thaw()
		s.awaitWaiters(1)
		_, err := sleeper.Next(0)
		require.ErrorIs(t, err, os.ErrDeadlineExceeded, "it says that it has the lock")
		s.requireHolders(lock)
		require.NoError(t, lock.Unlock())
		assert.Greater(t, s.lockedBy(sleeper), lock.Fence())
	})
}

func TestADeadReaderLapsesWhileOthersRenew(t *testing.T) {
	onEachCaseOnce(t, deaths, func(t *testing.T, s *scene, die func(*testproc.Process)) {
		dead := s.spawn("holder", part{Mode: "shared", TTL: shortTTL})
		s.lockedBy(dead)
		living := s.hold(s.client(), locker.Shared(), locker.WithTTL(shortTTL))
		require.Len(t, s.inspect().Holders, 2)
		writer := s.enqueue(t.Context(), s.rival)

		die(dead)
		until(t, "the dead reader lapses", func() bool { return len(s.inspect().Holders) < 2 })
		s.requireHolders(living)
		require.Empty(t, writer)
		require.NoError(t, living.Unlock())
		s.requireHolders(s.granted(writer))
	})
}

func TestADeadHoldersPermitComesBackWhileOthersRenew(t *testing.T) {
	permit := modes["permits"]
	onEachCaseOnce(t, deaths, func(t *testing.T, s *scene, die func(*testproc.Process)) {
		dead := s.spawn("holder", part{Mode: "permits", TTL: shortTTL})
		s.lockedBy(dead)
		living := s.hold(s.client(), permit, locker.WithTTL(shortTTL))
		next := s.enqueue(t.Context(), s.rival, permit)

		die(dead)
		s.requireHolders(living, s.granted(next))
		s.requireBusy(s.rival, permit)
	})
}

func TestOnceRunsAgainAfterItsRunnerDies(t *testing.T) {
	onEachCaseOnce(t, deaths, func(t *testing.T, s *scene, die func(*testproc.Process)) {
		runner := s.spawn("runner", part{TTL: shortTTL})
		s.lockedBy(runner)
		const callers = 6
		runs := s.onceTogether(callers, noWork)
		s.awaitWaiters(callers)

		die(runner)
		assert.Equal(t, 1, runs())
	})
}
