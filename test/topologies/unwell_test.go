package topologies

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/redistest"
)

// fill makes the server refuse every write that needs memory, and returns the
// function that undoes that.
func fill(s *redistest.Server) (empty func()) {
	s.Do("CONFIG", "SET", "maxmemory", 1)
	return func() { s.Do("CONFIG", "SET", "maxmemory", 0) }
}

func TestMemoryFullStillRenewsAndReleases(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	all := startContests(t, "key", at(server))
	empty := fill(server)

	all.renew(t)
	all.release(t)

	// Whether a waiter gets in now depends on whether it needs a new key.
	empty()
	all.served(t)
}

func TestMemoryFullHandsOffToWaiters(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	var all contests
	for _, c := range startContests(t, "key", at(server)) {
		if c.kind != "all" { // its second key would be a new one
			all = append(all, c)
		}
	}
	defer fill(server)()
	all.finish(t)
}

func TestMemoryFullFailsOnlyTheAcquiresInBatch(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	locks := open(t, adapters.GoRedis, at(server))
	modes := [][]locker.LockOption{
		{locker.Exclusive()}, {locker.Shared()}, {locker.WithPermits(2)},
		{locker.Exclusive(), locker.WithMinHold(longTTL)}, {locker.Shared(), locker.WithMinHold(longTTL)},
	}
	var all contests
	for i, key := range numbered("key", 100) {
		all = append(all, &contest{key: key, lock: lock(t, locks, key, modes[i%len(modes)]...)})
	}
	fill(server)

	err := try(t, locks, "new")
	require.ErrorIs(t, err, locker.ErrUnavailable)
	require.ErrorContains(t, err, "OOM")

	all.atOnce(func(c *contest) {
		attempt := async(func() error { return try(t, locks, "new:"+c.key) })
		assert.NoError(t, c.lock.Extend(t.Context(), 2*longTTL), c.key)
		assert.NoError(t, c.lock.Unlock(), c.key)
		assert.ErrorIs(t, <-attempt, locker.ErrUnavailable)
	})
	assert.Len(t, server.Admin.Keys(t.Context(), "key:*").Val(), 2*len(all)/len(modes), "only the minimum holds are left")
}

func TestUnwellServerIsTransient(t *testing.T) {
	slow(t)
	for name, tt := range map[string]struct {
		naming string
		strike func(*testing.T, *redistest.Server) (mend func())
	}{
		"read-only replica": {"READONLY", func(t *testing.T, s *redistest.Server) func() {
			s.ReplicaOf(redistest.Start(t).Addr)
			return s.Promote
		}},
		"too few replicas": {"NOREPLICAS", func(t *testing.T, s *redistest.Server) func() {
			needRedis7(t, s, "apply min-replicas-to-write to scripts")
			s.Do("CONFIG", "SET", "min-replicas-to-write", 1)
			return func() { s.Do("CONFIG", "SET", "min-replicas-to-write", 0) }
		}},
		"memory full":   {"OOM", func(_ *testing.T, s *redistest.Server) func() { return fill(s) }},
		"still loading": {"LOADING", load},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			var clients []*locker.Client
			for _, a := range adapters.All {
				clients = append(clients, open(t, a, at(server)))
			}

			mend := tt.strike(t, server)

			var waiters []<-chan error
			for _, locks := range clients {
				waiters = append(waiters, async(func() error { return locks.Do(t.Context(), "key", nothing) }))
				eventually(t, "the server's error", func(c *assert.CollectT) {
					err := try(t, locks, "other")
					require.ErrorIs(c, err, locker.ErrUnavailable)
					require.ErrorContains(c, err, tt.naming)
				})
			}
			mend()
			for _, waiter := range waiters {
				require.NoError(t, receive(t, waiter, "a waiter"))
			}
		})
	}
}

func needRedis7(t *testing.T, s *redistest.Server, to string) {
	t.Helper()
	if stat(t, s, "server", "redis_version:") < 7 {
		t.Skip("Redis 6 does not " + to)
	}
}

// load makes s load a master's data so slowly that it lasts until s is mended.
func load(t *testing.T, s *redistest.Server) (mend func()) {
	needRedis7(t, s, "answer often while it loads")
	s.Do("CONFIG", "SET", "loading-process-events-interval-bytes", 1024)
	master := redistest.Start(t, "--rdbcompression", "no")
	var pairs []any
	for _, key := range numbered("data", 5000) {
		pairs = append(pairs, key, strings.Repeat("x", 1024))
	}
	require.NoError(t, master.Admin.MSet(t.Context(), pairs...).Err())
	s.Do("CONFIG", "SET", "key-load-delay", 10_000)
	s.ReplicaOf(master.Addr)
	return func() {
		s.Do("CONFIG", "SET", "key-load-delay", 0)
		master.WaitForReplica(s)
		s.Promote()
	}
}
