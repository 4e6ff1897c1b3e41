//go:build !oldest

package redisv9_test

import (
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/internal/testkit/redistest"
)

// The oldest go-redis that we support has no MultiDBClient, so the adapter knows
// it by name alone. This test fails if go-redis renames or moves it.
func TestMultiDBClientIsRefusedHoweverItIsEmbedded(t *testing.T) {
	server := redistest.Mini(t)
	multi, err := redis.NewMultiDBClient(t.Context(), &redis.MultiDBOptions{
		Clients: []redis.MultiDBClientConfig{{Options: &redis.Options{Addr: server.Addr()}}},
	})
	require.NoError(t, err)
	defer multi.Close()

	requireRefused(t, "MultiDBClient moves keys", multi, struct{ *redis.MultiDBClient }{multi})
	require.Empty(t, server.Keys())
}
