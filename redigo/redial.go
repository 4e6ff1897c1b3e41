package redigo

import (
	"context"
	"errors"

	"github.com/gomodule/redigo/redis"
	"github.com/mna/redisc"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/store/connkit"
)

// spareIdle is the spare pool's MaxIdle.
const spareIdle = 8

var (
	_ redisstore.Redialer = (*poolConn)(nil)
	_ redisstore.Redialer = (*clusterConn)(nil)
)

// Redial moves to a spare pool, since silent connections may fill the pool's MaxActive.
func (p *poolConn) Redial(ctx context.Context, _ string) error {
	spare := &redis.Pool{
		Dial: p.pool.Dial, DialContext: p.pool.DialContext, TestOnBorrow: p.pool.TestOnBorrow,
		MaxConnLifetime: p.pool.MaxConnLifetime, MaxIdle: spareIdle,
	}
	if err := pingPool(ctx, spare); err != nil {
		_ = spare.Close()
		return err
	}
	p.spare.Use(spare, func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), connkit.RecoveryTime)
		defer cancel()
		sift(p.pool.IdleCount, p.pool.GetContext, answers)
		err := pingPool(ctx, p.pool)
		return err == nil || errors.Is(err, backend.ErrRefused)
	})
	return nil
}

// Redial also has the slots read again. redisc learns of a new master only from MOVED,
// which a silent one never says.
func (c *clusterConn) Redial(ctx context.Context, key string) error {
	c.refresh()
	conn, err := c.cluster.Dial() // not from a pool
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := redisc.BindConn(conn, key); err != nil {
		return err
	}
	if err := ping(ctx, conn); err != nil {
		return err
	}
	sift(c.idleCount, c.getter(key), answers)
	return nil
}

func pingPool(ctx context.Context, pool *redis.Pool) error {
	conn, err := pool.GetContext(ctx)
	if err != nil {
		return marked(err)
	}
	defer conn.Close()
	return ping(ctx, conn)
}

func ping(ctx context.Context, conn redis.Conn) error {
	cmds := []redisstore.Command{{Args: []string{"PING"}}}
	exchange(ctx, conn, cmds)
	return cmds[0].Err
}
