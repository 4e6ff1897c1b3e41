package redigo

import (
	"context"
	"sync"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/store/connkit"
)

// A pool hands out idle connections unchecked, and keeps one that leads to a
// replica. What befell one connection has usually befallen the idle ones too,
// and each of those would cost a caller an attempt.

const (
	// takeTime bounds the wait for an idle connection that another has taken.
	takeTime = 50 * time.Millisecond
	// pingTime is how long an idle connection has to show that it works.
	pingTime = 300 * time.Millisecond
)

// getter takes a connection from a pool.
type getter = func(context.Context) (redis.Conn, error)

// exchangePooled pipelines cmds on a connection from get. If that has failed, the idle ones
// are tested. If it no longer leads to a master, it is discarded, and so are they.
func exchangePooled(ctx context.Context, cmds []redisstore.Command, get getter, idleCount func() int) {
	conn, err := get(ctx)
	if err != nil {
		fail(cmds, err)
		return
	}
	exchange(ctx, conn, cmds)
	switch {
	case conn.Err() != nil:
		discard(conn)
		sift(idleCount, get, answers)
	case connkit.ReadOnly(cmds):
		discard(conn)
		sift(idleCount, get, func(redis.Conn) bool { return false })
	default:
		_ = conn.Close()
	}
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

// sift takes connections for as long as get finds idle ones. It gives back those that
// pass keep, and discards the rest.
func sift(idleCount func() int, get getter, keep func(redis.Conn) bool) {
	ctx, cancel := context.WithTimeout(context.Background(), takeTime)
	defer cancel()
	var taken []redis.Conn
	for idle := idleCount(); idle > 0; {
		conn, err := get(ctx)
		if err != nil {
			break
		}
		taken = append(taken, conn)
		left := idleCount()
		if left >= idle {
			break
		}
		idle = left
	}

	var tests sync.WaitGroup
	for _, conn := range taken {
		tests.Go(func() {
			if keep(conn) {
				_ = conn.Close()
			} else {
				discard(conn)
			}
		})
	}
	tests.Wait()
}

func answers(conn redis.Conn) bool {
	ctx, cancel := context.WithTimeout(context.Background(), pingTime)
	defer cancel()
	return ping(ctx, conn) == nil
}
