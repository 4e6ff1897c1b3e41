package promises

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
)

func TestWaitingIsNotBoundedByTheTTL(t *testing.T) {
	onOneAdapter(t, func(t *testing.T, s *scene) {
		holder := s.hold(s.rival)
		pending := s.enqueue(t.Context(), s.client(), locker.WithTTL(time.Second))
		time.Sleep(3 * time.Second)
		require.Empty(t, pending)

		require.NoError(t, holder.Unlock())
		s.granted(pending)
	})
}

func TestWaitingContextDoesNotBoundTheHold(t *testing.T) {
	onOneAdapter(t, func(t *testing.T, s *scene) {
		holder := s.hold(s.rival)
		ctx, cancel := context.WithCancel(t.Context())
		pending := s.enqueue(ctx, s.client(), locker.WithTTL(shortTTL))
		require.NoError(t, holder.Unlock())
		lock := s.granted(pending)

		cancel()
		time.Sleep(shortTTL + time.Second)
		s.requireHolders(lock)
	})
}

func TestWaitingEachCallHasTheWholeBudgetOfASharedPolicy(t *testing.T) {
	const callers, budget = 100, 4
	onOneAdapter(t, func(t *testing.T, s *scene) {
		s.hold(s.rival)
		var attempts [callers]atomic.Int64
		locks := s.client(
			locker.WithRetry(locker.LimitAttempts(budget, locker.ExponentialBackoff(time.Millisecond, 10*time.Millisecond))),
			locker.WithHook(func(_ context.Context, e locker.Event) {
				if caller, err := strconv.Atoi(e.Metadata); err == nil && e.Kind == locker.EventAttempt {
					attempts[caller].Add(1)
				}
			}))

		require.NoError(t, together(callers, func(i int) error {
			_, err := locks.Lock(t.Context(), key, locker.WithMetadata(strconv.Itoa(i)))
			if n := attempts[i].Load(); n != budget || !errors.Is(err, locker.ErrBusy) {
				return fmt.Errorf("caller %d made %d attempts, and got: %w", i, n, err)
			}
			return nil
		}))
		s.awaitWaiters(0)
	})
}

func TestWaitingMakesOneAttemptWhateverTheLimit(t *testing.T) {
	onOneAdapter(t, func(t *testing.T, s *scene) {
		for _, limit := range []int{0, -1, math.MinInt, 1} {
			var attempts atomic.Int64
			policy := locker.LimitAttempts(limit, locker.ConstantBackoff(time.Millisecond))
			locks := s.client(locker.WithRetry(policy), countingAttempts(&attempts))
			lock := s.granted(request(t.Context(), locks))
			s.requireHolders(lock)

			require.ErrorIs(t, receive(t, request(t.Context(), locks)).err, locker.ErrBusy)
			assert.EqualValues(t, 2, attempts.Load(), "for two calls with a limit of %d", limit)
			s.awaitWaiters(0)
			require.NoError(t, lock.Unlock())
		}
	})
}

func TestWaitingKeepsItsPlaceThroughTheLongestBackoff(t *testing.T) {
	slow(t)
	onOneAdapter(t, func(t *testing.T, s *scene) {
		holder := s.hold(s.rival)
		locks := s.client(locker.WithRetry(locker.LimitAttempts(math.MaxInt, locker.ExponentialBackoff(math.MaxInt64, math.MaxInt64))))
		first := s.enqueue(t.Context(), locks, locker.WithWait(math.MaxInt64))
		later := s.enqueue(t.Context(), s.rival)
		time.Sleep(deadWaitersLimit) // a place that nobody kept up would be gone

		require.NoError(t, holder.Unlock())
		lock := s.granted(first)
		require.NoError(t, lock.Unlock())
		assert.Greater(t, s.granted(later).Fence(), lock.Fence())
	})
}

func TestWaitingOutlastsAnOutage(t *testing.T) {
	slow(t)
	outages := map[string]func(*scene){
		"network": func(s *scene) { s.proxy.Down(); time.Sleep(outage); s.proxy.Up() },
		"crash":   func(s *scene) { s.server.Kill(); time.Sleep(outage); s.server.Restart() },
		"freeze":  func(s *scene) { s.server.Freeze(); time.Sleep(deadWaitersLimit); s.server.Thaw() },
	}
	onEachCase(t, outages, func(t *testing.T, s *scene, interrupt func(*scene)) {
		holder := s.hold(s.rival)
		pending := s.enqueue(t.Context(), s.client(usualTimeout))
		interrupt(s)

		_ = holder.Unlock() // a crash has freed the key already
		s.requireHolders(s.granted(pending))
	})
}
