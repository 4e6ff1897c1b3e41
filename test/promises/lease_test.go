package promises

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/faultproxy"
)

// requireToldFirst has the rival wait for key, and requires that the holder's
// context has ended by the moment at which the rival gets it.
func (s *scene) requireToldFirst(holder *locker.Lock) *locker.Lock {
	s.t.Helper()
	held := holder.Context()
	lock, err := s.rival.Lock(s.t.Context(), key)
	cause := context.Cause(held)
	successor := s.keep(outcome{lock, err})
	require.ErrorIs(s.t, cause, locker.ErrLost, "the rival got the lock before its holder was told")
	assert.Greater(s.t, successor.Fence(), holder.Fence())
	return successor
}

func TestToldFirstWhenTrafficIsDropped(t *testing.T) {
	onEachCaseOnce(t, modes, func(t *testing.T, s *scene, mode locker.LockOption) {
		holder := s.hold(s.client(), mode, locker.WithTTL(shortTTL))
		s.proxy.Silence()
		successor := s.requireToldFirst(holder)

		s.proxy.Unsilence()
		require.ErrorIs(t, holder.Unlock(), locker.ErrLost)
		s.requireHolders(successor)
	})
}

func TestToldFirstAfterRenewals(t *testing.T) {
	faults := map[string]func(*faultproxy.Proxy){
		"silence": (*faultproxy.Proxy).Silence,
		"outage":  (*faultproxy.Proxy).Down,
	}
	onEachCaseOnce(t, faults, func(t *testing.T, s *scene, fault func(*faultproxy.Proxy)) {
		var renewals atomic.Int64
		// The operation timeout is far longer than the lease. A renewal that hangs for that
		// long must not delay the news of the loss.
		locks := s.client(counting(locker.EventRenew, &renewals))
		holder := s.hold(locks, locker.WithTTL(shortTTL))
		until(t, "the lease is renewed", func() bool { return renewals.Load() > 0 })
		fault(s.proxy)
		s.requireToldFirst(holder)
	})
}

// A lease counted from the reply's arrival would end after the key does.
func TestToldFirstWhenRepliesAreSlow(t *testing.T) {
	slowCalls := map[string]func(*scene, *locker.Client) *locker.Lock{
		"acquire": func(s *scene, locks *locker.Client) *locker.Lock {
			s.proxy.DelayReply(onKey, shortTTL/3)
			return s.hold(locks, locker.WithTTL(shortTTL))
		},
		"extend": func(s *scene, locks *locker.Client) *locker.Lock {
			lock := s.hold(locks, locker.WithTTL(shortTTL))
			s.proxy.DelayReply(onKey, shortTTL/3)
			require.NoError(s.t, lock.Extend(s.t.Context(), shortTTL))
			return lock
		},
	}
	onEachCaseOnce(t, slowCalls, func(_ *testing.T, s *scene, hold func(*scene, *locker.Client) *locker.Lock) {
		s.requireToldFirst(hold(s, s.client(locker.WithDefaults(locker.WithoutRenewal()))))
	})
}

func TestToldFirstAtTheMaximumHold(t *testing.T) {
	onOneAdapter(t, func(_ *testing.T, s *scene) {
		s.requireToldFirst(s.hold(s.client(), locker.WithTTL(shortTTL), locker.WithMaxHold(shortTTL/2)))
	})
}

func TestToldFirstALateGrantIsNeverASuccess(t *testing.T) {
	onEachCaseOnce(t, modes, func(t *testing.T, s *scene, mode locker.LockOption) {
		locks := s.client()
		reply := s.proxy.HoldReply(onKey)
		pending := request(t.Context(), locks, mode, locker.WithTTL(time.Second), locker.WithWait(0))
		reply.Wait(t)
		rival := s.granted(request(t.Context(), s.rival))

		reply.Release()
		require.ErrorIs(t, receive(t, pending).err, locker.ErrBusy)
		require.NoError(t, locks.Close())
		s.requireHolders(rival)
	})
}

func TestToldAtTheNextRenewalWhenTheKeyIsGone(t *testing.T) {
	removals := map[string]func(*scene){
		"deleted":     func(s *scene) { s.server.Do("DEL", key) },
		"overwritten": func(s *scene) { s.server.Do("SET", key, "theirs") },
		"broken":      func(s *scene) { require.NoError(s.t, s.rival.Break(s.t.Context(), key)) },
		"restarted":   func(s *scene) { s.server.Restart() },
	}
	onEachCaseOnce(t, removals, func(t *testing.T, s *scene, remove func(*scene)) {
		holder := s.hold(s.client(), locker.WithTTL(2*shortTTL))
		remove(s)
		awaitLoss(t, holder)
		require.ErrorContains(t, context.Cause(holder.Context()), "gone from the store", "a renewal told, not the timer")
		assert.Empty(t, s.inspect().Holders, "the renewal revived the lease")
	})
}

func TestExclusiveALateRenewalNeverShortensTheLease(t *testing.T) {
	onEachCaseOnce(t, modes, func(t *testing.T, s *scene, mode locker.LockOption) {
		locks := s.client()
		renewal := s.proxy.HoldRequest(second(onKey))
		lock := s.hold(locks, mode, locker.WithTTL(shortTTL))
		renewal.Wait(t)
		s.proxy.Cut() // or Extend might wait behind the renewal
		require.NoError(t, lock.Extend(t.Context(), time.Hour))

		renewal.Deliver(t)
		assert.Greater(t, s.ttlOf(key), 59*time.Minute)
		assert.Greater(t, s.inspect().Holders[0].TTL, 59*time.Minute)
	})
}

func TestExclusiveALateRenewalNeverRevivesTheLease(t *testing.T) {
	onEachCaseOnce(t, modes, func(t *testing.T, s *scene, mode locker.LockOption) {
		locks := s.client()
		renewal := s.proxy.HoldRequest(second(onKey))
		lock := s.hold(locks, mode, locker.WithTTL(shortTTL))
		renewal.Wait(t)
		s.proxy.Down()
		awaitLoss(t, lock)
		s.awaitFree()

		renewal.Deliver(t)
		assert.False(t, s.taken())
	})
}

func TestRenewalOutlastsAFailure(t *testing.T) {
	slow(t)
	// This is the default TTL. Each dead connection can cost an operation timeout,
	// and rueidis has two by now, so a much shorter lease would rightly be lost.
	const ttl = 10 * time.Second
	failures := map[string]func(*scene){
		"request dropped": func(s *scene) { s.proxy.DropRequest(onKey).Wait(s.t) },
		"reply cut":       func(s *scene) { s.proxy.CutReply(onKey).Wait(s.t) },
		"request hangs":   func(s *scene) { s.proxy.HoldRequest(onKey).Wait(s.t) },
		"connections die": func(s *scene) { s.proxy.SilenceExisting() },
		"outage": func(s *scene) {
			s.proxy.Down()
			time.Sleep(ttl / 2)
			s.proxy.Up()
		},
	}
	onEachCase(t, failures, func(t *testing.T, s *scene, fail func(*scene)) {
		store := s.adapter.Open(t, adapters.Config{Addr: s.proxy.Addr})
		lock := s.hold(s.clientOn(store, usualTimeout), locker.WithTTL(ttl))
		firstLease := time.After(ttl)
		fail(s)
		<-firstLease
		s.requireHolders(lock)
		s.proxy.Cut()
		require.NoError(t, lock.Unlock())
	})
}

func TestExclusiveALapsedHolderLeavesItsSuccessorAlone(t *testing.T) {
	onEachCaseOnce(t, modes, func(t *testing.T, s *scene, mode locker.LockOption) {
		locks := s.client(locker.WithOperationTimeout(longTTL))
		lapsed := s.hold(locks, mode, locker.WithTTL(time.Second), locker.WithoutRenewal())
		s.awaitFree()
		successor := s.hold(s.rival, mode)

		release := s.proxy.HoldRequest(onKey)
		require.ErrorIs(t, lapsed.Extend(t.Context(), time.Hour), locker.ErrLost)
		require.ErrorIs(t, receive(t, inBackground(lapsed.Unlock)), locker.ErrLost, "without waiting for Redis")
		release.Deliver(t)
		s.requireHolders(successor)
		assert.LessOrEqual(t, s.ttlOf(key), longTTL)
	})
}

// Here the holder has had no chance to learn of its loss, so only Redis can refuse.
func TestExclusiveAnUnwittingLoserLeavesItsSuccessorAlone(t *testing.T) {
	calls := map[string]func(*locker.Lock) error{
		"unlock": (*locker.Lock).Unlock,
		"extend": func(l *locker.Lock) error { return l.Extend(context.Background(), time.Hour) },
	}
	onEachCaseOnce(t, calls, func(t *testing.T, s *scene, call func(*locker.Lock) error) {
		locks := s.client()
		for _, mode := range modes {
			loser := s.hold(locks, mode)
			s.server.Do("DEL", key)
			successor := s.hold(locks, mode)

			require.ErrorIs(t, call(loser), locker.ErrLost)
			s.requireHolders(successor)
			assert.LessOrEqual(t, s.ttlOf(key), longTTL)
			require.NoError(t, successor.Unlock())
		}
	})
}

func TestReentrantKeyIsFreedByTheLastUnlock(t *testing.T) {
	onOneAdapter(t, func(t *testing.T, s *scene) {
		locks := s.client()
		for first := range 2 {
			outer := s.hold(locks)
			scripts := s.count(scriptsButHeartbeats)
			inner := s.granted(request(outer.Context(), locks))
			assert.Equal(t, outer.Fence(), inner.Fence())

			holds := []*locker.Lock{outer, inner}
			require.NoError(t, holds[first].Unlock())
			require.NoError(t, holds[first].Unlock(), "a repeat must not count for the other hold")
			assert.Zero(t, scripts.Load())
			s.requireBusy(s.rival)

			require.NoError(t, holds[1-first].Unlock())
			assert.False(t, s.taken())
		}
	})
}
