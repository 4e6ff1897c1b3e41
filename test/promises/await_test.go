package promises

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/internal/testkit/faultproxy"
)

// until polls on the test's own goroutine, so that done may fail the test.
func until(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(20 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

func inBackground[T any](fn func() T) <-chan T {
	result := make(chan T, 1)
	go func() { result <- fn() }()
	return result
}

func receive[T any](t *testing.T, ch <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-ch:
	case <-time.After(patience):
		require.FailNow(t, "gave up waiting for a result")
	}
	return v
}

// together runs fn n times at once, and joins the errors.
func together(n int, fn func(i int) error) error {
	errs := make([]error, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { errs[i] = fn(i) })
	}
	wg.Wait()
	return errors.Join(errs...)
}

// awaitLoss waits until the holder is told that its lock is lost.
func awaitLoss(t *testing.T, lock *locker.Lock) {
	t.Helper()
	receive(t, lock.Context().Done())
	require.ErrorIs(t, context.Cause(lock.Context()), locker.ErrLost)
}

// on calls fn for each event of a kind that carries no error.
func on(kind locker.EventKind, fn func()) locker.Option {
	return locker.WithHook(func(_ context.Context, e locker.Event) {
		if e.Kind == kind && e.Err == nil {
			fn()
		}
	})
}

// counting counts the events of a kind that carry no error.
func counting(kind locker.EventKind, n *atomic.Int64) locker.Option {
	return on(kind, func() { n.Add(1) })
}

// countingAttempts counts attempts, whatever comes of them.
func countingAttempts(n *atomic.Int64) locker.Option {
	return locker.WithHook(func(_ context.Context, e locker.Event) {
		if e.Kind == locker.EventAttempt {
			n.Add(1)
		}
	})
}

// noRetries leaves a wait to the queue, so that the policy's attempts cannot
// hide a failure of its wake-ups or timers.
var noRetries = locker.WithRetry(locker.ConstantBackoff(time.Hour))

// onKey matches the operations on key.
var onKey = faultproxy.Script(key)

// scriptsButHeartbeats matches every script but one whose whole plan is a holder's
// heartbeat, which may come at any time.
func scriptsButHeartbeats(cmd faultproxy.Command) bool {
	return faultproxy.Script()(cmd) && !slices.Contains(cmd, "heartbeat 1 0 0 ")
}

// second matches the second request that m matches.
func second(m faultproxy.Match) faultproxy.Match {
	var seen atomic.Int64
	return func(cmd faultproxy.Command) bool { return m(cmd) && seen.Add(1) == 2 }
}

func noWork(context.Context) error { return nil }
