package promises

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/redisstore"
)

// These tests check the order in which a client's many waiters are served.

// crowd has n calls wait for key and do their work, and returns once all have places.
func (s *scene) crowd(ctx context.Context, c *locker.Client, n int, work func(context.Context) error, opts ...locker.LockOption) <-chan error {
	ahead := s.inspect().Waiters
	done := inBackground(func() error { return together(n, func(int) error { return c.Do(ctx, key, work, opts...) }) })
	s.awaitWaiters(ahead + n)
	return done
}

func tally(n *atomic.Int64) func(context.Context) error {
	return func(context.Context) error {
		n.Add(1)
		return nil
	}
}

func TestFairAWriterDoesNotOvertakeReadersThatPoll(t *testing.T) {
	const readers = 100
	onOneAdapter(t, func(t *testing.T, s *scene) {
		holder := s.hold(s.rival)
		var served atomic.Int64
		done := s.crowd(t.Context(), s.clientOn(s.store(redisstore.WithPolling())), readers, tally(&served), locker.Shared())
		writer := s.enqueue(t.Context(), s.rival)

		require.NoError(t, holder.Unlock())
		s.granted(writer)
		assert.EqualValues(t, readers, served.Load())
		require.NoError(t, receive(t, done))
	})
}

func TestFairWaitersKeepTheirTurnWhenThoseAheadGiveUp(t *testing.T) {
	const leaving, staying = 100, 20
	onOneAdapter(t, func(t *testing.T, s *scene) {
		holder, locks := s.hold(s.rival), s.client()
		ctx, giveUp := context.WithCancel(t.Context())
		defer giveUp()
		gone := s.crowd(ctx, locks, leaving, noWork)
		var served atomic.Int64
		done := s.crowd(t.Context(), locks, staying, tally(&served))

		giveUp()
		require.NoError(t, holder.Unlock())
		s.granted(request(t.Context(), s.rival))
		assert.EqualValues(t, staying, served.Load())
		require.NoError(t, receive(t, done))
		require.ErrorIs(t, receive(t, gone), context.Canceled)
	})
}

func TestFairAWaiterQueuesAgainWhenNewcomersReplaceItsLostQueue(t *testing.T) {
	const newcomers = 64
	onOneAdapter(t, func(t *testing.T, s *scene) {
		holder, locks := s.hold(s.rival), s.client()
		old := s.crowd(t.Context(), locks, 1, noWork)
		s.server.Do("DEL", s.server.Admin.Keys(t.Context(), "*:waiters:"+key).Val()[0])
		done := inBackground(func() error {
			return together(newcomers, func(int) error { return locks.Do(t.Context(), key, noWork) })
		})
		s.awaitWaiters(1 + newcomers)

		require.NoError(t, holder.Unlock())
		require.NoError(t, receive(t, old))
		require.NoError(t, receive(t, done))
	})
}
