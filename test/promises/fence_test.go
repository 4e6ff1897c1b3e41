package promises

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
)

// These are the keys that never expire.
const (
	fenceCounter  = backend.ReservedPrefix + "fence"
	serverRecords = backend.ReservedPrefix + "servers"
)

func TestFencedWhateverEndedTheLastGrant(t *testing.T) {
	endings := map[string]func(*scene, *locker.Lock){
		"unlock": func(s *scene, lock *locker.Lock) { require.NoError(s.t, lock.Unlock()) },
		"break":  func(s *scene, _ *locker.Lock) { require.NoError(s.t, s.rival.Break(s.t.Context(), key)) },
		"expiry": func(s *scene, _ *locker.Lock) {
			s.server.Do("PEXPIRE", key, 1)
			s.awaitFree()
		},
		"flushall":        func(s *scene, _ *locker.Lock) { s.server.Do("FLUSHALL") },
		"restart":         func(s *scene, _ *locker.Lock) { s.server.Restart() },
		"counter rewound": func(s *scene, _ *locker.Lock) { s.server.Do("DEL", key); s.server.Do("SET", fenceCounter, 1) },
	}
	t.Parallel()
	// Each mode has a server of its own, so that the lock delays after the restarts overlap.
	for name, mode := range modes {
		t.Run(name, func(t *testing.T) {
			onEachCaseOnce(t, endings, func(t *testing.T, s *scene, end func(*scene, *locker.Lock)) {
				locks := s.client()
				first := s.hold(locks)
				end(s, first)
				second := s.granted(request(t.Context(), s.rival, mode))
				require.Greater(t, second.Fence(), first.Fence())
				end(s, second)
				third := s.granted(request(t.Context(), locks, mode))
				require.Greater(t, third.Fence(), second.Fence())
				require.Less(t, third.Fence(), int64(1)<<53)
			})
		})
	}
}

// This is what the server finds after its clock has stepped back. All 16 digits
// of a fence count, since each is only one more than the last.
func TestFencedWhenTheCounterIsAheadOfTheClock(t *testing.T) {
	onEachCaseOnce(t, modes, func(t *testing.T, s *scene, mode locker.LockOption) {
		ahead := time.Now().AddDate(100, 0, 0).UnixMicro()
		s.server.Do("SET", fenceCounter, ahead)
		locks := s.client()

		direct := s.hold(locks, mode)
		assert.Equal(t, ahead+1, direct.Fence())
		next := s.enqueue(t.Context(), s.rival)
		last := s.enqueue(t.Context(), locks, mode)
		require.NoError(t, direct.Unlock())
		handed := s.granted(next)
		assert.Equal(t, ahead+2, handed.Fence())
		require.NoError(t, handed.Unlock())
		assert.Equal(t, ahead+3, s.granted(last).Fence())
	})
}

func TestFencedBelowTwoToThe53(t *testing.T) {
	onEachAdapter(t, func(t *testing.T, s *scene) {
		const largest = int64(1)<<53 - 1
		s.server.Do("SET", fenceCounter, largest-1)
		locks := s.client()
		lock := s.hold(locks)
		assert.Equal(t, largest, lock.Fence())
		require.NoError(t, lock.Unlock())

		_, err := locks.Lock(t.Context(), key)
		require.ErrorIs(t, err, backend.ErrRefused)
		require.ErrorContains(t, err, "fence counter")
		assert.False(t, s.taken())
	})
}

func TestFencedWriteOfAFrozenHolderIsRefused(t *testing.T) {
	onOneAdapter(t, func(t *testing.T, s *scene) {
		seller := s.spawn("seller", part{TTL: shortTTL})
		stale := s.lockedBy(seller)
		seller.Freeze()

		lock := s.granted(request(t.Context(), s.rival))
		require.Greater(t, lock.Fence(), stale)
		sold, err := sell(t.Context(), s.server.Admin, lock.Fence())
		require.NoError(t, err)
		require.True(t, sold)

		seller.Send("go ahead")
		seller.Thaw()
		assert.Equal(t, "false", seller.Expect("sold"))
		assert.Equal(t, "true", seller.Expect("lost"))
		require.NoError(t, seller.Wait())
		s.requireHolders(lock)
	})
}
