// Package redisv9 keeps locks in Redis through github.com/redis/go-redis/v9.
package redisv9

import (
	"cmp"
	"context"
	"fmt"
	"reflect"

	"github.com/redis/go-redis/v9"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/store/connkit"
)

// New returns a backend on client, which may be for a single server, a Sentinel
// group or a Cluster. The client stays the caller's to close, after the
// locker.Client: on a Cluster, a closed client cannot be told from a node that
// has left, so calls would go on trying.
//
// Every script passes the client's hooks, with the arguments that EvalSha would
// give them. Add a hook that rewrites keys before the first lock is taken. Its
// prefix must be constant: batches and renewals are sent without their callers'
// context values, so a call whose values change a key is [backend.ErrRefused].
//
// While the client's connections are silent or all in use, the store makes its own from
// the client's options. For that it adds a hook, which leaves other commands alone.
//
// A [redis.Ring] or [redis.MultiDBClient] moves keys to another server when one
// fails, which would let two callers hold a lock. With those every operation
// returns [backend.ErrInvalid]; see package quorum instead. The same goes for a
// [redis.AutoPipeliner], which may hide one of them, and for a struct that embeds any
// of the three. The store needs no AutoPipeliner, since it batches by itself.
func New(client redis.UniversalClient, opts ...redisstore.Option) *redisstore.Store {
	if v := reflect.ValueOf(client); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return redisstore.New(nil)
	}
	inner := clientsIn(reflect.ValueOf(client), 0)
	c := &conn{client: client, cluster: clusterIn(client, inner), invalid: unfit(inner)}
	c.plain, _ = only[*redis.Client](inner)
	c.pipelines = connkit.Detour{Name: "pipelines", Usual: c.sendAlone, Other: c.sendPipeline}
	if c.cluster != nil && !c.cluster.isSentinelGroup() {
		return redisstore.NewCluster(c, opts...)
	}
	return redisstore.New(c, opts...)
}

type conn struct {
	client    redis.UniversalClient
	plain     *redis.Client // that client is or embeds, or nil
	cluster   *cluster      // nil for any other client
	pipelines connkit.Detour
	invalid   error
}

var _ redisstore.Pooled = (*conn)(nil)

// plainClient is a [redis.Client], or a wrapper that shows its options.
type plainClient interface{ Options() *redis.Options }

// PoolSize leaves out the pool for pipelines, which a batch of one script cannot use.
func (c *conn) PoolSize() int {
	var size, maxActive int
	switch {
	case c.cluster != nil:
		size, maxActive = c.cluster.Options().PoolSize, c.cluster.Options().MaxActiveConns
	case c.plain != nil:
		size, maxActive = c.plain.Options().PoolSize, c.plain.Options().MaxActiveConns
	}
	return min(size, cmp.Or(maxActive, size))
}

func (c *conn) Send(ctx context.Context, cmds []redisstore.Command) {
	if c.invalid != nil {
		connkit.Fail(cmds, c.invalid)
		return
	}
	c.send(ctx, cmds)

	// After a failover by DNS, every idle connection may lead to the old master.
	// go-redis closes each one when it says so.
	if c.cluster == nil && connkit.ReadOnly(cmds) {
		alone, piped := idleConns(c.client)
		for idle := alone + piped; idle > 0 && connkit.ReadOnly(cmds); idle-- {
			c.send(ctx, cmds)
		}
	}
}

func (c *conn) send(ctx context.Context, cmds []redisstore.Command) {
	if len(cmds) == 1 {
		c.sendAlone(ctx, cmds)
	} else {
		c.pipelines.Send(ctx, cmds)
	}
}

func (c *conn) sendAlone(ctx context.Context, cmds []redisstore.Command) {
	cmd := newCommand(ctx, &cmds[0])
	c.read(ctx, &cmds[0], cmd, c.client.Process(ctx, cmd))
}

func (c *conn) sendPipeline(ctx context.Context, cmds []redisstore.Command) {
	_, plain := c.client.(plainClient)
	switch {
	case plain || !connkit.Waits(cmds):
		sent := make([]redis.Cmder, len(cmds))
		for i := range cmds {
			sent[i] = newCommand(ctx, &cmds[i])
		}
		c.exec(ctx, sent)
		for i, cmd := range sent {
			c.read(ctx, &cmds[i], cmd.(command), cmd.Err())
		}
	case c.cluster != nil:
		c.sendConfirmed(ctx, cmds)
	default:
		connkit.Fail(cmds, fmt.Errorf("%w: WithReplicas needs a *redis.Client or a *redis.ClusterClient, not %T", backend.ErrInvalid, c.client))
	}
}

func (c *conn) Subscribe(ctx context.Context, channel string, ready func(), message func(string)) error {
	return connkit.Subscribe(ctx, c, channel, ready, message)
}
