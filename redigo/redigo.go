// Package redigo keeps locks in Redis through github.com/gomodule/redigo, and
// on a Cluster through github.com/mna/redisc.
package redigo

import (
	"cmp"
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
// Sentinel group, have the pool dial the current master, and drop a connection
// whose master has changed: nothing else takes it off a master that has been
// replaced and does not know it yet. docs/deployment.md has such a pool.
//
// Give the pool a MaxIdle of 8 or more, or it dials again and again. The store dials
// its own connection for wake-ups, and others while the pool's are silent or all in
// use. Those do not count towards MaxActive.
//
// When one of the pool's connections fails, the store tests the idle ones. When one
// leads to a replica, the store closes the idle ones too.
func New(pool *redis.Pool, opts ...redisstore.Option) *redisstore.Store {
	if pool == nil {
		return redisstore.New(nil)
	}
	return redisstore.New(&poolConn{pool: pool}, opts...)
}

type poolConn struct {
	pool  *redis.Pool
	spare connkit.Spare[redis.Pool, *redis.Pool]
}

var _ redisstore.Pooled = (*poolConn)(nil)

func (p *poolConn) PoolSize() int { return p.pool.MaxActive }

func (p *poolConn) Send(ctx context.Context, cmds []redisstore.Command) {
	pool := cmp.Or(p.spare.Pool(), p.pool)
	exchangePooled(ctx, cmds, pool.GetContext, pool.IdleCount)
}

func (p *poolConn) Subscribe(ctx context.Context, channel string, ready func(), message func(string)) error {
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

func marked(err error) error {
	if slices.Contains(permanent, err.Error()) {
		return fmt.Errorf("%w: %w", backend.ErrRefused, err)
	}
	return err
}

func fail(cmds []redisstore.Command, err error) { connkit.Fail(cmds, marked(err)) }

// patient receives with no timeout, whatever the connection was dialled with.
type patient struct{ redis.Conn }

func (p patient) Receive() (any, error) { return receive(context.Background(), p.Conn) }
