package redigo

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/gomodule/redigo/redis"
	"github.com/mna/redisc"

	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/store/connkit"
)

// maxMoves is how many MOVED replies one command follows.
const maxMoves = 3

// NewCluster returns a backend on cluster, which stays the caller's to close.
//
// Set the cluster's CreatePool, or it dials for every command, and give its
// DialOptions timeouts, without which redisc can wait for ever on a node that
// has gone silent.
func NewCluster(cluster *redisc.Cluster, opts ...redisstore.Option) *redisstore.Store {
	if cluster == nil {
		return redisstore.New(nil)
	}
	return redisstore.NewCluster(&clusterConn{cluster: cluster}, opts...)
}

type clusterConn struct {
	cluster    *redisc.Cluster
	refreshing atomic.Bool
}

func (c *clusterConn) Send(ctx context.Context, cmds []redisstore.Command) {
	c.exchange(ctx, cmds)
	for moves := 0; len(cmds) == 1 && moves < maxMoves; moves++ {
		redirect := redisc.ParseRedir(cmds[0].Err)
		if redirect == nil {
			break
		}
		if redirect.Type == "ASK" {
			cmds[0].Reply, cmds[0].Err = c.ask(&cmds[0])
			break
		}
		c.exchange(ctx, cmds) // redisc has noted the slot's new master
	}
}

// refresh has the slots read again in the background.
func (c *clusterConn) refresh() {
	if !c.refreshing.Swap(true) {
		go func() {
			defer c.refreshing.Store(false)
			_ = c.cluster.Refresh() // a master that stays silent brings another try
		}()
	}
}

func (c *clusterConn) exchange(ctx context.Context, cmds []redisstore.Command) {
	exchangePooled(ctx, cmds, c.getter(keysOf(&cmds[0])...), c.idleCount)
}

// getter is for the pool of the master of keys, or of any node if there are none.
func (c *clusterConn) getter(keys ...string) getter {
	return func(context.Context) (redis.Conn, error) {
		conn := c.cluster.Get()
		if err := redisc.BindConn(conn, keys...); err != nil {
			_ = conn.Close()
			return nil, err
		}
		return conn, nil
	}
}

func (c *clusterConn) idleCount() (n int) {
	for _, pool := range c.cluster.Stats() {
		n += pool.IdleCount
	}
	return n
}

// keysOf returns the key that routes cmd, if it has one. Left to itself, redisc would
// route by the script's digest.
func keysOf(cmd *redisstore.Command) []string {
	if cmd.KeyIndex == 0 {
		return nil
	}
	return cmd.Args[cmd.KeyIndex : cmd.KeyIndex+1]
}

// ask follows an ASK, which only redisc's RetryConn can do.
func (c *clusterConn) ask(cmd *redisstore.Command) (string, error) {
	conn := c.cluster.Get()
	defer conn.Close()
	if err := redisc.BindConn(conn, keysOf(cmd)...); err != nil {
		return "", err
	}
	following, err := redisc.RetryConn(conn, 2, 0)
	if err != nil {
		return "", err
	}
	reply, err := text(following.Do(cmd.Args[0], arguments(cmd)...))
	if err != nil && err.Error() == "redisc: too many attempts" {
		// RetryConn hides the TRYAGAIN that it met.
		err = fmt.Errorf("TRYAGAIN the slot is migrating: %w", err)
	}
	return reply, err
}

func (c *clusterConn) Subscribe(ctx context.Context, channel string, ready func(), message func(string)) error {
	return connkit.Subscribe(ctx, c, channel, ready, message)
}
