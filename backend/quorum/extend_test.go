package quorum_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
)

// renewal is a little more than the time between two renewals.
const renewal = ttl/3 + time.Second

func TestRepairOutlastsRollingRestarts(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, f *fleet) {
		f.advanceCounter(0, 1<<51)
		f.advanceCounter(2, 1<<52)
		f.set(fault{}, fault{}, fault{delay: time.Second}) // it keeps a fence of its own
		lock, err := f.client().Lock(t.Context(), key, locker.WithMetadata("a"))
		require.NoError(t, err)
		time.Sleep(2 * time.Second)

		for i := range 6 {
			f.nodes[i%3].restart()
			time.Sleep(renewal + time.Second)
			require.NoError(t, lock.Context().Err())
			require.Equal(t, []string{"a", "a", "a"}, f.holders())
		}
		require.NoError(t, lock.Unlock())

		f.set(fault{}, fault{}, fault{err: errDown})
		assert.Greater(t, f.grant("b"), lock.Fence(), "the fence was restored with the lease")
	})
}

func TestToldWhenLeftWithAMinority(t *testing.T) {
	for name, test := range map[string]struct {
		second func(*node)
		within time.Duration
	}{
		"two nodes restart":              {(*node).restart, renewal},
		"one restarts and one goes down": {func(n *node) { n.set(fault{err: errDown}) }, ttl - time.Second},
		"one restarts and one is silent": {func(n *node) { n.set(fault{delay: forever}) }, ttl - time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 3, func(t *testing.T, f *fleet) {
				lock, err := f.client().Lock(t.Context(), key)
				require.NoError(t, err)
				synctest.Wait()
				f.nodes[0].restart()
				test.second(f.nodes[1])

				time.Sleep(test.within)
				require.ErrorIs(t, context.Cause(lock.Context()), locker.ErrLost)
				assert.Equal(t, "-", f.holders()[0], "nothing is repaired without a majority")
				assert.ErrorIs(t, lock.Unlock(), locker.ErrLost)
			})
		})
	}
}

func TestRepairLeavesOtherHoldersAlone(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, f *fleet) {
		f.plant(0, "other", 0)
		fence := f.grant("a")
		time.Sleep(ttl / 2)
		require.NoError(t, f.extend(fence))
		assert.Equal(t, []string{"other", "a", "a"}, f.holders())

		time.Sleep(ttl/2 + time.Second)
		require.NoError(t, f.extend(fence))
		assert.Equal(t, []string{"a", "a", "a"}, f.holders())
	})
}

func TestRepairRestoresTheLongestLease(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, f *fleet) {
		fence := f.grant("a")
		require.NoError(t, f.Extend(t.Context(), backend.ExtendRequest{Key: key, Token: "a", TTL: time.Hour}))
		time.Sleep(10 * time.Minute)
		f.nodes[0].restart()
		require.NoError(t, f.extend(fence))

		time.Sleep(50*time.Minute - time.Second)
		assert.Equal(t, []string{"a", "a", "a"}, f.holders())
		time.Sleep(2 * time.Second)
		assert.Equal(t, []string{"-", "-", "-"}, f.holders())
	})
}

func TestRepairNeverRevivesAReleasedLease(t *testing.T) {
	for name, slow := range map[string]fault{
		"not yet sent": {delay: time.Second},
		"on its way":   {acquireDelay: time.Second},
		"given up on":  {acquireDelay: 2 * timeout, late: true},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 3, func(t *testing.T, f *fleet) {
				fence := f.grant("a")
				f.set(slow)
				f.nodes[0].restart()
				require.NoError(t, f.extend(fence))
				f.set()
				require.NoError(t, f.release("a"))

				time.Sleep(3 * timeout)
				assert.Equal(t, []string{"-", "-", "-"}, f.holders())
				assert.ErrorIs(t, f.extend(fence), backend.ErrLost)
			})
		})
	}
}

func TestExtendDoesNotCountAGrantMadeAnew(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, f *fleet) {
		fence := f.grant("a")
		synctest.Wait()
		for node := range 2 {
			// The lease is lost, and a late copy of the acquire takes the key again.
			f.nodes[node].store.Lose(key)
			f.plant(node, "a", 0)
		}
		assert.ErrorIs(t, f.extend(fence), backend.ErrLost)
	})
}

func TestNodesWithoutFencesAreRepairedToo(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, f *fleet) {
		f.nodes[1].strip = func(f *backend.Features) { f.MinFence = false }
		f.advanceCounter(2, 1<<52)
		f.Backend = f.newQuorum()
		assert.Zero(t, f.grant("a"))
		for _, n := range f.nodes {
			synctest.Wait()
			n.restart()
			require.NoError(t, f.extend(0))
			require.Equal(t, []string{"a", "a", "a"}, f.holders())
		}
		f.set(fault{err: errDown})
		assert.NoError(t, f.extend(0))
	})
}

func TestToldAtOnceWhenTheUnreachableNodeNeverHadTheLease(t *testing.T) {
	for name, learn := range map[string]func(*locker.Lock) error{
		"by Extend": func(lock *locker.Lock) error { return lock.Extend(context.Background(), ttl) },
		"by Unlock": (*locker.Lock).Unlock,
	} {
		for state, third := range map[string]fault{"down": {err: errDown}, "silent": {delay: forever}} {
			t.Run(name+", "+state, func(t *testing.T) {
				inBubble(t, 3, func(t *testing.T, f *fleet) {
					f.set(fault{}, fault{}, fault{err: errDown})
					lock, err := f.client().Lock(t.Context(), key)
					require.NoError(t, err)
					f.set()
					f.nodes[0].restart()
					f.grant("b")

					f.set(fault{}, fault{}, third)
					assert.Zero(t, took(func() { assert.ErrorIs(t, learn(lock), locker.ErrLost) }))
				})
			})
		}
	}
}

func TestAnUnansweredAcquireMayHaveTheLease(t *testing.T) {
	for name, third := range map[string]fault{
		"its reply is lost": {replyErr: errCut},
		"it is on its way":  {delay: 100 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 3, func(t *testing.T, f *fleet) {
				f.set(fault{}, fault{}, third)
				fence := f.grant("a")
				f.set(fault{}, fault{}, fault{err: errDown})
				f.nodes[0].restart()
				err := f.extend(fence)
				require.Error(t, err)
				assert.NotErrorIs(t, err, backend.ErrLost)
			})
		})
	}
}

func TestOnlyTheFenceSurvivesARestartUnderABareMajority(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, f *fleet) {
		f.set(fault{}, fault{}, fault{err: errDown})
		first, err := f.client().Lock(t.Context(), key)
		require.NoError(t, err)
		f.set()
		time.Sleep(time.Second)
		f.nodes[0].restart()

		second, err := f.client().TryLock(t.Context(), key)
		require.NoError(t, err)
		require.NoError(t, first.Context().Err(), "both hold the key")
		assert.Greater(t, second.Fence(), first.Fence())

		time.Sleep(renewal)
		require.ErrorIs(t, context.Cause(first.Context()), locker.ErrLost)
		require.ErrorIs(t, first.Unlock(), locker.ErrLost)
		assert.NoError(t, second.Unlock())
	})
}
