package byname_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/byname"
)

func TestLock(t *testing.T) {
	simulate(t, "serves callers in order of arrival, across processes", func(s scene) {
		a, b := s.names(), s.names()
		s.lock(a)
		holder, queue := a, []*byname.Locker{a, a, b, a, b}
		var results []<-chan error
		for _, names := range queue {
			results = append(results, start(s.Context(), names))
		}
		for i, result := range results {
			for _, later := range results[i:] {
				require.Empty(s, later)
			}
			s.unlock(holder)
			require.NoError(s, <-result)
			synctest.Wait()
			holder = queue[i]
		}
		s.unlock(holder)
		assert.Zero(s, a.Remembered()+b.Remembered())
	})

	simulate(t, "keeps names apart", func(s scene) {
		names := s.names()
		s.lock(names)
		require.NoError(s, names.Lock(s.Context(), "other"))
		require.NoError(s, names.Unlock(s.Context(), "other"))
		assert.Equal(s, locker.KindExclusive, s.kind())
	})

	simulate(t, "outlasts its context and the client's defaults", func(s scene) {
		names := byname.New(s.client(locker.WithDefaults(
			locker.WithPermits(3), locker.WithWeight(2), locker.WithoutRenewal(), locker.WithWait(0), locker.WithMaxHold(time.Second),
		)), prefix)
		ctx, cancel := context.WithCancel(s.Context())
		require.NoError(s, names.Lock(ctx, name))
		cancel()
		waiter := start(s.Context(), names)
		time.Sleep(time.Minute)
		assert.Equal(s, locker.KindExclusive, s.kind())
		require.Empty(s, waiter)
		require.NoError(s, names.Unlock(ctx, name))
		require.NoError(s, <-waiter)
	})

	simulate(t, "ends its wait at Shutdown", func(s scene) {
		locks := s.client()
		names := byname.New(locks, prefix)
		s.lock(names)
		waiter, closed := start(s.Context(), names), make(chan error)
		go func() { closed <- locks.Shutdown(s.Context()) }()
		require.ErrorIs(s, <-waiter, locker.ErrClosed)
		s.unlock(names)
		require.NoError(s, <-closed)
	})

	simulate(t, "keeps nothing after a panic in middleware", func(s scene) {
		var once sync.Once
		names := byname.New(s.client(locker.WithMiddleware(func(next locker.Locker) locker.Locker {
			return locker.Func(func(ctx context.Context, req locker.Request) (*locker.Lock, error) {
				once.Do(func() { panic("middleware") })
				return next.Acquire(ctx, req)
			})
		})), prefix)
		assert.Panics(s, func() { s.lock(names) })
		assert.Zero(s, names.Remembered())
		s.lock(names)
	})

	simulate(t, "refuses the name's own context", func(s scene) {
		names := s.names()
		s.lock(names)
		require.NoError(s, names.Lock(names.Context(name), "inner"))
		ctx := context.WithoutCancel(names.Context("inner"))
		require.ErrorIs(s, names.Lock(ctx, name), locker.ErrInvalid)
		s.unlock(names)
		require.NoError(s, names.Lock(ctx, name), "the context of an unlocked name is like any other")
	})

	simulate(t, "re-enters a key that Do holds, one caller at a time", func(s scene) {
		locks := s.client()
		names := byname.New(locks, prefix)
		require.NoError(s, locks.Do(s.Context(), key, func(ctx context.Context) error {
			require.NoError(s, names.Lock(ctx, name))
			second := start(ctx, names)
			require.Empty(s, second)
			s.unlock(names)
			require.NoError(s, <-second)
			s.unlock(names)
			assert.Equal(s, locker.KindExclusive, s.kind())
			return nil
		}))
	})
}

func TestTryLock(t *testing.T) {
	simulate(t, "is false while the name is held", func(s scene) {
		a := s.names()
		for i, names := range []*byname.Locker{a, a, s.names()} {
			ok, err := names.TryLock(s.Context(), name)
			require.NoError(s, err)
			assert.Equal(s, i == 0, ok)
		}
		s.unlock(a)
	})

	simulate(t, "does not call an outage busy", func(s scene) {
		outage := errors.New("connection refused")
		s.store.SetError(outage)
		ok, err := s.names().TryLock(s.Context(), name)
		assert.False(s, ok)
		require.ErrorIs(s, err, locker.ErrUnavailable)
		require.ErrorIs(s, err, outage)
	})
}

func TestUnlock(t *testing.T) {
	simulate(t, "of a name that is only waited for changes nothing", func(s scene) {
		other, names := s.names(), s.names()
		s.lock(other)
		waiter := start(s.Context(), names)
		before := s.store.requests.Load()
		require.ErrorIs(s, names.Unlock(s.Context(), name), locker.ErrInvalid)
		synctest.Wait()
		assert.Equal(s, before, s.store.requests.Load())
		require.Empty(s, waiter)
		s.unlock(other)
		require.NoError(s, <-waiter)
		s.unlock(names)
	})

	simulate(t, "works for one of two concurrent calls", func(s scene) {
		names := s.names()
		s.lock(names)
		results := make(chan error, 2)
		for range 2 {
			go func() { results <- names.Unlock(s.Context(), name) }()
		}
		first, second := <-results, <-results
		assert.NotEqual(s, first == nil, second == nil)
		require.ErrorIs(s, errors.Join(first, second), locker.ErrInvalid)
		assert.Equal(s, locker.KindFree, s.kind())
	})

	simulate(t, "gives the name up even if the store fails", func(s scene) {
		names := s.names()
		s.lock(names)
		s.store.SetError(errors.New("connection refused"))
		require.ErrorIs(s, names.Unlock(s.Context(), name), locker.ErrUnavailable)
		s.store.SetError(nil)
		s.lock(names)
	})
}

func TestContext(t *testing.T) {
	simulate(t, "has the fence, and ends with the hold", func(s scene) {
		names := s.names()
		require.ErrorIs(s, context.Cause(names.Context(name)), locker.ErrInvalid)
		s.lock(names)
		ctx := names.Context(name)
		fence, err := locker.Fence(ctx, key)
		require.NoError(s, err)
		assert.Positive(s, fence)
		s.unlock(names)
		require.Error(s, ctx.Err())

		s.lockAndLose(names)
		require.ErrorIs(s, context.Cause(names.Context(name)), locker.ErrLost)
	})
}

func TestBadInputIsInvalidAndSendsNothing(t *testing.T) {
	for says, bad := range map[string]struct {
		prefix, name string
		opt          locker.LockOption
	}{
		"at least 1 byte":        {prefix, "", locker.Exclusive()},
		"the limit is 16384":     {prefix, strings.Repeat("n", 16384), locker.Exclusive()},
		"reserved":               {"__locker", ":" + name, locker.Exclusive()},
		"Shared and WithPermits": {prefix, name, locker.Shared()},
		"several holders":        {prefix, name, locker.WithPermits(2)},
		"WithoutRenewal":         {prefix, name, locker.WithoutRenewal()},
		"from 10ms to a year":    {prefix, name, locker.WithTTL(time.Millisecond)},
		"must not be negative":   {prefix, name, locker.WithWait(-1)},
		"an option is nil":       {prefix, name, nil},
	} {
		simulate(t, says, func(s scene) {
			names := byname.New(s.client(), bad.prefix, bad.opt)
			_, tried := names.TryLock(s.Context(), bad.name)
			for _, err := range []error{tried, names.Lock(s.Context(), bad.name)} {
				require.ErrorIs(s, err, locker.ErrInvalid)
				require.ErrorContains(s, err, says)
			}
			assert.Zero(s, s.store.requests.Load())
		})
	}
	require.ErrorIs(t, byname.New(nil, prefix).Lock(t.Context(), name), locker.ErrInvalid)
}
