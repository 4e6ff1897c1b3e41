// Package redigo keeps locks in Redis through github.com/gomodule/redigo, and
// on a Cluster through github.com/mna/redisc.
package redigo

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/store/connkit"
)

// New returns a backend on pool, which stays the caller's to close. For a
// Sentinel group, have the pool dial the current master, and give it a
// MaxConnLifetime of a second: nothing else takes it off a master that has been
// replaced and does not know it yet.
//
// Give the pool a MaxIdle of 8 or more, or it dials again and again. The
// subscription for wake-ups is dialled apart, and does not count towards
// MaxActive. When a connection fails or leads to a replica, the store closes the
// pool's idle ones too.
func New(pool *redis.Pool, opts ...redisstore.Option) *redisstore.Store {
	if pool == nil {
		return redisstore.New(nil)
	}
	return redisstore.New(poolConn{pool}, opts...)
}

type poolConn struct{ pool *redis.Pool }

var _ redisstore.Pooled = poolConn{}

func (p poolConn) PoolSize() int { return p.pool.MaxActive }

func (p poolConn) Send(ctx context.Context, cmds []redisstore.Command) {
	exchangePooled(ctx, cmds, p.pool.GetContext, p.pool.IdleCount)
}

func (p poolConn) Subscribe(ctx context.Context, channel string, ready func(), message func(string)) error {
	return connkit.Subscribe(ctx, p, channel, ready, message)
}

// exchange pipelines the commands on conn.
func exchange(ctx context.Context, conn redis.Conn, cmds []redisstore.Command) {
	for i := range cmds {
		if err := conn.Send(cmds[i].Args[0], arguments(&cmds[i])...); err != nil {
			fail(cmds, err)
			return
		}
	}
	if err := conn.Flush(); err != nil {
		fail(cmds, err)
		return
	}
	for i := range cmds {
		cmds[i].Reply, cmds[i].Err = text(receive(ctx, conn))
	}
}

// receive reads a reply by the context's deadline. A read timeout, unlike
// ReceiveContext, needs no goroutine.
func receive(ctx context.Context, conn redis.Conn) (any, error) {
	var timeout time.Duration
	if deadline, ok := ctx.Deadline(); ok {
		timeout = max(time.Until(deadline), time.Nanosecond)
	}
	reply, err := redis.ReceiveWithTimeout(conn, timeout)
	if err != nil && strings.HasSuffix(err.Error(), "does not support ConnWithTimeout") {
		return conn.Receive() // a wrapper hides the timeouts, and the script has run
	}
	return reply, err
}

func arguments(cmd *redisstore.Command) []any {
	args := make([]any, len(cmd.Args)-1)
	for i, arg := range cmd.Args[1:] {
		args[i] = arg
	}
	return args
}

func text(reply any, err error) (string, error) {
	if n, ok := reply.(int64); ok {
		return strconv.FormatInt(n, 10), err
	}
	return redis.String(reply, err)
}

// permanent are the errors of a client that is closed or cannot dial. redigo
// and redisc export no values for them.
var permanent = []string{"redigo: get on closed pool", "redigo: must pass Dial or DialContext to pool", "redisc: closed"}

func fail(cmds []redisstore.Command, err error) {
	if slices.Contains(permanent, err.Error()) {
		err = fmt.Errorf("%w: %w", backend.ErrRefused, err)
	}
	connkit.Fail(cmds, err)
}

// patient receives with no timeout, whatever the connection was dialled with.
type patient struct{ redis.Conn }

func (p patient) Receive() (any, error) { return receive(context.Background(), p.Conn) }
