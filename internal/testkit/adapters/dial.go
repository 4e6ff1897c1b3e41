package adapters

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"slices"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/mna/redisc"
	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/valkey-io/valkey-go"

	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/redigo"
	"github.com/locker/locker/redisv9"
	lockrueidis "github.com/locker/locker/rueidis"
	"github.com/locker/locker/valkeygo"
)

func (c Config) addrs() []string {
	if c.Addr != "" {
		return []string{c.Addr}
	}
	return slices.Concat(c.Cluster, c.Sentinels)
}

func dialGoRedis(cfg Config, opts ...redisstore.Option) (*redisstore.Store, func(), error) {
	client := goredis.NewUniversalClient(&goredis.UniversalOptions{
		Addrs: cfg.addrs(), IsClusterMode: len(cfg.Cluster) > 0, MasterName: cfg.MasterName,
		Username: cfg.Username, Password: cfg.Password, DB: cfg.DB, TLSConfig: cfg.TLS, PoolSize: cfg.PoolSize,
		Dialer: cfg.Dialer, RouteRandomly: cfg.ReplicaReads,
	})
	return redisv9.New(client, opts...), func() { _ = client.Close() }, nil
}

// dialCtxFn is the Dialer as rueidis and valkey-go take it.
func (c Config) dialCtxFn() func(context.Context, string, *net.Dialer, *tls.Config) (net.Conn, error) {
	if c.Dialer == nil {
		return nil
	}
	return func(ctx context.Context, addr string, _ *net.Dialer, _ *tls.Config) (net.Conn, error) {
		return c.Dialer(ctx, "tcp", addr)
	}
}

// toReplicas is SendToReplicas for rueidis and valkey-go.
func toReplicas[C any, P interface {
	*C
	IsReadOnly() bool
}](cfg Config) func(C) bool {
	if !cfg.ReplicaReads {
		return nil
	}
	return func(cmd C) bool { return P(&cmd).IsReadOnly() }
}

func dialRueidis(cfg Config, opts ...redisstore.Option) (*redisstore.Store, func(), error) {
	client, err := rueidis.NewClient(rueidis.ClientOption{
		DialCtxFn: cfg.dialCtxFn(), SendToReplicas: toReplicas[rueidis.Completed](cfg),
		InitAddress: cfg.addrs(), Sentinel: rueidis.SentinelOption{MasterSet: cfg.MasterName},
		Username: cfg.Username, Password: cfg.Password, SelectDB: cfg.DB, TLSConfig: cfg.TLS, BlockingPoolSize: cfg.PoolSize,
		// miniredis needs both of these, and locks use no cache.
		ForceSingleClient: cfg.Addr != "", DisableCache: true,
	})
	if err != nil {
		if client != nil {
			client.Close()
		}
		return nil, nil, err
	}
	return lockrueidis.New(client, opts...), client.Close, nil
}

func dialValkeyGo(cfg Config, opts ...redisstore.Option) (*redisstore.Store, func(), error) {
	client, err := valkey.NewClient(valkey.ClientOption{
		DialCtxFn: cfg.dialCtxFn(), SendToReplicas: toReplicas[valkey.Completed](cfg),
		InitAddress: cfg.addrs(), Sentinel: valkey.SentinelOption{MasterSet: cfg.MasterName},
		Username: cfg.Username, Password: cfg.Password, SelectDB: cfg.DB, TLSConfig: cfg.TLS, BlockingPoolSize: cfg.PoolSize,
		ForceSingleClient: cfg.Addr != "", DisableCache: true,
	})
	if err != nil {
		if client != nil {
			client.Close()
		}
		return nil, nil, err
	}
	return valkeygo.New(client, opts...), client.Close, nil
}

const redigoTimeout = 2 * time.Second

func dialRedigo(cfg Config, opts ...redisstore.Option) (*redisstore.Store, func(), error) {
	options := []redis.DialOption{
		redis.DialUsername(cfg.Username), redis.DialPassword(cfg.Password), redis.DialDatabase(cfg.DB),
		redis.DialUseTLS(cfg.TLS != nil), redis.DialTLSConfig(cfg.TLS), redis.DialContextFunc(cfg.Dialer),
	}
	newPool := func(addr string, options ...redis.DialOption) (*redis.Pool, error) {
		return &redis.Pool{
			MaxIdle: cmp.Or(cfg.PoolSize, 16), MaxActive: cfg.PoolSize, Wait: true,
			DialContext: func(ctx context.Context) (redis.Conn, error) {
				return redis.DialContext(ctx, "tcp", addr, options...)
			},
		}, nil
	}

	if len(cfg.Sentinels) > 0 {
		pool := sentinelPool(cfg.Sentinels, cfg.MasterName, options...)
		pool.MaxActive, pool.Wait = cfg.PoolSize, true
		return redigo.New(pool, opts...), func() { _ = pool.Close() }, nil
	}
	if len(cfg.Cluster) == 0 {
		pool, err := newPool(cfg.Addr, options...)
		return redigo.New(pool, opts...), func() { _ = pool.Close() }, err
	}
	options = append(options, redis.DialConnectTimeout(redigoTimeout), redis.DialReadTimeout(redigoTimeout))
	cluster := &redisc.Cluster{StartupNodes: cfg.Cluster, DialOptions: options, CreatePool: newPool}
	_ = cluster.Refresh() // if it fails, the first command asks again
	return redigo.NewCluster(cluster, opts...), func() { _ = cluster.Close() }, nil
}
