package locker_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/memory"
	"github.com/locker/locker/internal/testkit/goroutines"
)

// server is a store that batches renewals and has only so much time for them.
// It works through them in order, and answers after a round trip.
type server struct {
	*memory.Backend
	perMillisecond int
	trip           time.Duration
	frozen         func(key string) bool // for a node of a cluster

	mu       sync.Mutex
	paused   bool
	renewals []queuedRenewal
	stuck    []queuedRenewal
}

type queuedRenewal struct {
	ctx  context.Context
	req  backend.ExtendRequest
	done func(error)
}

// serve puts s between the client under test and the store.
func (w *world) serve(s *server) *server {
	s.Backend = w.store
	ctx, stop := context.WithCancel(context.Background())
	w.t.Cleanup(func() {
		stop()
		time.Sleep(s.trip + time.Second)
	})
	w.locks = w.client(s)
	go func() {
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			s.work(10 * s.perMillisecond)
		}
	}()
	return s
}

func (s *server) Features() backend.Features {
	f := s.Backend.Features()
	f.Batch = &backend.Batch{Of: s, Acquire: f.Batch.Acquire, Extend: s.extendAll}
	return f
}

func (s *server) extendAll(ctx context.Context, reqs []backend.ExtendRequest, done func(int, error)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, req := range reqs {
		r := queuedRenewal{ctx, req, func(err error) { done(i, err) }}
		if s.frozen != nil && s.frozen(req.Key) {
			s.stuck = append(s.stuck, r)
		} else {
			s.renewals = append(s.renewals, r)
		}
	}
}

func (s *server) work(n int) {
	var expired, run []queuedRenewal
	s.mu.Lock()
	for _, list := range []*[]queuedRenewal{&s.renewals, &s.stuck} {
		for len(*list) > 0 && (*list)[0].ctx.Err() != nil {
			expired, *list = append(expired, (*list)[0]), (*list)[1:]
		}
	}
	if !s.paused {
		n = min(n, len(s.renewals))
		run, s.renewals = s.renewals[:n], s.renewals[n:]
	}
	s.mu.Unlock()

	for _, r := range expired {
		r.done(fmt.Errorf("%w: %w", backend.ErrNotApplied, r.ctx.Err()))
	}
	errs := make([]error, len(run))
	for i, r := range run {
		errs[i] = s.Extend(context.Background(), r.req)
	}
	time.AfterFunc(s.trip+time.Microsecond, func() {
		for i, r := range run {
			r.done(errs[i])
		}
	})
}

func (s *server) pause(d time.Duration) {
	set := func(paused bool) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.paused = paused
	}
	set(true)
	pass(d)
	set(false)
}

func (w *world) holdAll(n int, opts ...locker.LockOption) (locks []*locker.Lock) {
	for _, key := range numberedKeys(n) {
		locks = append(locks, w.hold(key, opts...))
	}
	return locks
}

// lostOf unlocks the locks, and returns how many had been lost.
func lostOf(locks []*locker.Lock) (lost int) {
	for _, lock := range locks {
		if lock.Unlock() != nil {
			lost++
		}
	}
	return lost
}

func TestOverloadNoLockIsLostInAPause(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		s := w.serve(&server{perMillisecond: 20})
		before := goroutines.Count()
		locks := w.holdAll(20_000)
		pass(3300 * time.Millisecond) // just before all fall due, which is the worst moment
		time.AfterFunc(4*time.Second, func() { assert.Less(t, goroutines.Count(), before+50) })
		s.pause(4500 * time.Millisecond)
		pass(defaultTTL / 2)
		assert.Zero(t, lostOf(locks))
	})
}

func TestOverloadNoLockIsLostFarFromTheStore(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.serve(&server{perMillisecond: 200, trip: 900 * time.Millisecond})
		locks := w.holdAll(20_000)
		pass(defaultTTL + time.Second)
		assert.Zero(t, lostOf(locks))
	})
}

func TestOverloadTheEarliestDeadlineGoesFirst(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		locks := w.holdAll(20_000, locker.WithTTL(time.Minute))
		short := w.hold("short", locker.WithTTL(time.Second))
		w.link.always(delayReply(90*time.Millisecond), opExtend) // so that they take 2 s in all
		pass(25 * time.Second)
		assert.Zero(t, lostOf(append(locks, short)))
	})
}

func TestOverloadAFrozenNodeHoldsUpOnlyItsOwnKeys(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.serve(&server{perMillisecond: 200, frozen: func(key string) bool { return key != "healthy" }})
		locks := w.holdAll(10_000)
		pass(time.Second)
		healthy := w.hold("healthy", locker.WithTTL(3*time.Second))
		for range 70 {
			pass(100 * time.Millisecond)
			require.Greater(t, w.info("healthy").TTL, 1700*time.Millisecond)
		}
		w.unlock(w.hold("new"), healthy)
		pass(time.Second)
		assert.Equal(t, len(locks), lostOf(locks))
	})
}

func TestOverloadRenewalsAtOnceAreBounded(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		locks := w.holdAll(5000, locker.WithTTL(5*time.Second))
		var pending, most atomic.Int64
		var raising sync.Mutex
		w.link.always(func(ctx context.Context, run func() error) error {
			defer pending.Add(-1)
			raising.Lock()
			most.Store(max(most.Load(), pending.Add(1)))
			raising.Unlock()
			return delayReply(20*time.Millisecond)(ctx, run)
		}, opExtend)
		pass(6 * time.Second)
		assert.LessOrEqual(t, most.Load(), int64(1024))
		assert.Zero(t, lostOf(locks))
	})
}

func TestOverloadNewLocksWaitWhileRenewalsAreBehind(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		locks := w.holdAll(10_000)
		w.link.always(swallow, opExtend)
		pass(defaultTTL/3 + time.Second/2)
		err := errOf(w.locks.TryLock(w.ctx, "new"))
		assertMatches(t, err, locker.ErrUnavailable)
		require.ErrorContains(t, err, "behind with the renewals")

		w.link.mend()
		assert.Less(t, timed(func() { w.unlock(w.hold("new")) }), operationTimeout)
		assert.Zero(t, lostOf(locks))
	})
}

func TestOverloadHolderOutlastsAnOutageUntilNearItsDeadline(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		lock := w.hold("k")
		pass(defaultTTL/3 - time.Millisecond)
		w.link.always(failWith(errCut))
		pass(5500 * time.Millisecond)
		w.link.mend()
		pass(defaultTTL)
		w.unlock(lock)
	})
}

func TestOverloadSlowHooksCostNoLock(t *testing.T) {
	var failures atomic.Int64
	simulate(t, func(t *testing.T, w *world) {
		locks := w.holdAll(2000)
		pass(3 * time.Second)
		w.link.always(failWith(errCut))
		pass(4 * time.Second)
		w.link.mend()
		pass(2 * defaultTTL)
		assert.Zero(t, lostOf(locks))
		assert.GreaterOrEqual(t, failures.Load(), int64(len(locks)), "each lock's failure is heard of")
	}, locker.WithHook(func(_ context.Context, e locker.Event) {
		if e.Kind == locker.EventRenew {
			if e.Err != nil {
				failures.Add(1)
			}
			time.Sleep(50 * time.Millisecond)
		}
	}))
}

func TestOverloadHooksHearOfALossBeforeDoReturns(t *testing.T) {
	var heard atomic.Int64
	simulate(t, func(t *testing.T, w *world) {
		var wg sync.WaitGroup
		for _, key := range numberedKeys(10) {
			wg.Go(func() {
				var mine atomic.Bool
				err := w.locks.Do(context.WithValue(w.ctx, contextKey{}, &mine), key, func(ctx context.Context) error {
					w.store.Lose(key)
					assert.Equal(t, defaultTTL/3, timed(func() { <-ctx.Done() }), "a hook held up the news")
					return nil
				})
				assertMatches(t, err, locker.ErrLost)
				assert.True(t, mine.Load())
			})
		}
		wg.Wait()
		assert.EqualValues(t, 10, heard.Load())
	}, locker.WithHook(func(ctx context.Context, e locker.Event) {
		if e.Kind == locker.EventLoss {
			time.Sleep(time.Second)
			heard.Add(1)
			ctx.Value(contextKey{}).(*atomic.Bool).Store(true)
		}
	}))
}

// crowd has n callers queue for "k" on the clients in turn. Each unlocks at once
// when it gets the key. The function waits for them, and returns who got it when.
func (w *world) crowd(n int, clients []*locker.Client, opts ...locker.LockOption) func() []int {
	var mu sync.Mutex
	var order []int
	var wg sync.WaitGroup
	for i := range n {
		wg.Add(1)
		start(func() (bool, error) {
			defer wg.Done()
			return assert.NoError(w.t, clients[i%len(clients)].Do(w.ctx, "k", func(context.Context) error {
				mu.Lock()
				defer mu.Unlock()
				order = append(order, i)
				return nil
			}, opts...)), nil
		})
	}
	return func() []int {
		wg.Wait()
		return order
	}
}

func TestOverloadALongQueueIsQuietAndDrainsInOrder(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		const waiters, seconds = 3000, 10
		holder := w.occupy("k")
		served := w.crowd(waiters, []*locker.Client{w.locks, w.client(w.link)}, locker.WithMetadata(strings.Repeat("m", 4096)))
		pass(seconds * time.Second)
		assert.Less(t, len(w.link.sent())-waiters, 80*seconds, "requests while waiting")

		w.link.always(delayReply(time.Millisecond))
		before := len(w.link.sent())
		w.unlock(holder)
		assert.True(t, slices.IsSorted(served()))
		assert.Less(t, len(w.link.sent())-before, 3*waiters, "requests while draining")
	})
}

func TestOverloadReadersAreAdmittedTogether(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		holder := w.occupy("k")
		var readers []*pending[*locker.Lock]
		for range 500 {
			readers = append(readers, queue(w.ctx, w.locks, "k", locker.Shared()))
		}
		writer := queue(w.ctx, w.rival, "k")
		pass(time.Minute)
		w.unlock(holder)
		assert.NotContains(t, served(readers...), false)
		assert.False(t, writer.returned())
	})
}

func TestOverloadOrderOutlastsAnOutage(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		holder := w.occupy("k")
		served := w.crowd(100, []*locker.Client{w.locks, w.client(w.link)})
		w.link.always(swallow)
		pass(4 * time.Second)
		w.link.mend()
		pass(3 * time.Second)
		w.unlock(holder)
		assert.True(t, slices.IsSorted(served()))
	})
}

func TestOverloadWaitersRejoinAQueueThatTheStoreHasLost(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		holder := w.occupy("k", locker.WithTTL(time.Hour))
		served := w.crowd(100, []*locker.Client{w.locks})
		w.link.always(failWith(errNoRoute))
		pass(15 * time.Minute)
		w.link.mend()
		pass(3 * time.Second)
		w.unlock(holder)
		assert.Len(t, served(), 100)
	})
}

func TestOverloadCallersThatPiledUpAreServedAtOnce(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.link.always(swallow)
		served := w.crowd(1000, []*locker.Client{w.locks})
		pass(30 * time.Second)
		w.link.mend()
		assert.LessOrEqual(t, timed(func() { served() }), operationTimeout+time.Second)
	})
}

func TestOverloadAQueuedWaiterSparesAFailingStore(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.occupy("k")
		queue(w.ctx, w.locks, "k")
		w.link.always(failWith(errCut))
		before := len(w.link.sent())
		pass(59 * time.Second)
		assert.LessOrEqual(t, len(w.link.sent())-before, 60)
	}, locker.WithRetry(locker.ConstantBackoff(time.Minute)))
}

func TestOverloadAWakeUpIsUsedWhileAKeepAliveHangs(t *testing.T) {
	simulateEach(t, map[string]time.Duration{"a claim": defaultTTL, "a hint": time.Minute}, func(t *testing.T, w *world, ttl time.Duration) {
		holder := w.occupy("k")
		waiter := queue(w.ctx, w.client(withoutHeartbeats{w.link}), "k", locker.WithTTL(ttl))
		w.link.next(opAcquire, func(ctx context.Context, run func() error) error {
			time.AfterFunc(time.Second, func() { _ = run() })
			return swallow(ctx, run)
		})
		pass(1100 * time.Millisecond)
		w.unlock(holder)
		require.True(t, waiter.returned())
		w.unlock(w.must(waiter.wait()))
		pass(time.Second)
		w.assertFree("k") // the keep-alive has arrived by now
	})
}

func TestOverloadALongLeaseWonByHandOffOutlastsAPause(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		holder := w.occupy("k")
		waiter := queue(w.ctx, w.locks, "k", locker.WithTTL(time.Minute))
		w.unlock(holder)
		lock := w.must(waiter.wait())
		w.link.always(swallow)
		pass(30 * time.Second)
		w.link.mend()
		w.unlock(lock)
	})
}

func TestOverloadEachWaiterAsksOnceWhenItsPlaceMayBeGone(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		const waiters = 1000
		holder := w.occupy("k")
		served := w.crowd(waiters, []*locker.Client{w.locks})
		w.link.always(failWith(errNoRoute))
		pass(backend.AddressMemory + time.Minute)
		before := len(w.link.sent())
		w.link.mend()
		pass(time.Minute)
		assert.Equal(t, waiters, len(w.link.sent())-before)
		w.unlock(holder)
		assert.Len(t, served(), waiters)
	})
}

func TestOverloadAHookThatHangsOnARenewalHoldsUpNeitherUnlockNorClose(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		first := w.hold("first")
		w.hold("second")
		pass(defaultTTL / 2)
		assert.LessOrEqual(t, timed(func() { w.unlock(first) }), promptly)
		assert.LessOrEqual(t, w.close(), operationTimeout+promptly)
		pass(time.Minute)
	}, locker.WithHook(func(_ context.Context, e locker.Event) {
		if e.Kind == locker.EventRenew && e.Key == "first" {
			time.Sleep(time.Minute)
		}
	}))
}

// splitVotes is a store without a queue whose requests must not overlap.
type splitVotes struct{ minimal }

func (splitVotes) Features() backend.Features { return backend.Features{SplitVotes: true} }

func TestOverloadWaitersPollAsOneWhereVotesCanSplit(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		holder := w.occupy("k")
		w.link.always(delayReply(10 * time.Millisecond))
		served := w.crowd(100, []*locker.Client{w.client(splitVotes{minimal{w.link}})})
		pass(10 * time.Second)
		assert.Less(t, len(w.link.sent()), 30)

		w.unlock(holder)
		var order []int
		assert.Less(t, timed(func() { order = served() }), 5*time.Second)
		assert.True(t, slices.IsSorted(order))
	})
}

func TestOverloadANewcomerIsNotTurnedAwayByAnOldPoll(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		locks := w.client(splitVotes{minimal{w.link}}, locker.WithRetry(locker.ConstantBackoff(time.Hour)))
		holder := w.occupy("k")
		served := w.crowd(1, []*locker.Client{locks})
		w.unlock(holder)
		pass(time.Second)
		assert.Zero(t, timed(func() { w.must(locks.Lock(w.ctx, "k")) }))
		assert.Len(t, served(), 1)
	})
}

// distant is a store whose acquires and releases take a millisecond to reach it.
type distant struct{ *memory.Backend }

func (d distant) Acquire(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	time.Sleep(time.Millisecond)
	return d.Backend.Acquire(context.WithoutCancel(ctx), req)
}

func (d distant) Release(ctx context.Context, req backend.ReleaseRequest) error {
	time.Sleep(time.Millisecond)
	return d.Backend.Release(ctx, req)
}

func TestOverloadGrantsGoOnAmongCallersThatGiveUp(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		const callers, wait = 1000, 10 * time.Millisecond
		locks, ctx := w.client(distant{w.store}), w.within(300*time.Millisecond)
		var grants atomic.Int64
		work := func(ctx context.Context) error {
			grants.Add(1)
			time.Sleep(time.Millisecond)
			return context.Cause(ctx)
		}
		var all sync.WaitGroup
		for range callers {
			time.Sleep(wait / callers)
			all.Go(func() {
				for ctx.Err() == nil {
					_ = locks.Do(ctx, "k", work, locker.WithWait(wait))
				}
			})
		}
		time.Sleep(10 * wait)
		before := grants.Load()
		assert.Less(t, timed(func() { require.NoError(t, locks.Do(w.ctx, "k", work)) }), 3*wait, "a patient caller's wait")
		all.Wait()
		assert.Greater(t, grants.Load()-before, int64(20))

		pass(time.Second)
		for range 100 {
			all.Go(func() {
				assert.NoError(t, locks.Do(w.ctx, "k", work, locker.Shared(), locker.WithWait(wait)), "once the key is calm")
			})
		}
		all.Wait()
	})
}

func TestOverloadCallsThatWereHeldBackGoOnOnceTheKeyIsCalm(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		locks, holder := w.client(distant{w.store}), w.hold("k")
		var all sync.WaitGroup
		for range 300 {
			all.Go(func() {
				assertMatches(t, errOf(locks.Lock(w.within(time.Second), "k")), locker.ErrBusy, context.DeadlineExceeded)
			})
		}
		all.Wait()
		w.unlock(holder)
		for range 10 {
			all.Go(func() { assert.NoError(t, locks.Do(w.within(time.Second/2), "k", context.Cause)) })
		}
		all.Wait()
	})
}
