package redigo

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/locker/locker/backend/redisstore"
)

// minPoolToBorrow is the least MaxActive that can spare a connection.
const minPoolToBorrow = 8

var _ redisstore.Borrower = (*poolConn)(nil)

func (p *poolConn) Borrow(ctx context.Context) (redisstore.Borrowed, error) {
	if p.pool.MaxActive > 0 && p.pool.MaxActive < minPoolToBorrow {
		return nil, errors.ErrUnsupported
	}
	conn, err := cmp.Or(p.spare.Pool(), p.pool).GetContext(ctx)
	if err != nil {
		return nil, err
	}
	// An empty command sends nothing. It fails on a sound connection only if a
	// wrapper hides the methods that Send and Interrupt need.
	_, noContext := redis.DoContext(conn, context.Background(), "")
	_, noTimeout := redis.DoWithTimeout(conn, 0, "")
	if noContext == nil && noTimeout == nil {
		return borrowed{conn}, nil
	}
	defer conn.Close()
	if err := conn.Err(); err != nil {
		return nil, err
	}
	return nil, errors.ErrUnsupported
}

type borrowed struct{ conn redis.Conn }

func (b borrowed) Send(cmd *redisstore.Command) {
	cmd.Reply, cmd.Err = text(redis.DoWithTimeout(b.conn, 0, cmd.Args[0], arguments(cmd)...))
}

// Interrupt cannot use Close, which on a pooled connection waits for the replies.
// A context that is past its deadline closes the socket, and reads nothing.
func (b borrowed) Interrupt() {
	past, cancel := context.WithDeadline(context.Background(), time.Unix(0, 0))
	defer cancel()
	_, _ = redis.ReceiveContext(b.conn, past)
}

func (b borrowed) Return() { _ = b.conn.Close() }
