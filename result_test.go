package locker_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/memory"
)

func (w *world) assertResult(want []byte, wantDone bool) {
	w.t.Helper()
	took := timed(func() {
		value, done, err := w.locks.Result(w.ctx, "k")
		require.NoError(w.t, err)
		assert.Equal(w.t, wantDone, done)
		assert.Equal(w.t, want, value)
	})
	assert.Zero(w.t, took, "Result waited")
}

func TestResultFollowsTheRecordAndTakesNoLock(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.assertResult(nil, false)
		_, _, err := w.rival.OnceValue(w.ctx, "k", time.Hour, func(context.Context) ([]byte, error) {
			w.assertResult(nil, false)
			return []byte("value"), nil
		}, locker.WithFingerprint("a"))
		require.NoError(t, err)
		w.assertResult([]byte("value"), true)

		pass(time.Hour)
		w.assertResult(nil, false)
		require.True(t, w.once(w.rival))
		w.assertResult(nil, true)
		require.NoError(t, w.rival.Forget(w.ctx, "k"))
		w.assertResult(nil, false)
		assert.Empty(t, w.link.sent(opAcquire, opRelease))
	})
}

func TestResultReportsWhatStopsIt(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		store := memory.New()
		locks := w.client(store)
		fails := func(key string, want error) {
			t.Helper()
			value, done, err := locks.Result(w.ctx, key)
			require.ErrorIs(t, err, want)
			assert.Nil(t, value)
			assert.False(t, done)
		}
		require.True(t, w.once(locks))
		store.SetError(errCut)
		fails("k", locker.ErrUnavailable)
		fails("", locker.ErrInvalid)
		fails("__locker:k", locker.ErrInvalid)
		require.NoError(t, locks.Close())
		fails("k", locker.ErrClosed)
	})
}
