package locker_test

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
)

// once reports whether c gets to run the work of "k", which is then remembered
// for an hour.
func (w *world) once(c *locker.Client) bool {
	w.t.Helper()
	called := false
	ran, err := c.Once(w.ctx, "k", time.Hour, func(context.Context) error {
		called = true
		return nil
	})
	require.NoError(w.t, err)
	require.Equal(w.t, called, ran)
	return ran
}

// startOnce starts a call of Once whose work takes a minute and ends with fn.
func (w *world) startOnce(c *locker.Client, fn func(context.Context) error) *pending[bool] {
	return start(func() (bool, error) {
		return c.Once(w.ctx, "k", time.Hour, func(ctx context.Context) error {
			time.Sleep(time.Minute)
			return fn(ctx)
		})
	})
}

func TestOnceRunsOnOneCallerAndAllReturnTogether(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		var runs, reported atomic.Int64
		var wg sync.WaitGroup
		for i := range 150 {
			c := []*locker.Client{w.locks, w.rival}[i%2]
			wg.Go(func() {
				ran, err := c.Once(w.ctx, "k", time.Hour, func(ctx context.Context) error {
					runs.Add(1)
					time.Sleep(2 * defaultTTL)
					return ctx.Err()
				})
				if ran {
					reported.Add(1)
				}
				assert.NoError(t, err)
			})
		}
		assert.Equal(t, 2*defaultTTL, timed(wg.Wait))
		assert.EqualValues(t, 1, runs.Load())
		assert.EqualValues(t, 1, reported.Load())
		assert.LessOrEqual(t, len(w.link.sent(opRelease)), 1, "the waiters took turns at the lock")
		w.assertFree("k")
	})
}

func TestOnceIsRememberedForAsLongAsAsked(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		assert.True(t, w.once(w.locks))
		pass(time.Hour - time.Millisecond)
		assert.False(t, w.once(w.rival))
		w.unlock(w.hold("k")) // the record is no lock
		pass(time.Millisecond)
		assert.True(t, w.once(w.rival))
	})
}

func TestOnceNextCallerRunsAfterAnError(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		first := w.startOnce(w.locks, func(context.Context) error { return errWork })
		second := w.startOnce(w.rival, nothing)
		assert.False(t, w.once(w.locks))

		assert.True(t, first.returned() && first.value)
		assert.Same(t, errWork, first.err)
		assert.True(t, second.returned() && second.value)
	})
}

func TestOnceNextCallerRunsAfterAPanic(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		assert.Panics(t, func() {
			_, _ = w.locks.Once(w.ctx, "k", time.Hour, func(context.Context) error { panic("oops") })
		})
		w.assertFree("k")
		assert.True(t, w.once(w.rival))
	})
}

func TestOnceNextCallerRunsAfterACrash(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		cutOff := w.startOnce(w.locks, nothing)
		w.link.always(swallow)
		assert.True(t, w.once(w.rival))

		ran, err := cutOff.wait()
		assert.True(t, ran)
		assertMatches(t, err, locker.ErrLost)
	})
}

func TestOnceNeedNotWait(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		running := w.startOnce(w.rival, nothing)
		ran, err := w.locks.Once(w.ctx, "k", time.Hour, nothing, locker.WithWait(0))
		assert.False(t, ran)
		assertMatches(t, err, locker.ErrBusy)

		require.NoError(t, errOf(running.wait()))
		ran, err = w.locks.Once(w.ctx, "k", time.Hour, nothing, locker.WithWait(0))
		assert.False(t, ran)
		require.NoError(t, err)
	})
}

func TestOnceReportsARecordThatFailed(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.link.always(failWith(errCut), opRelease)
		ran, err := w.locks.Once(w.ctx, "k", time.Hour, nothing)
		assert.True(t, ran)
		assertMatches(t, err, locker.ErrUnavailable)

		w.link.mend()
		assert.False(t, w.once(w.rival), "the clean-up writes the record")
	})
}

func TestOnceSucceedsThoughItsRecordLapsesBeforeTheReleaseIsResent(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.link.next(opRelease, func(_ context.Context, run func() error) error {
			_ = run()
			time.Sleep(300 * time.Millisecond)
			return errCut
		})
		ran, err := w.locks.Once(w.ctx, "k", 100*time.Millisecond, nothing)
		assert.True(t, ran)
		require.NoError(t, err)
		assert.Len(t, w.link.sent(opRelease), 2)
	})
}

func TestOnceIsExclusiveWhateverTheDefault(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		running := w.startOnce(w.locks, nothing)
		assert.Equal(t, locker.KindExclusive, w.info("k").Kind)
		require.NoError(t, errOf(running.wait()))
	}, locker.WithDefaults(locker.Shared()))
}

func TestOnceFunctionMayReenter(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		running := w.startOnce(w.locks, func(ctx context.Context) error { return w.locks.Do(ctx, "k", nothing) })
		require.NoError(t, errOf(running.wait()))
		assert.False(t, w.once(w.rival))
	})
}

func TestOnceRemembersNothingOfAMisuse(t *testing.T) {
	simulateEach(t, map[string]func(context.Context, *world) error{
		"Unlock": func(ctx context.Context, _ *world) error { return locker.FromContext(ctx).Unlock() },
		"Detach": func(ctx context.Context, _ *world) error {
			return errOf(locker.FromContext(ctx).Detach(ctx, time.Hour))
		},
		"Once again": func(ctx context.Context, w *world) error {
			return errOf(w.locks.Once(ctx, "k", time.Hour, nothing))
		},
	}, func(t *testing.T, w *world, misuse func(context.Context, *world) error) {
		running := w.startOnce(w.locks, func(ctx context.Context) error { return misuse(ctx, w) })
		assertMatches(t, errOf(running.wait()), locker.ErrInvalid)
		assert.True(t, w.once(w.rival))
	})
}

func TestOnceSaysSoIfANestedHoldDelaysTheRecord(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		var nested *locker.Lock
		ran, err := w.locks.Once(w.ctx, "k", time.Hour, func(ctx context.Context) (err error) {
			nested, err = w.locks.Lock(ctx, "k")
			return err
		})
		assert.True(t, ran)
		assertInvalid(t, err, "nested hold")
		w.unlock(nested)
		assert.False(t, w.once(w.rival))
	})
}

// onceValue has c ask for the result of "k", which is result if c does the work.
func (w *world) onceValue(c *locker.Client, result []byte) ([]byte, bool, error) {
	return c.OnceValue(w.ctx, "k", time.Hour, func(context.Context) ([]byte, error) { return result, nil })
}

func TestOnceValueGivesLaterCallersTheFirstResult(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		first := bytes.Repeat([]byte{0, 0xff}, 1<<19)
		for i, c := range []*locker.Client{w.locks, w.rival} {
			value, ran, err := w.onceValue(c, [][]byte{first, []byte("second")}[i])
			require.NoError(t, err)
			assert.Equal(t, i == 0, ran)
			assert.True(t, bytes.Equal(first, value))
		}
		assert.False(t, w.once(w.locks))
	})
}

func TestOnceValueThatIsTooLargeStillCountsAsDone(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		value, ran, err := w.onceValue(w.locks, make([]byte, 1<<20+1))
		assertInvalid(t, err, "the limit is 1048576")
		assert.True(t, ran)
		assert.Len(t, value, 1<<20+1)

		value, ran, err = w.onceValue(w.rival, []byte("again"))
		require.NoError(t, err)
		assert.False(t, ran)
		assert.Nil(t, value)
	})
}

func TestOnceWaitersShareAResultThatLapsesBeforeTheyAsk(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.link.always(func(_ context.Context, run func() error) error {
			time.Sleep(30 * time.Millisecond)
			return run()
		})
		var runs atomic.Int64
		var wg sync.WaitGroup
		for range 100 {
			wg.Go(func() {
				value, _, err := w.locks.OnceValue(w.ctx, "k", 20*time.Millisecond, func(context.Context) ([]byte, error) {
					runs.Add(1)
					time.Sleep(time.Minute)
					return []byte("result"), nil
				})
				assert.Equal(t, "result", string(value))
				assert.NoError(t, err)
			})
		}
		wg.Wait()
		assert.EqualValues(t, 1, runs.Load())
	})
}

func TestOnceRecordIsShownAndCanBeForgotten(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		require.NoError(t, w.locks.Forget(w.ctx, "k"))
		assert.True(t, w.once(w.locks))
		pass(time.Minute)
		assert.Equal(t, locker.Info{Remembered: 59 * time.Minute}, w.info("k"))
		require.NoError(t, w.rival.Forget(w.ctx, "k"))
		assert.Zero(t, w.info("k"))
		assert.True(t, w.once(w.locks))

		assertInvalid(t, w.locks.Forget(w.ctx, ""), "empty key")
		assertMatches(t, w.client(minimal{w.link}).Forget(w.ctx, "k"), errors.ErrUnsupported)
	})
}
