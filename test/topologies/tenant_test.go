package topologies

import (
	"context"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"

	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/testkit/redistest"
	"github.com/locker/locker/redisv9"
	lockrueidis "github.com/locker/locker/rueidis"
	"github.com/locker/locker/valkeygo"
)

type tenantKey struct{}

// prefixHook puts what it returns before the keys of go-redis's scripts.
type prefixHook func(context.Context) string

func tenantOf(ctx context.Context) string {
	tenant, _ := ctx.Value(tenantKey{}).(string)
	return tenant
}

func (prefixHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (prefixHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (prefix prefixHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if args := cmd.Args(); strings.HasPrefix(cmd.Name(), "eval") {
			for i := range args[2].(int) {
				args[3+i] = prefix(ctx) + args[3+i].(string)
			}
		}
		return next(ctx, cmd)
	}
}

func addTenant(ctx context.Context, args []string) {
	if strings.HasPrefix(args[0], "EVAL") {
		keys, _ := strconv.Atoi(args[2])
		for i := range keys {
			args[3+i] = tenantOf(ctx) + args[3+i]
		}
	}
}

type tenantRueidis struct{ rueidis.Client }

func (c tenantRueidis) Do(ctx context.Context, cmd rueidis.Completed) rueidis.RedisResult {
	addTenant(ctx, cmd.Commands())
	return c.Client.Do(ctx, cmd)
}

type tenantValkey struct{ valkey.Client }

func (c tenantValkey) Do(ctx context.Context, cmd valkey.Completed) valkey.ValkeyResult {
	addTenant(ctx, cmd.Commands())
	return c.Client.Do(ctx, cmd)
}

func TestTenantFromTheContextIsRefused(t *testing.T) {
	slow(t)
	server := redistest.Start(t)
	withHook := func(rdb redis.UniversalClient) redis.UniversalClient {
		t.Cleanup(func() { _ = rdb.Close() })
		rdb.AddHook(prefixHook(tenantOf))
		return rdb
	}
	single := withHook(redis.NewClient(&redis.Options{Addr: server.Addr}))
	cluster := withHook(redis.NewClusterClient(&redis.ClusterOptions{Addrs: redistest.StartCluster(t, noFailover...).Addrs()}))
	rue, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{server.Addr}})
	require.NoError(t, err)
	t.Cleanup(rue.Close)
	val, err := valkey.NewClient(valkey.ClientOption{InitAddress: []string{server.Addr}})
	require.NoError(t, err)
	t.Cleanup(val.Close)

	for name, newStore := range map[string]func() *redisstore.Store{
		"redisv9":         func() *redisstore.Store { return redisv9.New(single) },
		"redisv9 Cluster": func() *redisstore.Store { return redisv9.New(cluster) },
		"rueidis":         func() *redisstore.Store { return lockrueidis.New(tenantRueidis{rue}) },
		"valkeygo":        func() *redisstore.Store { return valkeygo.New(tenantValkey{val}) },
	} {
		t.Run(name, func(t *testing.T) {
			fresh, used := clientOf(t, newStore(), patient), clientOf(t, newStore(), patient)
			ran, err := used.Once(t.Context(), name, longTTL, nothing)
			require.NoError(t, err)
			require.True(t, ran, "a call without a tenant")

			for _, tenant := range []string{"acme:", "globex:"} {
				ctx := context.WithValue(t.Context(), tenantKey{}, tenant)
				_, err := fresh.Once(ctx, name, longTTL, nothing)
				requireRefused(t, err, "put the tenant in the lock's key")
				_, err = used.Once(ctx, name, longTTL, nothing)
				requireRefused(t, err, "put the tenant in the lock's key")
				_, err = used.LockAll(ctx, numbered(name, 3))
				requireRefused(t, err, "value in the context")
				requireRefused(t, used.Forget(ctx, name), "value in the context")
			}
		})
	}
}

func TestHookThatPartsSlotsIsNamedAsTheCause(t *testing.T) {
	slow(t)
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{redistest.StartClusterNode(t).Addr}})
	t.Cleanup(func() { _ = rdb.Close() })
	rdb.AddHook(prefixHook(func(context.Context) string { return "app:" }))
	_, err := clientOf(t, redisv9.New(rdb, redisstore.WithPrefix("locks:")), patient).Lock(t.Context(), "key")
	requireRefused(t, err, "a hook or wrapper of the client rewrites keys")
	assert.NotRegexp(t, "WithSharding|WithPrefix|Cluster client", err.Error())
}
