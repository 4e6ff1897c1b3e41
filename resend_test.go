package locker_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
)

// mishaps are what one request can meet on a connection that then works again.
var mishaps = map[string]fault{
	"never sent":   failWith(errNoRoute),
	"request cut":  failWith(errCut),
	"reply cut":    cutReply,
	"arrives late": straggle(time.Second),
}

func TestSafeToResendAcquire(t *testing.T) {
	simulateEach(t, mishaps, func(t *testing.T, w *world, mishap fault) {
		w.link.next(opAcquire, mishap)
		lock := w.hold("k")
		assert.Equal(t, lock.Fence(), w.info("k").Holders[0].Fence)
		assert.Len(t, slices.Compact(w.link.sent(opAcquire)), 1, "the resend has the same token")

		w.unlock(lock)
		pass(2 * time.Second)
		w.assertFree("k")
	})
}

func TestSafeToResendAcquireTakesOnePermit(t *testing.T) {
	simulateEach(t, mishaps, func(t *testing.T, w *world, mishap fault) {
		w.link.next(opAcquire, mishap)
		w.hold("k", locker.WithPermits(3))
		pass(2 * time.Second)
		assert.Len(t, w.info("k").Holders, 1)
	})
}

func TestSafeToResendAcquireAcrossAnOutage(t *testing.T) {
	simulateEach(t, storeKinds, func(t *testing.T, w *world, kind func(backend.Backend) backend.Backend) {
		w.link.next(opAcquire, cutReply)
		w.link.always(failWith(errNoRoute))
		time.AfterFunc(time.Second, w.link.mend)

		locks := w.client(kind(w.link))
		took := timed(func() { w.unlock(w.must(locks.Lock(w.ctx, "k"))) })
		assert.Less(t, took, defaultTTL/2, "it waited for its own lease")
		w.assertFree("k")
	})
}

func TestSafeToResendRelease(t *testing.T) {
	simulateEach(t, mishaps, func(t *testing.T, w *world, mishap fault) {
		lock := w.hold("k")
		waiter := queue(w.ctx, w.rival, "k")
		w.link.next(opRelease, mishap)
		require.NoError(t, lock.Unlock())

		successor := w.must(waiter.wait())
		pass(2 * time.Second)
		w.unlock(successor)
	})
}

func TestSafeToResendReleaseStillReportsALoss(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		lock := w.hold("k")
		w.store.Lose("k")
		w.link.next(opRelease, failWith(errNoRoute)) // which cannot explain the absent token
		assertMatches(t, lock.Unlock(), locker.ErrLost)
	})
}

func TestSafeToResendRecordOfOnce(t *testing.T) {
	simulateEach(t, mishaps, func(t *testing.T, w *world, mishap fault) {
		w.link.next(opRelease, mishap)
		assert.True(t, w.once(w.locks))
		assert.False(t, w.once(w.rival))
	})
}

func TestSafeToResendRecordOfOnceStillReportsALoss(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.link.next(opRelease, cutReply)
		err := errOf(w.locks.Once(w.ctx, "k", time.Hour, func(context.Context) error {
			w.store.Lose("k")
			return nil
		}))
		assertMatches(t, err, locker.ErrLost)
		assert.True(t, w.once(w.rival))
	})
}

func TestSafeToResendResume(t *testing.T) {
	simulateEach(t, mishaps, func(t *testing.T, w *world, mishap fault) {
		first := w.occupy("k")
		ticket := w.detach(first)
		w.link.next(opTransfer, mishap)
		lock := w.must(w.locks.Resume(w.ctx, ticket))
		assert.Equal(t, first.Fence(), lock.Fence())

		w.unlock(lock)
		pass(2 * time.Second)
		w.assertFree("k")
	})
}

func TestSafeToResendBreakSparesTheSuccessor(t *testing.T) {
	simulateEach(t, mishaps, func(t *testing.T, w *world, mishap fault) {
		w.occupy("k")
		waiter := queue(w.ctx, w.rival, "k")
		w.link.next(opBreak, mishap)
		require.NoError(t, w.locks.Break(w.ctx, "k"))

		successor := w.must(waiter.wait())
		pass(2 * time.Second)
		w.unlock(successor)
	})
}
