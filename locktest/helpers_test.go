package locktest_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/locker/locker"
	"github.com/locker/locker/locktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func inFakeTime(t *testing.T, test func(*testing.T, *locktest.Store)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, locktest.New(t)) })
}

func inBothTimes(t *testing.T, test func(*testing.T, *locktest.Store)) {
	t.Helper()
	t.Parallel()
	t.Run("fake", func(t *testing.T) { inFakeTime(t, test) })
	t.Run("real", func(t *testing.T) { test(t, locktest.New(t)) })
}

// hold takes a lock until the test ends.
func hold(ctx context.Context, t *testing.T, locks *locker.Client, key string, opts ...locker.LockOption) *locker.Lock {
	t.Helper()
	lock, err := locks.Lock(ctx, key, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { lock.Unlock() })
	return lock
}

type outcome struct {
	lock *locker.Lock
	err  error
}

// queue starts a call that waits for key, and returns when it has its place. The call
// keeps any lock that it gets until the test's context ends.
func queue(t *testing.T, locks *locker.Client, key string) <-chan outcome {
	t.Helper()
	waiters := func() int {
		info, err := locks.Inspect(t.Context(), key)
		require.NoError(t, err)
		return info.Waiters
	}
	before, result := waiters(), make(chan outcome, 1)
	go func() {
		lock, err := locks.Lock(t.Context(), key)
		result <- outcome{lock, err}
		if err == nil {
			<-t.Context().Done()
			lock.Unlock()
		}
	}()
	for waiters() == before {
		time.Sleep(time.Millisecond)
	}
	return result
}

func requireCause(t *testing.T, lock *locker.Lock, want error) {
	t.Helper()
	require.ErrorIs(t, context.Cause(lock.Context()), want)
}

// fakeTest is a test whose failures are only noted.
type fakeTest struct {
	testing.TB
	cleanUps []func()

	mu       sync.Mutex
	failures []string
}

func (f *fakeTest) Cleanup(fn func()) { f.cleanUps = append(f.cleanUps, fn) }

func (f *fakeTest) Errorf(format string, args ...any) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.failures = append(f.failures, fmt.Sprintf(format, args...))
}

// failuresOf runs a test to its end as package testing does, and returns its failures.
func failuresOf(t *testing.T, test func(context.Context, *locktest.Store)) []string {
	ctx, cancel := context.WithCancel(t.Context())
	f := &fakeTest{TB: t}
	test(ctx, locktest.New(f))
	cancel()
	for _, cleanUp := range slices.Backward(f.cleanUps) {
		cleanUp()
	}
	return f.failures
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
