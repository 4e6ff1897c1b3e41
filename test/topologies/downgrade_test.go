package topologies

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/redistest"
)

func TestDowngradeWhileTheSlotMigratesKeepsTheLease(t *testing.T) {
	slow(t)
	cluster := redistest.StartCluster(t)
	store := adapters.GoRedis.Open(t, atCluster(cluster))
	locks := locker.New(store, locker.WithDefaults(locker.WithTTL(time.Minute)))
	defer locks.Close()
	lock, err := locks.Lock(t.Context(), "key")
	require.NoError(t, err)
	// With a waiter, every key that a downgrade touches exists.
	_, err = store.Acquire(t.Context(), backend.AcquireRequest{
		Key: "key", Token: "WRITER", TTL: time.Minute, Place: backend.Place{Address: "HOME", Attempt: 1},
	})
	require.NoError(t, err)

	m := cluster.BeginMigration("key")
	require.ErrorIs(t, lock.Downgrade(t.Context()), locker.ErrUnavailable)
	m.Finish()
	require.NoError(t, lock.Downgrade(t.Context()))
	assert.NoError(t, lock.Unlock())
}
