package postgres

import (
	"context"
	"errors"

	"github.com/locker/locker/internal/store/sqlconn"
)

// borrowedRequestConns is how many connections of a sql.DB ordinary requests may use at
// once. That is fewer than the store borrows, so renewals find one.
const borrowedRequestConns = 3

// borrower runs the store's statements on connections from an application's sql.DB.
type borrower struct {
	config *config
	runner *sqlconn.Runner
}

func (b *borrower) call(ctx context.Context, l lane, _ int, param []byte) ([]byte, error) {
	run := sqlconn.Repeat[[]byte]
	if l == laneRequests { // two copies would only queue for the same keys
		run = sqlconn.Run[[]byte]
	}
	result, err := run(ctx, b.runner, func(ctx context.Context, c *sqlconn.Conn) (result []byte, err error) {
		err = sessionOn(c.Conn).scan(ctx, b.config.runSQL, []any{string(param)}, &result)
		if sqlState(err) == readOnlyTransaction {
			c.Discard()
		}
		return result, err
	})
	if failed, ok := errors.AsType[*sqlconn.ConnectError](err); ok {
		return nil, b.config.classifyDial(failed.Err, failed.LoggedIn)
	}
	switch {
	case errors.Is(err, sqlconn.ErrClosed):
		return nil, errClosed
	case err != nil:
		return nil, b.config.classify(err)
	}
	return result, nil
}

func (b *borrower) wait() { b.runner.Close() }
