package promises

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/faultproxy"
)

func TestFairWakeUpsAreOnlyHints(t *testing.T) {
	faults := map[string]func(*faultproxy.Proxy){
		"one is lost":         func(p *faultproxy.Proxy) { p.DropMessage() },
		"all are lost":        func(p *faultproxy.Proxy) { p.DropMessages() },
		"subscription silent": (*faultproxy.Proxy).SilenceSubscribed,
		"connections cut":     (*faultproxy.Proxy).Cut,
	}
	onEachCase(t, faults, func(t *testing.T, s *scene, fault func(*faultproxy.Proxy)) {
		holder := s.hold(s.rival)
		pending := s.enqueue(t.Context(), s.client(noRetries))
		later := s.enqueue(t.Context(), s.rival)
		s.awaitSubscriptions(1)

		fault(s.proxy)
		require.NoError(t, holder.Unlock())
		lock := s.granted(pending) // in time for its claim, or the later one has the key
		s.requireHolders(lock)
		require.NoError(t, lock.Unlock())
		s.granted(later)
	})
}

func TestFairAReleaseBetweenTheRefusalAndItsReplyIsNotMissed(t *testing.T) {
	onOneAdapter(t, func(t *testing.T, s *scene) {
		locks := s.client(noRetries)
		// First there is no subscription yet, and then the wake-up overtakes the reply.
		for range 2 {
			holder := s.hold(s.rival)
			refusal := s.proxy.HoldReply(onKey)
			pending := request(t.Context(), locks)
			refusal.Wait(t)
			require.NoError(t, holder.Unlock())
			time.Sleep(50 * time.Millisecond)

			refusal.Release()
			lock := s.granted(pending)
			s.requireHolders(lock)
			s.awaitSubscriptions(1)
			require.NoError(t, lock.Unlock())
		}
	})
}

// requireWakeUp requires that the client gets key from a wake-up alone: none of
// its requests is answered from before the release until it has the lock.
func (s *scene) requireWakeUp(c *locker.Client) {
	s.t.Helper()
	// A claim serves only while it is fresh, so a stall may spoil a try.
	until(s.t, "a wake-up brings the lock", func() bool {
		holder := s.granted(request(s.t.Context(), s.rival))
		// A lease that is longer than the default is confirmed before it is handed over.
		pending := s.enqueue(s.t.Context(), c, locker.WithTTL(10*time.Second))
		blocked := s.proxy.HoldRequest(onKey)
		require.NoError(s.t, holder.Unlock())

		var woken bool
		var result outcome
		select {
		case result = <-pending:
			woken = true
			blocked.Release()
		case <-time.After(time.Second):
			blocked.Release()
			result = receive(s.t, pending)
		}
		require.NoError(s.t, s.keep(result).Unlock())
		return woken
	})
}

func TestSubscriptionIsOnePerClientFromTheFirstWaitUntilClose(t *testing.T) {
	const keys = 20
	onEachAdapter(t, func(t *testing.T, s *scene) {
		names := make([]string, keys)
		for i := range names {
			names[i] = "order:" + strconv.Itoa(i)
		}
		// A holder that stalls also subscribes, to hear of breaks.
		subscriptions := s.count(func(cmd faultproxy.Command) bool {
			return cmd.Name() == "SUBSCRIBE" && strings.Contains(strings.Join(cmd, " "), ":wake:")
		})
		locks := s.client(noRetries)
		require.NoError(t, locks.Do(t.Context(), key, noWork))
		all := s.keep(outcomeOf(s.rival.LockAll(t.Context(), names)))
		require.ErrorIs(t, errorOf(locks.TryLock(t.Context(), names[0])), locker.ErrBusy)
		require.NoError(t, locks.Do(t.Context(), key, noWork))
		assert.Zero(t, subscriptions.Load(), "nobody has waited yet")

		done := inBackground(func() error {
			return together(keys, func(i int) error { return locks.Do(t.Context(), names[i], noWork) })
		})
		until(t, "each key has a waiter", func() bool { return len(s.server.Admin.Keys(t.Context(), "*:waiters:*").Val()) == keys })
		s.awaitSubscriptions(1)
		require.NoError(t, all.Unlock())
		require.NoError(t, receive(t, done))
		s.requireWakeUp(locks)
		assert.EqualValues(t, 1, subscriptions.Load())
		assert.Len(t, s.channels("*:wake:*"), 1)

		require.NoError(t, locks.Close())
		s.awaitSubscriptions(0)
	})
}

func TestSubscriptionSurvivesReconnects(t *testing.T) {
	slow(t)
	faults := map[string]func(*scene){
		"cut":     func(s *scene) { s.proxy.Cut() },
		"killed":  func(s *scene) { s.server.Do("CLIENT", "KILL", "TYPE", "pubsub") },
		"outage":  func(s *scene) { s.proxy.Down(); time.Sleep(outage); s.proxy.Up() },
		"restart": func(s *scene) { s.server.Restart() },
		"silent":  func(s *scene) { s.proxy.SilenceSubscribed() },
	}
	onEachCase(t, faults, func(_ *testing.T, s *scene, fault func(*scene)) {
		locks := s.client(noRetries)
		s.requireWakeUp(locks)
		s.awaitSubscriptions(1)
		fault(s)
		s.requireWakeUp(locks)
		s.awaitSubscriptions(1)
	})
}

func TestSubscriptionDoesNotStarveASmallPool(t *testing.T) {
	onEachCase(t, map[string]int{"one connection": 1, "two connections": 2}, func(t *testing.T, s *scene, size int) {
		locks := s.clientOn(s.adapter.Open(t, adapters.Config{Addr: s.proxy.Addr, PoolSize: size}), noRetries)
		holder := s.hold(locks)
		const waiters = 10
		done := inBackground(func() error {
			return together(waiters, func(int) error {
				return locks.Do(t.Context(), key, func(ctx context.Context) error { return locks.Do(ctx, "other", noWork) })
			})
		})
		s.awaitWaiters(waiters)
		s.awaitSubscriptions(1)

		require.NoError(t, holder.Extend(t.Context(), time.Hour))
		require.NoError(t, holder.Unlock())
		require.NoError(t, receive(t, done))
		s.requireWakeUp(locks)
	})
}

func TestFairWhereTheServerRefusesSubscriptions(t *testing.T) {
	slow(t) // the restricted client's releases wake nobody
	const contenders, rounds = 4, 4
	onEachAdapter(t, func(t *testing.T, s *scene) {
		s.server.Do("ACL", "SETUSER", "app", "on", ">secret", "~*", "resetchannels", "+@all")
		var c contest
		store := s.adapter.Open(t, adapters.Config{Addr: s.proxy.Addr, Username: "app", Password: "secret"})
		c.run(s, append(s.fleet(1, c.referee()), s.clientOn(store, c.referee())), contenders, contenders*rounds)
		c.requireFair(t)
		assert.Zero(t, s.proxy.Subscribed())
	})
}
