package redisv9_test

import (
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/internal/testkit/adaptertest"
	"github.com/locker/locker/internal/testkit/redistest"
	"github.com/locker/locker/redisv9"
)

type (
	byInterface struct{ redis.UniversalClient }
	nested      struct{ *byInterface }

	privateClient      interface{ redis.UniversalClient }
	byPrivateInterface struct{ privateClient }
)

// wrappings returns client inside each kind of wrapper that hides its type.
func wrappings(client redis.UniversalClient) []redis.UniversalClient {
	return []redis.UniversalClient{
		byInterface{client}, &byInterface{client}, nested{&byInterface{client}}, byInterface{&nested{&byInterface{client}}},
	}
}

// requireRefused requires an error that contains naming for each client, bare and in every wrapper.
func requireRefused(t *testing.T, naming string, clients ...redis.UniversalClient) {
	t.Helper()
	for _, client := range clients {
		for _, wrapped := range append(wrappings(client), client, byPrivateInterface{client}) {
			adaptertest.Fails(t, redisv9.New(wrapped), locker.ErrInvalid, naming)
		}
	}
}

func TestClientThatMovesKeysIsRefusedHoweverItIsEmbedded(t *testing.T) {
	server := redistest.Mini(t)
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"shard": server.Addr()}})
	defer ring.Close()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()
	auto, err := rdb.AutoPipeline()
	require.NoError(t, err)

	requireRefused(t, "Ring moves keys", ring, struct{ *redis.Ring }{ring})
	requireRefused(t, "AutoPipeliner", auto, struct{ *redis.AutoPipeliner }{auto})
	require.Empty(t, server.Keys())
}

// withExtras has fields that have nothing to do with where its commands go.
type withExtras struct {
	*redis.Client
	*withExtras
	cache *redis.Ring
}

func TestWrapperIsJudgedOnlyByTheClientThatItEmbeds(t *testing.T) {
	server := redistest.Mini(t)
	wrapper := &withExtras{
		Client: redis.NewClient(&redis.Options{Addr: server.Addr()}),
		cache:  redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"shard": server.Addr()}}),
	}
	defer wrapper.Close()
	defer wrapper.cache.Close()
	wrapper.withExtras = wrapper
	adaptertest.Use(t, redisv9.New(wrapper))
}

func TestWrappedClusterClientIsAClusterClient(t *testing.T) {
	t.Parallel()
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: redistest.StartCluster(t).Addrs()})
	defer rdb.Close()
	for _, wrapped := range wrappings(rdb) {
		adaptertest.Use(t, redisv9.New(wrapped))
	}
}
