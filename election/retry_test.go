package election_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/election"
)

var errTerm = errors.New("the term failed")

func TestRunWithRetryResignsAndStandsAgain(t *testing.T) {
	simulate(t, func(f *fleet) {
		fail, result := make(chan error), make(chan error)
		a := election.New(f.client(), key, "a")
		go func() { result <- a.RunWithRetry(f.Context(), nil, func(context.Context) error { return <-fail }) }()
		synctest.Wait()
		b := f.stand(f.client(), "b")

		fail <- errTerm
		time.Sleep(time.Minute)
		assert.False(f, a.Leading())
		assert.True(f, b.Leading())

		b.stop()
		time.Sleep(time.Millisecond)
		assert.True(f, a.Leading())
		fail <- nil
		assert.NoError(f, <-result)
	})
}

func TestRunWithRetryFollowsItsPolicy(t *testing.T) {
	simulate(t, func(f *fleet) {
		var counts []int
		policy := func(failures int) (time.Duration, bool) {
			counts = append(counts, failures)
			return time.Hour, failures < 3
		}
		terms, began := 0, time.Now()
		err := election.New(f.client(), key, "a").RunWithRetry(f.Context(), policy, func(context.Context) error {
			if terms++; terms == 3 {
				time.Sleep(time.Minute)
			}
			return errors.Join(errTerm, locker.ErrClosed, locker.ErrInvalid) // of some other client
		})
		require.ErrorIs(f, err, errTerm)
		assert.Equal(f, []int{1, 2, 1, 2, 3}, counts)
		assert.Equal(f, 4*time.Hour+time.Minute, time.Since(began))
	})
}

func TestRunWithRetryOutlastsErrorsOfMiddleware(t *testing.T) {
	simulate(t, func(f *fleet) {
		closes := time.Now().Add(time.Hour)
		locks := f.client(locker.WithMiddleware(func(next locker.Locker) locker.Locker {
			return locker.Func(func(ctx context.Context, req locker.Request) (*locker.Lock, error) {
				if time.Now().Before(closes) {
					return nil, errors.New("circuit open")
				}
				return next.Acquire(ctx, req)
			})
		}))
		assert.NoError(f, election.New(locks, key, "a").RunWithRetry(f.Context(), nil, func(context.Context) error { return nil }))
	})
}

func TestRunWithRetryEndsForWhatWaitingCannotCure(t *testing.T) {
	for want, end := range map[error]func(*fleet, *locker.Client, context.CancelFunc){
		context.Canceled:  func(_ *fleet, _ *locker.Client, stop context.CancelFunc) { stop() },
		locker.ErrClosed:  func(_ *fleet, locks *locker.Client, _ context.CancelFunc) { _ = locks.Close() },
		locker.ErrRefused: func(f *fleet, _ *locker.Client, _ context.CancelFunc) { f.store.SetError(locker.ErrRefused) },
	} {
		t.Run(want.Error(), func(t *testing.T) {
			simulate(t, func(f *fleet) {
				ctx, stop := context.WithCancel(f.Context())
				defer stop()
				locks := f.client()
				time.AfterFunc(time.Hour, func() { end(f, locks, stop) })
				err := election.New(locks, key, "a").RunWithRetry(ctx, nil, func(context.Context) error { return errTerm })
				assert.ErrorIs(f, err, want)
			})
		})
	}
	simulate(t, func(f *fleet) {
		assert.ErrorIs(f, election.New(f.client(), key, "a").RunWithRetry(f.Context(), nil, nil), locker.ErrInvalid)
	})
}
