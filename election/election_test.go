package election_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/memory"
	"github.com/locker/locker/election"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const key = "leader"

var errOutage = errors.New("connection refused")

// fleet is candidates on one store, in fake time.
type fleet struct {
	*testing.T
	store *memory.Backend

	mu     sync.Mutex
	terms  []string // who began each
	fences []int64
}

func simulate(t *testing.T, test func(*fleet)) {
	synctest.Test(t, func(t *testing.T) { test(&fleet{T: t, store: memory.New()}) })
}

func (f *fleet) client(opts ...locker.Option) *locker.Client {
	locks := locker.New(f.store, opts...)
	f.Cleanup(func() { assert.NoError(f, locks.Close()) })
	return locks
}

type candidate struct {
	*election.Election
	stop   context.CancelFunc
	result chan error
}

// stand starts a candidate that leads for as long as it may.
func (f *fleet) stand(locks *locker.Client, name string, opts ...locker.LockOption) candidate {
	ctx, stop := context.WithCancel(f.Context())
	c := candidate{election.New(locks, key, name, opts...), stop, make(chan error, 1)}
	go func() {
		c.result <- c.Run(ctx, func(ctx context.Context) error {
			fence, err := locker.Fence(ctx, key)
			if err != nil {
				return err
			}
			f.mu.Lock()
			f.terms, f.fences = append(f.terms, name), append(f.fences, fence)
			f.mu.Unlock()
			<-ctx.Done()
			return nil
		})
	}()
	synctest.Wait()
	return c
}

func (f *fleet) expectTerms(want ...string) {
	f.Helper()
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	assert.Equal(f, want, f.terms)
	assert.IsIncreasing(f, f.fences)
}

func TestCandidatesLeadOneAtATimeInOrder(t *testing.T) {
	for name, opts := range map[string][]locker.Option{
		"by default": nil,
		"whatever the client's defaults": {locker.WithDefaults(
			locker.Shared(), locker.WithoutRenewal(), locker.WithWait(0), locker.WithMetadata("host"))},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(f *fleet) {
				a, b, c := f.stand(f.client(opts...), "a"), f.stand(f.client(opts...), "b"), f.stand(f.client(opts...), "c")
				for _, leader := range []candidate{a, b, c} {
					time.Sleep(time.Minute)
					for _, each := range []candidate{a, b, c} {
						assert.Equal(f, each.Election == leader.Election, each.Leading())
					}
					leader.stop()
					require.ErrorIs(f, <-leader.result, context.Canceled)
					assert.False(f, leader.Leading())
				}
				f.expectTerms("a", "b", "c")
			})
		})
	}
}

func TestStandsAgainAfterALoss(t *testing.T) {
	simulate(t, func(f *fleet) {
		a, b := f.stand(f.client(), "a"), f.stand(f.client(), "b")
		f.store.Lose(key)
		time.Sleep(time.Minute)
		assert.False(f, a.Leading())
		b.stop()
		f.expectTerms("a", "b", "a")
	})
}

func TestStandsAgainAfterALossThatOnlyUnlockFinds(t *testing.T) {
	simulate(t, func(f *fleet) {
		terms := 0
		require.NoError(f, election.New(f.client(), key, "a").Run(f.Context(), func(context.Context) error {
			if terms++; terms == 1 {
				f.store.Lose(key)
				return errors.New("the fenced write was refused")
			}
			return nil
		}))
		assert.Equal(f, 2, terms)
	})
}

func TestOutlastsAnOutageWhateverTheRetryPolicy(t *testing.T) {
	for _, opts := range [][]locker.Option{nil, {locker.WithoutRetry()}, {locker.WithRetry(locker.LimitAttempts(2, nil))}} {
		simulate(t, func(f *fleet) {
			a := f.stand(f.client(opts...), "a")
			f.store.SetError(errOutage)
			time.Sleep(time.Minute)
			assert.False(f, a.Leading())
			f.store.SetError(nil)
			time.Sleep(time.Minute)
			assert.True(f, a.Leading())
			f.expectTerms("a", "a")
		})
	}
}

func TestMaxHoldLimitsATerm(t *testing.T) {
	simulate(t, func(f *fleet) {
		f.stand(f.client(), "a", locker.WithMaxHold(time.Minute))
		f.stand(f.client(), "b", locker.WithMaxHold(time.Minute))
		time.Sleep(170 * time.Second)
		f.expectTerms("a", "b", "a")
	})
}

func TestLeadThatReturnsResigns(t *testing.T) {
	// The errors of other locks say nothing of this one.
	for _, result := range []error{nil, errOutage, locker.ErrLost, locker.ErrBusy} {
		simulate(t, func(f *fleet) {
			e := election.New(f.client(), key, "a")
			assert.Equal(f, result, e.Run(f.Context(), func(context.Context) error { return result }))
			assert.False(f, e.Leading())
			assert.True(f, f.stand(f.client(), "b").Leading())
		})
	}
}

func TestLeadThatPanicsResigns(t *testing.T) {
	simulate(t, func(f *fleet) {
		e := election.New(f.client(), key, "a")
		assert.PanicsWithValue(f, "oops", func() { _ = e.Run(f.Context(), func(context.Context) error { panic("oops") }) })
		assert.False(f, e.Leading())
		assert.True(f, f.stand(f.client(), "b").Leading())
	})
}

func TestRunEndsWhenWaitingCannotHelp(t *testing.T) {
	simulate(t, func(f *fleet) {
		locks := f.client()
		leader, standby := f.stand(locks, "a"), f.stand(locks, "b")
		require.ErrorIs(f, <-f.stand(locks, "c", locker.WithWait(time.Second)).result, locker.ErrBusy)

		require.NoError(f, locks.Close())
		require.ErrorIs(f, <-leader.result, locker.ErrClosed)
		require.ErrorIs(f, <-standby.result, locker.ErrClosed)

		f.store.SetError(backend.ErrRefused)
		require.ErrorIs(f, <-f.stand(f.client(), "d").result, locker.ErrRefused)
		f.expectTerms("a")
	})
}

func TestBadInput(t *testing.T) {
	simulate(t, func(f *fleet) {
		locks := f.client()
		require.ErrorIs(f, <-f.stand(locks, "").result, locker.ErrInvalid)
		for _, opt := range []locker.LockOption{nil, locker.Shared(), locker.WithPermits(2), locker.WithTTL(-1)} {
			require.ErrorIs(f, <-f.stand(locks, "a", opt).result, locker.ErrInvalid)
		}
		require.ErrorIs(f, election.New(locks, key, "a").Run(f.Context(), nil), locker.ErrInvalid)
		f.expectTerms()
	})
}

func TestObserveYieldsEachChangeOfName(t *testing.T) {
	simulate(t, func(f *fleet) {
		ctx, cancel := context.WithCancel(f.Context())
		var seen []string
		var observer sync.WaitGroup
		observer.Go(func() {
			for name, err := range election.New(f.client(), key, "").Observe(ctx) {
				seen = append(seen, fmt.Sprint(name, "/", locker.Event{Err: err}.Outcome()))
			}
		})
		var a, b candidate
		for _, step := range []func(){
			func() {},
			func() { a = f.stand(f.client(), "a", locker.WithMetadata("ignored")) },
			func() { b = f.stand(f.client(), "b", locker.WithMinHold(time.Hour)) },
			func() { a.stop() },
			func() { f.store.SetError(errOutage) },
			func() { f.store.SetError(nil) },
			func() { b.stop() }, // the key stays taken, but nobody leads
			cancel,
		} {
			step()
			time.Sleep(4 * time.Second)
		}
		observer.Wait()
		assert.Equal(f, []string{"/ok", "a/ok", "b/ok", "/unavailable", "b/ok", "/ok", "/canceled"}, seen)
	})
}

// A caller that wakes together with the lease's timer stands for one that wakes
// from a pause. Which of the two runs first is random.
func TestLeadingDoesNotWaitForTheTimerThatEndsTheTerm(t *testing.T) {
	for range 50 {
		simulate(t, func(f *fleet) {
			ann := f.stand(f.client(), "ann")
			f.store.SetError(errOutage)
			time.Sleep(9*time.Second - time.Nanosecond)
			require.True(f, ann.Leading())
			time.Sleep(time.Nanosecond)
			require.False(f, ann.Leading())
		})
	}
}

// unfenced is a backend that has no fences.
type unfenced struct{ backend.Backend }

func (unfenced) Features() backend.Features { return backend.Features{Metadata: true} }

func TestLeadingNeedsNoFences(t *testing.T) {
	simulate(t, func(f *fleet) {
		locks := locker.New(unfenced{f.store})
		defer locks.Close()
		e := election.New(locks, key, "a")
		require.NoError(f, e.Run(f.Context(), func(context.Context) error {
			assert.True(f, e.Leading())
			return nil
		}))
	})
}

// mortal is a store whose client can die: nothing reaches the store after that.
type mortal struct {
	*memory.Backend
	dead atomic.Bool
}

func (m *mortal) Acquire(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	if m.dead.Load() {
		return backend.AcquireResult{}, backend.ErrNotApplied
	}
	return m.Backend.Acquire(ctx, req)
}

func (m *mortal) Features() backend.Features {
	f := m.Backend.Features()
	f.QueueHeartbeat = nil // so that Acquire sees all that keeps a place alive
	return f
}

func TestObserveNeverNamesAStandbyThatHasDied(t *testing.T) {
	simulate(t, func(f *fleet) {
		store := &mortal{Backend: f.store}
		doomed := locker.New(store)
		defer doomed.Close()
		leader := f.stand(f.client(), "leader")
		f.stand(doomed, "dead")
		f.stand(f.client(), "living")
		store.dead.Store(true)

		var names []string
		for name, err := range election.New(f.client(), key, "").Observe(f.Context()) {
			require.NoError(f, err)
			leader.stop()
			if names = append(names, name); name == "living" {
				break
			}
		}
		assert.Equal(f, []string{"leader", "", "living"}, names)
	})
}
