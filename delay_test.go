package locker_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
)

// lockDelay is longer than the operation timeout, and falls between two keep-alives.
const lockDelay = 5500 * time.Millisecond

// delayed is a store under a lock delay. A stand-in holds each delayed key until
// the delay ends, so that tokens queue behind it as the contract says.
type delayed struct {
	backend.Backend
	delay backend.DelayError
	ends  time.Time
	keys  []string
}

// delay begins a lock delay on keys, and returns the store as w.link shows it.
func (w *world) delay(firstContact bool, keys ...string) *delayed {
	for _, key := range keys {
		res, err := w.store.Acquire(w.ctx, backend.AcquireRequest{Key: key, Token: "standin", TTL: lockDelay})
		require.NoError(w.t, err)
		require.Equal(w.t, backend.Granted, res.Outcome)
	}
	return &delayed{
		Backend: w.link, delay: backend.DelayError{Cause: backend.CauseRestart, FirstContact: firstContact},
		ends: time.Now().Add(lockDelay), keys: keys,
	}
}

func (d *delayed) Acquire(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	res, err := d.Backend.Acquire(ctx, req)
	if left := time.Until(d.ends); err == nil && res.Outcome == backend.Busy && left > 0 && slices.Contains(d.keys, req.Key) {
		res.Holder, res.Delay = backend.Holder{}, new(d.delay)
		res.Delay.Left = left
		if res.Recheck > 0 {
			res.Recheck = time.Second // a store need not time it by the delay
		}
	}
	return res, err
}

// polled is a store with no queue whose waiters poll as one, as on a quorum.
type polled struct{ backend.Backend }

func (p polled) Features() backend.Features {
	f := p.Backend.Features()
	f.Listen, f.SplitVotes = nil, true
	return f
}

// delayedClients are the ways in which a client can meet a delay.
var delayedClients = map[string]func(*world, backend.Backend, ...locker.Option) *locker.Client{
	"with a queue": (*world).client,
	"without a queue": func(w *world, b backend.Backend, opts ...locker.Option) *locker.Client {
		return w.client(polled{b}, opts...)
	},
	"with local hand-off": func(w *world, b backend.Backend, opts ...locker.Option) *locker.Client {
		return w.client(b, append(opts, inTurns)...)
	},
}

// keyCall takes "k", perhaps with other keys, and gives it back.
type keyCall func(ctx context.Context, c *locker.Client, opts ...locker.LockOption) error

func unlocking(lock *locker.Lock, err error) error {
	if err != nil {
		return err
	}
	return lock.Unlock()
}

// keyCalls expect "a" to be free, and "taken" to be held by others.
var keyCalls = map[string]keyCall{
	"Lock": func(ctx context.Context, c *locker.Client, opts ...locker.LockOption) error {
		return unlocking(c.Lock(ctx, "k", opts...))
	},
	"a reader": func(ctx context.Context, c *locker.Client, opts ...locker.LockOption) error {
		return unlocking(c.Lock(ctx, "k", append(opts, locker.Shared())...))
	},
	"LockAll": func(ctx context.Context, c *locker.Client, opts ...locker.LockOption) error {
		return unlocking(c.LockAll(ctx, []string{"a", "k"}, opts...))
	},
	"LockAny": func(ctx context.Context, c *locker.Client, opts ...locker.LockOption) error {
		return unlocking(c.LockAny(ctx, []string{"taken", "k"}, opts...))
	},
	"LockAny the other way round": func(ctx context.Context, c *locker.Client, opts ...locker.LockOption) error {
		return unlocking(c.LockAny(ctx, []string{"k", "taken"}, opts...))
	},
	"Once": func(ctx context.Context, c *locker.Client, opts ...locker.LockOption) error {
		return errOf(c.Once(ctx, "k", time.Hour, nothing, opts...))
	},
}

// eachDelayedCall runs test for each kind of client and of call, under a delay on
// "k". The function that test gets makes the call.
func eachDelayedCall(t *testing.T, firstContact bool, test func(*testing.T, *world, func(context.Context, ...locker.LockOption) error), opts ...locker.Option) {
	for name, newClient := range delayedClients {
		t.Run(name, func(t *testing.T) {
			simulateEach(t, keyCalls, func(t *testing.T, w *world, call keyCall) {
				w.occupy("taken")
				w.locks = newClient(w, w.delay(firstContact, "k"), slices.Clone(opts)...)
				test(t, w, func(ctx context.Context, opts ...locker.LockOption) error { return call(ctx, w.locks, opts...) })
			})
		})
	}
}

func assertDelay(t *testing.T, err error, left time.Duration) {
	t.Helper()
	delay, ok := errors.AsType[*locker.DelayError](err)
	require.True(t, ok, "the error is: %v", err)
	assert.Equal(t, backend.CauseRestart, delay.Cause)
	assert.Equal(t, left, delay.Left)
	assert.ErrorContains(t, err, "the server restarted")
}

func TestDelayAtFirstContactIsWaitedOutByACallThatDoesNotWait(t *testing.T) {
	eachDelayedCall(t, true, func(t *testing.T, w *world, call func(context.Context, ...locker.LockOption) error) {
		assert.Equal(t, lockDelay, timed(func() { require.NoError(t, call(w.ctx, locker.WithWait(0))) }))
		assert.LessOrEqual(t, len(w.link.sent(opAcquire)), 4, "it polled")
		w.assertFree("a", "k")
	})
}

func TestDelayAtFirstContactIsNotPolledFastForAShortMinimumHold(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.must(w.client(w.delay(true, "k")).TryLock(w.ctx, "k", locker.WithMinHold(time.Millisecond)))
		assert.LessOrEqual(t, len(w.link.sent(opAcquire)), 60, "ten a second")
	})
}

func TestDelayAtFirstContactUsesUpNoAttempts(t *testing.T) {
	for name, policy := range map[string]locker.Option{
		"LimitAttempts": locker.WithRetry(locker.LimitAttempts(1, nil)), "WithoutRetry": locker.WithoutRetry(),
	} {
		t.Run(name, func(t *testing.T) {
			eachDelayedCall(t, true, func(t *testing.T, w *world, call func(context.Context, ...locker.LockOption) error) {
				assert.InDelta(t, lockDelay, timed(func() { require.NoError(t, call(w.ctx)) }), float64(promptly))
				w.assertFree("a", "k")
			}, policy)
		})
	}
}

func TestDelayAtFirstContactEndsWithTheContext(t *testing.T) {
	eachDelayedCall(t, true, func(t *testing.T, w *world, call func(context.Context, ...locker.LockOption) error) {
		for _, wait := range []time.Duration{0, time.Hour} {
			took := timed(func() {
				err := call(w.within(time.Second), locker.WithWait(wait))
				assertMatches(t, err, locker.ErrUnavailable, context.DeadlineExceeded)
				assert.ErrorContains(t, err, "lock delay")
			})
			assert.Equal(t, time.Second, took)
		}
		pass(lockDelay)
		w.assertFree("a", "k")
	})
}

func TestDelayAtFirstContactEndsWithClose(t *testing.T) {
	eachDelayedCall(t, true, func(t *testing.T, w *world, call func(context.Context, ...locker.LockOption) error) {
		impatient := start(func() (bool, error) { return true, call(w.ctx, locker.WithWait(0)) })
		patient := start(func() (bool, error) { return true, call(w.ctx) })
		pass(time.Second)
		assert.Zero(t, w.close())
		require.True(t, impatient.returned() && patient.returned())
		assertMatches(t, impatient.err, locker.ErrClosed)
		assertMatches(t, patient.err, locker.ErrClosed)
		pass(lockDelay)
		w.assertFree("a", "k")
	})
}

func TestDelayAtFirstContactLeavesOneWinnerOfTryLock(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		store := w.delay(true, "k")
		try := func() (*locker.Lock, error) { return w.client(store).TryLock(w.ctx, "k") }
		first, second := start(try), start(try)
		pass(lockDelay)
		require.True(t, first.returned() && second.returned())
		assert.ElementsMatch(t, []string{"ok", "busy"}, []string{locker.Event{Err: first.err}.Outcome(), locker.Event{Err: second.err}.Outcome()})
	})
}

func TestDelayAtFirstContactKeepsNoKeyOfALockAllThatDoesNotWait(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		locks := w.client(w.delay(true, "k"))
		call := start(func() (*locker.Lock, error) { return locks.LockAll(w.ctx, []string{"a", "k", "z"}, locker.WithWait(0)) })
		w.assertFree("a", "z")
		w.assertFences(w.must(call.wait()), "a", "k", "z")
	})
}

func TestDelayIsWaitedOutByManyCallersOfOneClient(t *testing.T) {
	simulateEach(t, delayedClients, func(t *testing.T, w *world, newClient func(*world, backend.Backend, ...locker.Option) *locker.Client) {
		locks, began := newClient(w, w.delay(true, "k")), time.Now()
		var wg sync.WaitGroup
		for range 50 {
			wg.Go(func() {
				err := locks.Do(w.ctx, "k", nothing)
				assert.InDelta(t, lockDelay, time.Since(began), float64(promptly))
				assert.NoError(t, err)
			})
			pass(10 * time.Millisecond)
		}
		wg.Wait()
	})
}

func TestDelayFailsACallThatDoesNotWait(t *testing.T) {
	eachDelayedCall(t, false, func(t *testing.T, w *world, call func(context.Context, ...locker.LockOption) error) {
		pass(time.Second)
		assert.Zero(t, timed(func() {
			err := call(w.ctx, locker.WithWait(0))
			assertMatches(t, err, locker.ErrUnavailable)
			assertDelay(t, err, lockDelay-time.Second)
		}))
		w.assertFree("a")
	})
}

func TestDelayIsWaitedOutByACallThatWaits(t *testing.T) {
	eachDelayedCall(t, false, func(t *testing.T, w *world, call func(context.Context, ...locker.LockOption) error) {
		took := timed(func() { require.NoError(t, call(w.ctx)) })
		assert.GreaterOrEqual(t, took, lockDelay)
		assert.LessOrEqual(t, took, lockDelay+time.Second)
	})
}

func TestDelayKeepsWaitersInOrder(t *testing.T) {
	simulateEach(t, map[string]bool{"at first contact": true, "later": false}, func(t *testing.T, w *world, firstContact bool) {
		store := w.delay(firstContact, "k")
		first, second := queue(w.ctx, w.client(store), "k"), queue(w.ctx, w.client(store), "k")
		pass(2 * lockDelay)
		require.True(t, first.returned())
		assert.False(t, second.returned())
		w.unlock(first.value)
		assert.True(t, second.returned())
	})
}

func TestDelayOnOneKeyLeavesLockAnyTheOthers(t *testing.T) {
	simulateEach(t, map[string]time.Duration{"not waiting": 0, "waiting": time.Hour}, func(t *testing.T, w *world, wait time.Duration) {
		locks := w.client(w.delay(false, "k"))
		assert.Zero(t, timed(func() {
			assert.Equal(t, []string{"z"}, w.must(locks.LockAny(w.ctx, []string{"k", "z"}, locker.WithWait(wait))).Keys())
		}))
	})
}

func TestDelayIsOneEventForACall(t *testing.T) {
	simulateEach(t, map[string]bool{"at first contact": true, "later": false}, func(t *testing.T, w *world, firstContact bool) {
		j := new(journal)
		w.must(w.client(w.delay(firstContact, "k"), locker.WithHook(j.hook)).Lock(w.ctx, "k"))
		delays := slices.DeleteFunc(j.all(), func(e locker.Event) bool { return e.Kind != locker.EventDelay })
		require.Len(t, delays, 1)
		assert.Equal(t, "k", delays[0].Key)
		assert.Equal(t, 1, delays[0].Attempt)
		assertDelay(t, delays[0].Err, lockDelay)
	})
}

func TestDelayIsOneWarningInTheLog(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		var out strings.Builder
		logger := slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{Level: slog.LevelWarn}))
		locks := w.client(w.delay(true, "a", "b"), locker.WithLogger(logger))
		first, second := queue(w.ctx, locks, "a"), queue(w.ctx, locks, "b")
		w.unlock(w.must(first.wait()), w.must(second.wait()))
		assert.Equal(t, 1, strings.Count(out.String(), "\n"), out.String())
		assert.Contains(t, out.String(), `level=WARN msg="lock delay" key=a outcome=unavailable wait=0s attempt=1 cause=restart left=5.5s error=`)
	})
}
