package promises

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
)

// outage is how long the server stays out of reach, where that passes.
const outage = time.Second

func TestNoOrphansWhenAnOutageFollowsTheAcquire(t *testing.T) {
	onEachCaseOnce(t, modes, func(t *testing.T, s *scene, mode locker.LockOption) {
		locks := s.client()
		interrupted := func(wait time.Duration) <-chan outcome {
			reply := s.proxy.HoldReply(onKey)
			pending := request(t.Context(), locks, mode, locker.WithWait(wait))
			reply.Wait(t)
			s.proxy.Down()
			reply.Release()
			time.Sleep(outage)
			require.True(t, s.taken(), "the acquire ran")
			return pending
		}

		// A call that outlasts the outage finds its own grant.
		pending := interrupted(patience)
		s.proxy.Up()
		lock := s.granted(pending)
		s.requireHolders(lock)
		require.NoError(t, lock.Unlock())
		require.False(t, s.taken())

		// One that does not leaves nothing behind.
		require.ErrorIs(t, receive(t, interrupted(0)).err, locker.ErrUnavailable)
		s.proxy.Up()
		s.awaitFree()
	})
}

func TestNoOrphansWhenTheReplyComesAfterTheContextEnds(t *testing.T) {
	onEachCase(t, modes, func(t *testing.T, s *scene, mode locker.LockOption) {
		ctx, cancel := context.WithCancel(t.Context())
		reply := s.proxy.HoldReply(onKey)
		pending := request(ctx, s.client(locker.WithOperationTimeout(longTTL)), mode)
		reply.Wait(t)
		require.True(t, s.taken())

		cancel()
		require.ErrorIs(t, receive(t, pending).err, context.Canceled)
		reply.Release()
		s.awaitFree()
	})
}

func TestNoOrphansWhenTheAcquireArrivesAfterItsCleanUp(t *testing.T) {
	onEachCase(t, modes, func(t *testing.T, s *scene, mode locker.LockOption) {
		locks := s.client()
		ctx, cancel := context.WithCancel(t.Context())
		late := s.proxy.HoldRequest(onKey)
		pending := request(ctx, locks, mode)
		late.Wait(t)
		cancel()
		require.ErrorIs(t, receive(t, pending).err, context.Canceled)
		s.proxy.Cut()                     // the clean-up may be behind the held request
		require.NoError(t, locks.Close()) // waits for the clean-up

		late.Deliver(t)
		assert.False(t, s.taken())
	})
}

func TestNoOrphansWhenLockAllIsCancelledHalfway(t *testing.T) {
	onOneAdapter(t, func(t *testing.T, s *scene) {
		holder := s.hold(s.rival)
		locks := s.client()
		ctx, cancel := context.WithCancel(t.Context())
		failed := inBackground(func() error {
			_, err := locks.LockAll(ctx, []string{"a", key, "z"})
			return err
		})
		s.awaitWaiters(1)
		cancel()
		require.ErrorIs(t, receive(t, failed), context.Canceled)

		require.NoError(t, holder.Unlock())
		until(t, "all three keys are free", func() bool { return s.server.Do("EXISTS", "a", key, "z").Val() == int64(0) })
	})
}

func TestNoOrphansWhenTheReleaseMeetsAnOutage(t *testing.T) {
	onEachCase(t, modes, func(t *testing.T, s *scene, mode locker.LockOption) {
		lock := s.hold(s.client(), mode)
		s.proxy.Down()
		require.ErrorIs(t, lock.Unlock(), locker.ErrUnavailable)
		time.Sleep(outage)
		require.True(t, s.taken())

		s.proxy.Up()
		s.awaitFree()
	})
}

// unreleasing is a store on which everything works but releases, which a proxy
// cannot tell from renewals without knowing the script's arguments.
type unreleasing struct{ backend.Backend }

func (unreleasing) Release(context.Context, backend.ReleaseRequest) error {
	return errors.New("connection reset")
}

func TestNoOrphansRenewalStopsThoughTheReleaseFails(t *testing.T) {
	slow(t)
	onOneAdapter(t, func(t *testing.T, s *scene) {
		lock := s.hold(s.clientOn(unreleasing{s.store()}, usualTimeout), locker.WithTTL(shortTTL))
		require.ErrorIs(t, lock.Unlock(), locker.ErrUnavailable)

		s.proxy.ResetCounts()
		s.awaitFree()
		assert.Zero(t, s.proxy.Count("EVALSHA", "EVAL"), "renewals after Unlock")
	})
}

func TestNoOrphansWhenTheRequestIsCancelledInsideDo(t *testing.T) {
	onOneAdapter(t, func(t *testing.T, s *scene) {
		var renewals atomic.Int64
		locks := s.client(counting(locker.EventRenew, &renewals))
		ctx, cancel := context.WithCancel(t.Context())
		err := locks.Do(ctx, key, func(ctx context.Context) error {
			cancel()
			receive(t, ctx.Done())
			until(t, "the lease is renewed", func() bool { return renewals.Load() > 0 })
			s.requireBusy(s.rival) // the function is still at work
			return ctx.Err()
		}, locker.WithTTL(shortTTL))
		require.ErrorIs(t, err, context.Canceled)
		assert.False(t, s.taken())
	})
}

func TestNoOrphansWhenDoPanics(t *testing.T) {
	onOneAdapter(t, func(t *testing.T, s *scene) {
		assert.PanicsWithValue(t, "out of stock", func() {
			_ = s.client().Do(t.Context(), key, func(context.Context) error { panic("out of stock") })
		})
		assert.False(t, s.taken())
	})
}

func TestNoOrphansAfterManyNames(t *testing.T) {
	slow(t)
	const names, callers = 20_000, 250
	play(t, anyAdapter(t), func(t *testing.T, s *scene) {
		locks := s.fleet(1)[0]
		require.NoError(t, together(callers, func(first int) (err error) {
			for i := first; i < names && err == nil; i += callers {
				err = locks.Do(t.Context(), "order:"+strconv.Itoa(i), noWork)
			}
			return err
		}))
		assert.ElementsMatch(t, []string{fenceCounter, serverRecords}, s.keys())
	})
}
