package redigo

import (
	"context"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/store/connkit"
)

// A pool hands out idle connections unchecked, and keeps one that leads to a
// replica. What befell one connection has usually befallen the idle ones too,
// and each of those would cost a caller an attempt.

// discardTime bounds the wait for an idle connection that another has taken.
const discardTime = 50 * time.Millisecond

// exchangePooled pipelines cmds on a connection from get. If that no longer leads
// to a master, it is discarded, and so are the idle ones.
func exchangePooled(ctx context.Context, cmds []redisstore.Command, get func(context.Context) (redis.Conn, error), idleCount func() int) {
	conn, err := get(ctx)
	if err != nil {
		fail(cmds, err)
		return
	}
	exchange(ctx, conn, cmds)
	if conn.Err() != nil || connkit.ReadOnly(cmds) {
		discard(conn)
		discardIdle(idleCount, get)
		return
	}
	_ = conn.Close()
}

// discard closes a pooled connection for good. A pool drops only one that has
// failed, so it is made to fail.
func discard(conn redis.Conn) {
	defer conn.Close()
	if _, _ = redis.ReceiveWithTimeout(conn, time.Nanosecond); conn.Err() == nil {
		// A wrapper hides the timeouts.
		if _, err := conn.Do("QUIT"); err == nil {
			_, _ = conn.Receive()
		}
	}
}

// discardIdle discards connections for as long as get finds idle ones.
func discardIdle(idleCount func() int, get func(context.Context) (redis.Conn, error)) {
	ctx, cancel := context.WithTimeout(context.Background(), discardTime)
	defer cancel()
	for idle := idleCount(); idle > 0; {
		conn, err := get(ctx)
		if err != nil {
			return
		}
		left := idleCount()
		discard(conn)
		if left >= idle {
			return
		}
		idle = left
	}
}
