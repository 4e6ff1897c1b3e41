package quorum_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/quorum"
)

func TestPromptAtTheMajority(t *testing.T) {
	inBubble(t, 5, func(t *testing.T, f *fleet) {
		const trip = 10 * time.Millisecond
		f.set(fault{delay: forever}, fault{delay: trip}, fault{delay: trip}, fault{delay: forever}, fault{delay: trip})
		var fence int64
		assert.Equal(t, trip, took(func() { fence = f.grant("a") }), "nodes that agree on the fence are asked once")
		assert.Equal(t, trip, took(func() {
			res, err := f.acquire("b")
			require.NoError(t, err)
			assert.Equal(t, backend.Busy, res.Outcome)
			assert.Equal(t, fence, res.Holder.Fence)
		}))
		assert.Equal(t, trip, took(func() { require.NoError(t, f.extend(fence)) }))
		assert.Equal(t, trip, took(func() { require.NoError(t, f.release("a")) }))
	})
}

func TestPromptWhenTheContextEnds(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, f *fleet) {
		f.set(fault{}, fault{acquireDelay: time.Second}, fault{acquireDelay: time.Second})
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		assert.Less(t, took(func() {
			_, err := f.client().Lock(ctx, key)
			require.ErrorIs(t, err, context.DeadlineExceeded)
		}), 200*time.Millisecond)

		time.Sleep(timeout)
		assert.Equal(t, []string{"-", "-", "-"}, f.holders(), "the majority that came too late is undone")
	})
}

func TestStragglersOutliveTheCall(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, f *fleet) {
		f.set(fault{delay: time.Second})
		lock, err := f.client().Lock(t.Context(), key, locker.WithMetadata("a"))
		require.NoError(t, err)
		assert.Equal(t, []string{"-", "a", "a"}, f.holders())
		time.Sleep(time.Second)
		assert.Equal(t, []string{"a", "a", "a"}, f.holders())

		require.NoError(t, lock.Unlock())
		assert.Equal(t, []string{"a", "-", "-"}, f.holders())
		time.Sleep(time.Second)
		assert.Equal(t, []string{"-", "-", "-"}, f.holders())
	})
}

func TestHonestErrorsWithoutAMajority(t *testing.T) {
	free, silent := fault{}, fault{delay: forever}
	down, cut, refused := fault{err: errDown}, fault{replyErr: errCut}, fault{err: errRefused}
	slowRefused, slowDown := fault{err: errRefused, delay: time.Millisecond}, fault{err: errDown, delay: time.Millisecond}
	all := []error{locker.ErrBusy, locker.ErrUnavailable, backend.ErrRefused, backend.ErrNotApplied, context.DeadlineExceeded}

	for name, test := range map[string]struct {
		faults []fault
		taken  []int
		want   error
		text   string
	}{
		"taken on a majority":       {[]fault{free, free, free}, []int{0, 1}, locker.ErrBusy, "other"},
		"taken, and one is down":    {[]fault{free, free, down}, []int{0, 1}, locker.ErrBusy, "other"},
		"split, and one is down":    {[]fault{free, free, down}, []int{0}, locker.ErrBusy, "other"},
		"split, and one is silent":  {[]fault{free, free, silent}, []int{0}, locker.ErrBusy, "other"},
		"split, and one refuses":    {[]fault{free, free, refused}, []int{0}, locker.ErrBusy, "other"},
		"taken, and two are down":   {[]fault{free, down, down}, []int{0}, locker.ErrUnavailable, "connection refused"},
		"two are down":              {[]fault{free, down, down}, nil, locker.ErrUnavailable, "no majority (2 of 3 nodes)"},
		"two replies are lost":      {[]fault{free, cut, cut}, nil, locker.ErrUnavailable, "node 2: connection reset"},
		"two are silent":            {[]fault{free, silent, silent}, nil, locker.ErrUnavailable, "no "},
		"one refuses, one is down":  {[]fault{free, refused, down}, nil, locker.ErrUnavailable, "WRONGPASS"},
		"two refuse":                {[]fault{free, refused, refused}, nil, backend.ErrRefused, "WRONGPASS"},
		"two refuse, one is down":   {[]fault{down, refused, slowRefused}, nil, backend.ErrRefused, "WRONGPASS"},
		"even split":                {[]fault{free, free, free, free}, []int{0, 1}, locker.ErrBusy, "other"},
		"half taken, and half down": {[]fault{free, free, slowDown, slowDown}, []int{0, 1}, locker.ErrBusy, "other"},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, len(test.faults), func(t *testing.T, f *fleet) {
				for _, node := range test.taken {
					f.plant(node, "other", 0)
				}
				before := f.holders()
				f.set(test.faults...)

				_, err := f.client().TryLock(t.Context(), key, locker.WithMetadata("a"))
				require.ErrorContains(t, err, test.text)
				for _, target := range all {
					assert.Equal(t, errors.Is(test.want, target), errors.Is(err, target), "whether %q matches %q", err, target)
				}

				f.set()
				time.Sleep(2 * timeout)
				assert.Equal(t, before, f.holders(), "a partial grant is undone")
			})
		})
	}
}

func TestALockDelayIsReportedOnlyIfItsEndWouldFreeTheKey(t *testing.T) {
	free, silent, down, delayed := fault{}, fault{delay: forever}, fault{err: errDown}, fault{lockDelay: time.Second}
	slowDelayed := fault{lockDelay: time.Second, delay: time.Millisecond}

	for name, test := range map[string]struct {
		faults  []fault
		taken   []int
		delayed bool
	}{
		"all are delayed":             {[]fault{delayed, delayed, delayed}, nil, true},
		"all of an even number":       {[]fault{delayed, delayed, slowDelayed, slowDelayed}, nil, true},
		"free, and one is down":       {[]fault{delayed, free, down}, nil, true},
		"free, and one is silent":     {[]fault{delayed, free, silent}, nil, true},
		"taken":                       {[]fault{delayed, free, free}, []int{1, 2}, false},
		"taken, and one is down":      {[]fault{delayed, free, down}, []int{1, 2}, false},
		"taken, and one is silent":    {[]fault{delayed, free, silent}, []int{1, 2}, false},
		"split on an even number":     {[]fault{slowDelayed, slowDelayed, free, silent}, []int{2}, true},
		"taken on an even number":     {[]fault{delayed, free, free, silent}, []int{1, 2, 3}, false},
		"split, and enough can grant": {[]fault{delayed, free, free}, []int{1}, false},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, len(test.faults), func(t *testing.T, f *fleet) {
				for _, node := range test.taken {
					f.plant(node, "other", 0)
				}
				f.set(test.faults...)
				res, err := f.acquire("a")
				require.NoError(t, err)
				assert.Equal(t, backend.Busy, res.Outcome)
				assert.Equal(t, test.delayed, res.Delay != nil)
			})
		})
	}
}

func TestHonestErrorsWrapTheNodes(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, f *fleet) {
		cause := &net.OpError{Op: "read", Err: errCut}
		f.set(fault{err: cause}, fault{err: errDown})
		_, err := f.client().TryLock(t.Context(), key)
		require.ErrorIs(t, err, errCut)
		var found *net.OpError
		require.ErrorAs(t, err, &found)
		assert.Same(t, cause, found)
	})
}

func TestAMinorityMayRefuse(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, f *fleet) {
		f.set(fault{err: errRefused})
		require.NoError(t, f.extend(f.grant("a")))
		require.NoError(t, f.release("a"))
	})
}

func TestAbandonOnlyIfANodeMayHaveTheToken(t *testing.T) {
	for name, test := range map[string]struct {
		last    fault
		abandon bool
	}{
		"one refuses":          {last: fault{err: errRefused}},
		"one is down":          {last: fault{err: errDown}},
		"one grants":           {abandon: true},
		"one has yet to reply": {last: fault{delay: time.Second}, abandon: true},
		"one reply is lost":    {last: fault{replyErr: errCut}, abandon: true},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 3, func(t *testing.T, f *fleet) {
				f.plant(0, "other", 0)
				f.plant(1, "other", 0)
				f.set(fault{delay: time.Millisecond}, fault{delay: time.Millisecond}, test.last)
				res, err := f.acquire("a")
				require.NoError(t, err)
				assert.Equal(t, backend.Busy, res.Outcome)
				assert.Equal(t, test.abandon, res.Abandon)
			})
		})
	}
}

func TestWaitingLeavesNoTombstones(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, f *fleet) {
		f.set(fault{delay: time.Millisecond})
		f.grant("a")
		time.Sleep(time.Second)
		_, err := f.client().Lock(t.Context(), key, locker.WithWait(ttl/2))
		require.ErrorIs(t, err, locker.ErrBusy)
		time.Sleep(time.Second)
		synctest.Wait()
		for _, n := range f.nodes {
			assert.Greater(t, n.acquires, 10)
			assert.Zero(t, n.tombstones)
		}
	})
}

// skewed is a way to a node that takes one client longer than the others.
type skewed struct {
	backend.Backend
	delay time.Duration
}

func (s skewed) Acquire(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	time.Sleep(s.delay)
	return s.Backend.Acquire(ctx, req)
}

func (s skewed) Release(ctx context.Context, req backend.ReleaseRequest) error {
	time.Sleep(s.delay)
	return s.Backend.Release(ctx, req)
}

func TestSplitVotesResolve(t *testing.T) {
	for name, third := range map[string]fault{"three ways": {}, "two ways and a silent node": {delay: forever}} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 3, func(t *testing.T, f *fleet) {
				f.set(fault{}, fault{}, third)
				var wg sync.WaitGroup
				var holding, splits atomic.Int32
				// Each client is nearest to a node of its own, and all start at once.
				for near := range f.nodes {
					nodes := make([]backend.Backend, len(f.nodes))
					for i, n := range f.nodes {
						nodes[i] = skewed{n, 2 * time.Millisecond}
					}
					nodes[near] = skewed{f.nodes[near], time.Millisecond}
					q, err := quorum.New(nodes)
					require.NoError(t, err)
					locks := locker.New(q, locker.WithHook(func(_ context.Context, e locker.Event) {
						if e.Kind == locker.EventAttempt && e.Attempt == 1 && errors.Is(e.Err, locker.ErrBusy) {
							splits.Add(1)
						}
					}))
					defer locks.Close()
					wg.Go(func() {
						assert.NoError(t, locks.Do(t.Context(), key, func(context.Context) error {
							assert.EqualValues(t, 1, holding.Add(1))
							time.Sleep(time.Millisecond)
							holding.Add(-1)
							return nil
						}, locker.WithWait(9*time.Second))) // less than a lease, so none may have to lapse
					})
				}
				wg.Wait()
				assert.EqualValues(t, 3, splits.Load(), "nobody won the first vote")
			})
		})
	}
}

func TestFencedWhenMajoritiesDiffer(t *testing.T) {
	const farAhead = 1 << 52
	down := fault{err: errDown}
	for ahead := range 3 {
		inBubble(t, 3, func(t *testing.T, f *fleet) {
			f.advanceCounter(ahead, farAhead)
			var last int64
			for _, out := range []int{2, 0, 1, 0, 2, 1} {
				faults := make([]fault, 3)
				faults[out] = down
				f.set(faults...)
				fence := f.grant("a")
				require.Greater(t, fence, last, "node %d is ahead and node %d is down", ahead, out)
				require.NoError(t, f.extend(fence))
				require.NoError(t, f.release("a"))
				last = fence
			}
			assert.Greater(t, last, int64(farAhead))
		})
	}
}

func TestFencedOnlyOnceTheFenceIsOnAMajority(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, f *fleet) {
		f.advanceCounter(0, 1<<52)
		f.set(fault{delay: 2 * time.Millisecond}, fault{}, fault{err: errDown})
		time.AfterFunc(time.Millisecond, func() { f.nodes[1].set(fault{err: errDown}) }) // between the rounds
		res, err := f.acquire("a")
		require.Error(t, err)
		assert.Equal(t, backend.AcquireResult{Abandon: true}, res)
	})
}

func TestSafeToResendWhenAStragglerIsAhead(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, f *fleet) {
		f.advanceCounter(0, 1<<52)
		f.set(fault{delay: time.Millisecond})
		fence := f.grant("a")
		time.Sleep(time.Second)

		f.set(fault{}, fault{delay: time.Millisecond})
		assert.Equal(t, fence, f.grant("a"))
		f.set(fault{}, fault{err: errDown})
		assert.NoError(t, f.extend(fence), "each node is extended by its own fence")
	})
}

func TestExclusiveAndFencedUnderRandomFaults(t *testing.T) {
	for seed := range uint64(10) {
		inBubble(t, 3+2*int(seed%2), func(t *testing.T, f *fleet) {
			random := rand.New(rand.NewPCG(seed, 0))
			for i := range f.nodes {
				f.advanceCounter(i, 1<<51+random.Int64N(1<<40))
			}
			ctx, stop := context.WithCancel(t.Context())
			var wg sync.WaitGroup
			var holding, lastFence, grants atomic.Int64
			for range 4 {
				locks := f.client()
				wg.Go(func() {
					for ctx.Err() == nil {
						lock, err := locks.Lock(ctx, key, locker.WithTTL(time.Second))
						if err != nil {
							continue
						}
						assert.EqualValues(t, 1, holding.Add(1), "holders, with seed %d", seed)
						assert.Greater(t, lock.Fence(), lastFence.Swap(lock.Fence()), "seed %d", seed)
						select {
						case <-time.After(time.Duration(grants.Add(1)%5)*150*time.Millisecond + 1):
						case <-lock.Context().Done():
						}
						holding.Add(-1)
						_ = lock.Unlock() // a loss is allowed
					}
				})
			}

			for range 400 {
				delay := time.Duration(1+random.IntN(20)) * time.Millisecond
				faults := []fault{
					{delay: delay}, {delay: delay}, {delay: delay}, {delay: delay}, {delay: delay, acquireDelay: 20 * delay},
					{err: errDown}, {replyErr: errCut}, {delay: forever}, {delay: 200 * delay, late: true},
				}
				f.nodes[random.IntN(len(f.nodes))].set(faults[random.IntN(len(faults))])
				time.Sleep(150 * time.Millisecond)
			}
			stop()
			wg.Wait()
			assert.Greater(t, grants.Load(), int64(10), "seed %d", seed)
		})
	}
}

func TestASplitVoteDoesNotWaitForANodeKnownToBeSilent(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, f *fleet) {
		f.plant(0, "other", 0)
		split := func(token string) time.Duration {
			defer func() { _ = f.release(token) }()
			return took(func() {
				res, err := f.acquire(token)
				require.NoError(t, err)
				assert.Equal(t, backend.Busy, res.Outcome)
			})
		}
		f.set(fault{}, fault{}, fault{delay: forever})
		assert.Equal(t, timeout/8, split("a"), "the node may only be slow")
		time.Sleep(timeout)
		assert.Zero(t, split("b"))

		// The node answers a resent release.
		f.set(fault{}, fault{}, fault{delay: time.Millisecond})
		time.Sleep(4 * timeout)
		f.grant("c")
	})
}

func TestToldFirstAfterASlowGrant(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, f *fleet) {
		// The first node's lease starts at once, and the grant comes with the second's.
		f.advanceCounter(0, 1<<51)
		f.advanceCounter(1, 1<<51)
		f.set(fault{}, fault{delay: time.Second}, fault{err: errDown})
		lock, err := f.client().Lock(t.Context(), key, locker.WithTTL(5*time.Second), locker.WithoutRenewal(), locker.WithMetadata("a"))
		require.NoError(t, err)
		assert.Equal(t, 3500*time.Millisecond, took(func() { <-lock.Context().Done() }), "the TTL, less the second that it took and a tenth")
		assert.Equal(t, []string{"a", "a", "-"}, f.holders())
	})
}
