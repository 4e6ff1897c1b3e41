package locker_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
)

// thisProcess is how a holder or a waiter with no metadata is shown.
func thisProcess(t *testing.T) string {
	host, err := os.Hostname()
	require.NoError(t, err)
	return fmt.Sprintf("host=%s pid=%d program=%s", host, os.Getpid(), filepath.Base(os.Args[0]))
}

func TestHolderWithNoMetadataIsShownByItsProcess(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		first, next := w.occupy("k"), queue(w.ctx, w.locks, "k")
		assert.Equal(t, thisProcess(t), w.info("k").Holders[0].Metadata)

		w.unlock(first)
		defer w.unlock(w.must(next.wait()))
		assert.Len(t, w.link.sent(opAcquire), 1, "it uses its claim without asking, as a waiter with metadata may not")
		listed := 0
		for info, err := range w.locks.List(w.ctx, "") {
			require.NoError(t, err)
			assert.Equal(t, thisProcess(t), info.Holders[0].Metadata)
			listed++
		}
		assert.Equal(t, 1, listed)
	})
}

func TestProcessStaysOutOfErrorsAndEvents(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		locks := w.client(w.store, locker.WithHook(func(_ context.Context, e locker.Event) {
			assert.NotContains(t, fmt.Sprint(e.Metadata, e.Err), "pid=")
		}))
		holder := w.must(locks.Lock(w.ctx, "k"))
		defer w.unlock(holder)
		for _, wait := range []time.Duration{0, time.Minute} {
			_, err := locks.Lock(w.ctx, "k", locker.WithWait(wait))
			var busy *locker.BusyError
			require.ErrorAs(t, err, &busy)
			assert.Equal(t, holder.Fence(), busy.Holder.Fence)
			assert.Empty(t, busy.Holder.Metadata)
			assert.NotContains(t, err.Error(), "pid=")
		}
	})
}

func TestResumeReplacesAProcessAndKeepsMetadata(t *testing.T) {
	const elsewhere = backend.ReservedPrefix + "host=elsewhere pid=1 program=other"
	simulateEach(t, map[string]struct{ body, stored, want string }{
		"anonymous": {"0 +0 ", elsewhere, thisProcess(t)},
		"named":     {"0 0 ", "order 9", "order 9"},
	}, func(t *testing.T, w *world, c struct{ body, stored, want string }) {
		_, err := w.store.Acquire(w.ctx, backend.AcquireRequest{Key: "k", Token: goldenToken, TTL: time.Hour, Metadata: c.stored})
		require.NoError(t, err)
		lock := w.must(w.locks.Resume(w.ctx, seal(c.body+goldenToken+" k")))
		assert.Equal(t, c.want, w.info("k").Holders[0].Metadata)

		// The next ticket is of the same kind.
		ticket, err := lock.Detach(w.ctx, time.Hour)
		require.NoError(t, err)
		assert.Equal(t, seal(c.body + goldenToken)[:len(ticketPrefix)+6], ticket[:len(ticketPrefix)+6])
	})
}

func TestWaitersSaysWhoWaitsAndForHowLong(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.occupy("k")
		queue(w.ctx, w.locks, "k")
		pass(time.Hour) // in which it repeats its request
		queue(w.ctx, w.locks, "k", locker.Shared(), locker.WithMetadata("reader"))
		pass(time.Second)
		queue(w.ctx, w.locks, "k", locker.WithPermits(3), locker.WithWeight(2), locker.WithMetadata("heavy"))

		waiters, err := w.rival.Waiters(w.ctx, "k")
		require.NoError(t, err)
		assert.Equal(t, []locker.Waiter{
			{Kind: locker.KindExclusive, Metadata: thisProcess(t), Waited: time.Hour + time.Second},
			{Kind: locker.KindShared, Metadata: "reader", Waited: time.Second},
			{Kind: locker.KindPermits, Permits: 3, Weight: 2, Metadata: "heavy"},
		}, waiters)
		assertMatches(t, errOf(w.rival.Waiters(w.ctx, "")), locker.ErrInvalid)
	})
}

func TestBreakFenceEndsOneLeaseAndSaysWhyToItsHolder(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		broken, spared := w.hold("k", locker.Shared()), w.hold("k", locker.Shared())
		pass(time.Second)
		require.NoError(t, w.rival.BreakFence(w.ctx, "k", broken.Fence()))
		assert.Zero(t, lifetime(broken))
		require.ErrorContains(t, cause(broken), "was broken")

		assertMatches(t, w.rival.BreakFence(w.ctx, "k", broken.Fence()), locker.ErrLost)
		assertMatches(t, w.rival.BreakFence(w.ctx, "k", 0), locker.ErrInvalid)
		require.NoError(t, cause(spared))

		// The other reader heard of that break, which is not the cause of a later loss.
		pass(time.Second)
		w.store.Lose("k")
		lifetime(spared)
		require.ErrorContains(t, cause(spared), "gone from the store")
	})
}

func TestBreakFenceWhoseReplyIsLostSucceeds(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		holder := w.occupy("k")
		w.link.next(opBreak, cutReply)
		require.NoError(t, w.locks.BreakFence(w.ctx, "k", holder.Fence()))
		assert.Len(t, w.link.sent(opBreak), 2)
		w.assertFree("k")
	})
}

func TestBreakFenceDoesNotTakeARefusedLoginForALostReply(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		holder := w.occupy("k")
		w.link.next(opBreak, failWith(rpc.RefusedForNow(backend.ErrRefused)))
		assertMatches(t, w.locks.BreakFence(w.ctx, "k", holder.Fence()+1), locker.ErrLost)
		assert.Len(t, w.link.sent(opBreak), 2)
	})
}

func TestListRecordsYieldsWhatOnceRemembers(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		for key, remember := range map[string]time.Duration{"job:done": time.Hour, "job:lapsed": time.Second, "other": time.Hour} {
			require.NoError(t, errOf(w.locks.Once(w.ctx, key, remember, nothing)))
		}
		w.occupy("job:held")
		pass(time.Second)

		var listed []locker.Info
		for info, err := range w.locks.ListRecords(w.ctx, "job:") {
			require.NoError(t, err)
			listed = append(listed, info)
		}
		assert.Equal(t, []locker.Info{{Key: "job:done", Remembered: time.Hour - time.Second}}, listed)
	})
}
