package lockotel_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/memory"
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

func TestADelayThatIsWaitedOutIsASpanAndNoError(t *testing.T) {
	run(t, func(r *rig) {
		locks := r.delayed(backend.DelayError{Cause: backend.CauseStartup, Left: 3 * time.Second, FirstContact: true})
		require.NoError(r, r.lock(locks, "a", locker.WithWait(0)).Unlock())
		assert.Equal(r, []string{
			"lock delay 0s-0s a unavailable startup 3000", "lock wait 0s-3s a ok", "lock hold 3s-3s a ok release",
		}, r.children(r.ctx))
	})
}

func TestACallThatFailsForADelayHasTheCause(t *testing.T) {
	for cause, want := range map[backend.DelayCause]string{backend.CauseRestart: "restart", "a\xff": "a\uFFFD"} {
		run(t, func(r *rig) {
			_, err := r.delayed(backend.DelayError{Cause: cause, Left: 10 * time.Second}).TryLock(r.ctx, "a")
			require.ErrorIs(r, err, locker.ErrUnavailable)
			assert.Equal(r, []string{
				"lock delay 0s-0s a unavailable " + want + " 10000", "lock wait 0s-0s a unavailable " + want + " 10000 ERROR",
			}, r.children(r.ctx))
		})
	}
}

func TestAWaiterHasOneSpanForADelay(t *testing.T) {
	run(t, func(r *rig) {
		r.lock(r.delayed(backend.DelayError{Cause: backend.CauseFailover, Left: 10 * time.Second}), "a")
		spans := r.children(r.ctx)
		require.Len(r, spans, 2)
		assert.Equal(r, "lock delay 0s-0s a unavailable failover 10000", spans[0])
		assert.Regexp(r, `^lock wait 0s-\S+ a ok$`, spans[1])
	})
}
