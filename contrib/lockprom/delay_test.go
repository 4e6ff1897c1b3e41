package lockprom_test

import (
	"context"
	"maps"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/memory"
	"github.com/locker/locker/contrib/lockprom"
)

// delayedStore answers with a lock delay until its end.
type delayedStore struct {
	*memory.Backend
	delay backend.DelayError
	end   time.Time
}

func (s *delayedStore) Acquire(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	delay := s.delay
	if delay.Left = time.Until(s.end); delay.Left > 0 {
		return backend.AcquireResult{Outcome: backend.Busy, Delay: &delay}, nil
	}
	return s.Backend.Acquire(ctx, req)
}

// delayed returns a client with the rig's hook. Its store answers with delay until
// delay.Left has passed.
func (r *rig) delayed(delay backend.DelayError) *locker.Client {
	locks := locker.New(&delayedStore{r.store, delay, time.Now().Add(delay.Left)}, locker.WithHook(r.hook))
	r.Cleanup(func() { assert.NoError(r, locks.Close()) })
	return locks
}

// expectOnly is expect, and every other series must be zero.
func (r *rig) expectOnly(want values) {
	r.Helper()
	synctest.Wait()
	got := r.series()
	maps.DeleteFunc(got, func(_ string, value float64) bool { return value == 0 })
	assert.Equal(r, want, got)
}

func TestADelayIsCountedByABoundedCause(t *testing.T) {
	for cause, label := range map[backend.DelayCause]string{
		backend.CauseRestart: "restart", backend.CauseFailover: "failover", backend.CauseStartup: "startup",
		"eclipse": "other", "\xff": "other",
	} {
		run(t, func(r *rig) {
			before := r.series()
			_, err := r.delayed(backend.DelayError{Cause: cause, Left: time.Minute}).TryLock(r.Context(), "stock:1")
			require.ErrorIs(r, err, locker.ErrUnavailable)
			r.expectOnly(values{
				"lock_delays_total " + label + " stock": 1,
				"lock_failures_total unavailable stock": 1, "lock_acquire_duration_seconds_count stock failed": 1,
			})
			assert.Len(r, r.series(), len(before), "a series was added")
		}, lockprom.WithGroups(prefix, "stock"))
	}
}

func TestAWaiterCountsOnceInADelayAndIsNoStoreError(t *testing.T) {
	run(t, func(r *rig) {
		locks := r.delayed(backend.DelayError{Cause: backend.CauseFailover, Left: 10 * time.Second})
		time.AfterFunc(9*time.Second, func() { r.expect(values{"lock_wait_queue_size other": 1, "lock_held other": 0}) })
		require.NoError(r, r.lock(locks, "a").Unlock())
		r.expect(values{
			"lock_delays_total failover other": 1, "lock_store_errors_total other": 0, "lock_wait_queue_size other": 0,
			"lock_acquire_duration_seconds_count other ok": 1, "lock_held other": 0, "lock_hold_duration_seconds_count other": 1,
		})
		assert.Greater(r, r.series()["lock_retries_total other"], 1.0)
	})
}

func TestADelayAtFirstContactOnlyLengthensTheCall(t *testing.T) {
	run(t, func(r *rig) {
		_, err := r.delayed(backend.DelayError{Cause: backend.CauseStartup, Left: 3 * time.Second, FirstContact: true}).TryLock(r.Context(), "a")
		require.NoError(r, err)
		r.expectOnly(values{
			"lock_delays_total startup other": 1, "lock_held other": 1,
			"lock_acquire_duration_seconds_count other ok": 1, "lock_acquire_duration_seconds_sum other ok": 3,
		})
	})
}
