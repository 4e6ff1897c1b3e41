package rueidisconn

import (
	"context"
	"errors"

	"github.com/locker/locker/backend/redisstore"
)

// Borrow takes a connection from the blocking pool. A wrapped client has none to
// lend, since nothing can interrupt a hook.
func (c *conn[C, R, D]) Borrow(context.Context) (redisstore.Borrowed, error) {
	if c.wrapped {
		return nil, errors.ErrUnsupported
	}
	dedicated, release := c.client.Dedicate()
	return borrowed[C, R]{dedicated, c.blocking, release}, nil
}

type borrowed[C any, R result] struct {
	conn     dedicated[C, R]
	blocking func(args []string, key int) C
	release  func()
}

func (b borrowed[C, R]) Send(cmd *redisstore.Command) {
	// Close would wait a second for a command that is not marked as blocking.
	read(cmd, b.conn.Do(context.Background(), b.blocking(cmd.Args, 0)))
}

func (b borrowed[C, R]) Interrupt() { b.conn.Close() }
func (b borrowed[C, R]) Return()    { b.release() }
