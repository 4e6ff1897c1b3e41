// Package redigo keeps locks in Redis through github.com/gomodule/redigo, and
// on a Cluster through github.com/mna/redisc.
package redigo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
)

// New returns a backend on pool, which stays the caller's to close. For a
// Sentinel group, have the pool dial the current master.
//
// Give the pool a MaxIdle of 8 or more, or it dials again and again. The
// subscription for wake-ups is dialled apart, and does not count towards
// MaxActive.
func New(pool *redis.Pool, opts ...redisstore.Option) *redisstore.Store {
	if pool == nil {
		return redisstore.New(nil)
	}
	return redisstore.New(poolConn{pool}, opts...)
}

type poolConn struct{ pool *redis.Pool }

func (p poolConn) Send(ctx context.Context, cmds []redisstore.Command) {
	conn, err := p.pool.GetContext(ctx)
	if err != nil {
		fail(cmds, err)
		return
	}
	defer conn.Close()
	exchange(ctx, conn, cmds)
	if err := cmds[0].Err; err != nil && strings.HasPrefix(err.Error(), "READONLY ") {
		// The master has become a replica, and the pool would keep the
		// connection to it. It drops one that has failed.
		_, _ = redis.ReceiveWithTimeout(conn, time.Nanosecond)
	}
}

func (p poolConn) Subscribe(ctx context.Context, channel string, ready func(), message func(string)) error {
	var conn redis.Conn
	var err error
	switch {
	case p.pool.DialContext != nil:
		conn, err = p.pool.DialContext(ctx)
	case p.pool.Dial != nil:
		conn, err = p.pool.Dial()
	default:
		err = errors.New("redigo: the pool has neither Dial nor DialContext")
	}
	if err != nil {
		return err
	}
	return subscribe(ctx, conn, channel, ready, message)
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
	for i := range cmds {
		cmds[i].Err = err
	}
}

// subscribe reads from conn until it fails or ctx ends, and closes it.
func subscribe(ctx context.Context, conn redis.Conn, channel string, ready func(), message func(string)) error {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	sub := redis.PubSubConn{Conn: patient{conn}}
	if err := sub.Subscribe(channel); err != nil {
		return err
	}
	for {
		switch received := sub.Receive().(type) {
		case error:
			return received
		case redis.Subscription:
			ready()
		case redis.Message:
			message(string(received.Data))
		}
	}
}

// patient receives with no timeout, whatever the connection was dialled with.
type patient struct{ redis.Conn }

func (p patient) Receive() (any, error) { return receive(context.Background(), p.Conn) }
