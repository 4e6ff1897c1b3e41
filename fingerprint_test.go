package locker_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
)

// submit does the work of "k", which takes a second, under a fingerprint.
func (w *world) submit(c *locker.Client, fingerprint string, remember time.Duration) (value string, ran bool, err error) {
	got, ran, err := c.OnceValue(w.ctx, "k", remember, func(context.Context) ([]byte, error) {
		time.Sleep(time.Second)
		return []byte("for " + fingerprint), nil
	}, locker.WithFingerprint(fingerprint))
	return string(got), ran, err
}

func (w *world) assertMismatch(value string, ran bool, err error) {
	w.t.Helper()
	assert.Empty(w.t, value)
	assert.False(w.t, ran)
	require.ErrorIs(w.t, err, locker.ErrMismatch)
	require.ErrorContains(w.t, err, `"k"`)
	require.NotErrorIs(w.t, err, locker.ErrBusy)
}

func TestFingerprintMatchesItselfOrNone(t *testing.T) {
	largest := strings.Repeat("x", 1<<20)
	simulateEach(t, map[string][2]string{
		"the same": {"a", "a"}, "a record without": {"", "a"}, "a call without": {"a", ""}, "the largest": {"", largest},
	}, func(t *testing.T, w *world, prints [2]string) {
		first, ran, err := w.submit(w.locks, prints[0], time.Hour)
		require.NoError(t, err)
		require.True(t, ran)

		again, ran, err := w.submit(w.rival, prints[1], time.Hour)
		require.NoError(t, err)
		assert.False(t, ran)
		assert.Equal(t, first, again)
	})
}

func TestFingerprintMismatchIsFinalUntilTheRecordGoes(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		_, _, err := w.submit(w.rival, "a", time.Hour)
		require.NoError(t, err)

		w.assertMismatch(w.submit(w.locks, "b", time.Hour))
		assert.Len(t, w.link.sent(opAcquire), 1, "it was retried")
		ran, err := w.locks.Once(w.ctx, "k", time.Hour, nothing, locker.WithFingerprint("b"))
		w.assertMismatch("", ran, err)
		w.assertFree("k")

		require.NoError(t, w.locks.Forget(w.ctx, "k"))
		_, ran, err = w.submit(w.locks, "b", time.Hour)
		require.NoError(t, err)
		assert.True(t, ran)
		w.assertMismatch(w.submit(w.rival, "a", time.Hour))
	})
}

func TestFingerprintIsComparedForWaitersOfARecordThatHasLapsed(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		const remember = 10 * time.Millisecond
		w.link.delayWakes(10 * remember)
		call := func(c *locker.Client, fingerprint string) *pending[string] {
			return start(func() (string, error) {
				value, _, err := w.submit(c, fingerprint, remember)
				return value, err
			})
		}
		pass(time.Second / 2)
		worker := call(w.rival, "a")
		pass(time.Second / 2) // so that no heartbeat comes while the record stands
		same, other := call(w.locks, "a"), call(w.locks, "b")

		require.NoError(t, errOf(worker.wait()))
		value, err := same.wait()
		require.NoError(t, err)
		assert.Equal(t, "for a", value)
		assert.Zero(t, w.info("k").Remembered)
		value, err = other.wait()
		w.assertMismatch(value, false, err)
	})
}

func TestFingerprintOfWorkThatFailedBindsNobody(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		_, err := w.locks.Once(w.ctx, "k", time.Hour, func(context.Context) error { return errCut }, locker.WithFingerprint("a"))
		require.ErrorIs(t, err, errCut)
		_, ran, err := w.submit(w.locks, "b", time.Hour)
		require.NoError(t, err)
		assert.True(t, ran)
	})
}

func TestFingerprintReachesTheStoreAsAHashThroughAnOutage(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		_, err := w.locks.Once(w.ctx, "k", time.Hour, func(context.Context) error {
			w.link.always(failWith(errNoRoute), opRelease)
			return nil
		}, locker.WithFingerprint("a"))
		require.ErrorIs(t, err, locker.ErrUnavailable)
		w.link.mend()
		require.NoError(t, w.locks.Shutdown(w.ctx))

		res, err := w.link.store.Acquire(w.ctx, backend.AcquireRequest{Key: "k", Token: "t", TTL: time.Second, Once: true})
		require.NoError(t, err)
		assert.Equal(t, fmt.Sprintf("%x", sha256.Sum256([]byte("a"))), res.Fingerprint)
	})
}

func TestCheckedInputFingerprint(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		_, _, err := w.submit(w.locks, strings.Repeat("x", 1<<20+1), time.Hour)
		require.ErrorIs(t, err, locker.ErrInvalid)
		require.ErrorContains(t, err, "1048576")

		option := locker.WithFingerprint("a")
		for _, err := range []error{
			errOf(w.locks.Lock(w.ctx, "k", option)), errOf(w.locks.TryLock(w.ctx, "k", option)), w.locks.Do(w.ctx, "k", nothing, option),
			errOf(w.locks.LockAll(w.ctx, []string{"k", "l"}, option)), errOf(w.locks.LockAny(w.ctx, []string{"k", "l"}, option)),
		} {
			require.ErrorIs(t, err, locker.ErrInvalid)
			require.ErrorContains(t, err, "only for Once")
		}
		assert.Empty(t, w.link.sent())

		require.ErrorIs(t, w.locks.Do(w.hold("k").Context(), "k", nothing, option), locker.ErrInvalid, "re-entry")
	})
}

// withoutResults is a backend from before fingerprints and Result.
type withoutResults struct{ backend.Backend }

func (b withoutResults) Features() backend.Features {
	f := b.Backend.Features()
	f.Fingerprints, f.Result = false, nil
	return f
}

func TestFingerprintAndResultNeedTheirFeatures(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		locks := w.client(withoutResults{w.link})
		_, _, err := w.submit(locks, "a", time.Hour)
		require.ErrorIs(t, err, errors.ErrUnsupported)
		_, _, err = locks.Result(w.ctx, "k")
		require.ErrorIs(t, err, errors.ErrUnsupported)
		assert.Empty(t, w.link.sent())

		_, _, err = w.submit(locks, "", time.Hour)
		require.NoError(t, err)
	})
}
