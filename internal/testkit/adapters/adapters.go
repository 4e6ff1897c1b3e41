// Package adapters opens each of the Redis clients on any topology, with
// its default options, for tests and benchmarks.
package adapters

import (
	"context"
	"crypto/tls"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend/redisstore"
)

// Config says where Redis is. Set Addr, Cluster or Sentinels.
type Config struct {
	Addr       string
	Cluster    []string
	Sentinels  []string
	MasterName string

	Username, Password string
	DB                 int
	TLS                *tls.Config

	// PoolSize, unless it is 0, limits the client's pool.
	PoolSize int

	// ReplicaReads has a Cluster client send reads to replicas. redisc has no such option.
	ReplicaReads bool

	// Dialer, unless it is nil, makes the connections, without TLS. It can put
	// a proxy before servers that the client discovers.
	Dialer func(ctx context.Context, network, addr string) (net.Conn, error)
}

// Adapter is one of the clients.
type Adapter struct {
	Name string
	// Dial opens a client and returns a store on it, and the function that
	// closes the client. Only rueidis and valkey-go connect at once, and so
	// can fail.
	Dial func(cfg Config, opts ...redisstore.Option) (*redisstore.Store, func(), error)
}

// The adapters.
var (
	GoRedis  = Adapter{"redisv9", dialGoRedis}
	Rueidis  = Adapter{"rueidis", dialRueidis}
	Redigo   = Adapter{"redigo", dialRedigo}
	ValkeyGo = Adapter{"valkeygo", dialValkeyGo}

	All = []Adapter{GoRedis, Rueidis, Redigo, ValkeyGo}
)

// Open is Dial for a client that lasts until the test's clean-up.
func (a Adapter) Open(tb testing.TB, cfg Config, opts ...redisstore.Option) *redisstore.Store {
	tb.Helper()
	store, closeClient, err := a.Dial(cfg, opts...)
	require.NoError(tb, err)
	tb.Cleanup(closeClient)
	return store
}
