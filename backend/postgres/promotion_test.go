package postgres_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/postgres"
	"github.com/locker/locker/internal/testkit/pgtest"
)

// moveTo has the site's own queries and its store go to another server.
func (s *site) moveTo(server *pgtest.Server) {
	s.server, s.pool = server, pgtest.Pool(s.t, server.URL()+"&search_path=%22"+s.schema+"%22")
	s.store = s.open(server.URL(), postgres.WithLockDelay(long))
}

// forgetful is a promoted standby that has the lock "kept", and lacks the others.
type forgetful struct {
	*site
	kept  *locker.Lock
	lost  map[string]*locker.Lock
	rival *locker.Client
}

// promoteLateStandby gives each holder a store of its own, so that none learns of
// the failover from another's renewals.
func promoteLateStandby(t *testing.T, delay time.Duration) forgetful {
	s := ownSite(t)
	standby := s.server.StartAsyncStandby()
	url := pgtest.URL(s.server.Addr, standby.Addr)
	client := func() *locker.Client { return s.client(s.open(url, postgres.WithLockDelay(delay))) }
	hold := func(key string, opts ...locker.LockOption) *locker.Lock {
		lock, err := client().Lock(s.ctx, key, opts...)
		require.NoError(t, err)
		t.Cleanup(func() { _ = lock.Unlock() }) // or closing the client waits for it
		return lock
	}
	f := forgetful{site: s, kept: hold("kept", locker.WithTTL(long)), rival: client()}
	standby.Disconnect()
	f.lost = map[string]*locker.Lock{
		"default":    hold("default"),
		"long":       hold("long", locker.WithTTL(long)),
		"no renewal": hold("no renewal", locker.WithTTL(long), locker.WithoutRenewal()),
	}
	s.server.Kill()
	standby.Promote()
	s.moveTo(standby)
	return f
}

func TestHoldersOfForgottenLocksAreToldBeforeOthersGetThem(t *testing.T) {
	const delay = 5 * time.Second
	f := promoteLateStandby(t, delay)
	ctx, cancel := context.WithTimeout(f.ctx, patience)
	defer cancel()

	for _, key := range []string{"no renewal", "long", "default"} {
		lock, err := f.rival.Lock(ctx, key, locker.WithTTL(long))
		require.NoError(t, err)
		for name, first := range f.lost {
			require.ErrorIs(t, context.Cause(first.Context()), locker.ErrLost, name)
		}
		f.grantedAfter(delay, key)
		require.NoError(t, lock.Unlock())
	}
	_, err := f.rival.TryLock(ctx, "kept")
	require.ErrorIs(t, err, locker.ErrBusy)
	require.NoError(t, f.kept.Unlock())
}

func TestForgottenLocksGetSecondHoldersWithoutTheDelay(t *testing.T) {
	f := promoteLateStandby(t, 0)
	for _, key := range []string{"no renewal", "long"} {
		lock, err := f.rival.TryLock(f.ctx, key)
		require.NoError(t, err)
		require.NoError(t, f.lost[key].Context().Err(), "the first holder still believes in its lock")
		require.NoError(t, lock.Unlock())
	}
}

func TestEveryChangeOfPrimaryIsDelayedWhateverItsTimeline(t *testing.T) {
	s := ownSite(t)
	original, first, second := s.server, s.server.StartAsyncStandby(), s.server.StartAsyncStandby()
	first.Disconnect()
	second.Disconnect()
	veteran := s.open(pgtest.URL(original.Addr, first.Addr, second.Addr), postgres.WithLockDelay(long))
	changes := s.heartbeat(veteran)
	// notices waits for the veteran's heartbeats to reach the new primary.
	notices := func() {
		t.Helper()
		before := changes
		s.await("the veteran reconnects", func() bool {
			return veteran.Features().Heartbeat(s.ctx, func(n uint64) { changes = n }) == nil
		})
		require.Greater(t, changes, before)
	}

	// Both standbys take timeline 2, and the second never gets the first one's marker.
	for _, standby := range []*pgtest.Server{first, second} {
		s.server.Kill()
		standby.Promote()
		s.moveTo(standby)
		assert.True(t, s.delayed(wish("k", exclusive)).Delay.FirstContact)
		assert.EqualValues(t, 2, s.number("SELECT timeline::bigint FROM marker"))
		notices()
		assert.False(t, s.via(veteran).delayed(wish("k", exclusive)).Delay.FirstContact)
		s.endDelay()
		s.via(veteran).take(wish("k", exclusive))
	}

	// Neither a new schema nor a restart is a change, on any timeline.
	siteOn(t, second).take(wish("k", exclusive))
	second.Restart()
	s.moveTo(second)
	s.take(wish("after the restart", exclusive))

	// The original's marker matches its timeline. Only the veteran knows better.
	second.Kill()
	original.Restart()
	s.moveTo(original)
	notices()
	s.delayed(wish("k", exclusive))
}

func TestHeartbeatNeverBelievesAStandby(t *testing.T) {
	s := ownSite(t)
	standby := s.server.StartAsyncStandby()
	s.store = s.open(standby.URL()+"&target_session_attrs=standby", postgres.WithLockDelay(long))

	err := s.store.Features().Heartbeat(s.ctx, func(uint64) { assert.Fail(t, "a report") })

	require.ErrorContains(t, err, "read-only")
	require.NotErrorIs(t, err, backend.ErrRefused)
}
