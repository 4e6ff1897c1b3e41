package postgres

import (
	"context"
	"errors"
	"fmt"

	"github.com/locker/locker/internal/engine/rpc"
)

func (p *pool) call(ctx context.Context, l lane, requests int, param []byte) ([]byte, error) {
	return p.query(ctx, l.demand(ctx, requests), p.config.runSQL, param)
}

// query runs a statement that gives one value. The context bounds only the wait for a
// connection. The statement then has for as long as the server is at work on it.
func (p *pool) query(ctx context.Context, d demand, sql string, params ...[]byte) ([]byte, error) {
	c, err := p.acquireSound(ctx, d)
	if err != nil {
		return nil, err
	}
	value, err := c.value(sql, params...)
	if err != nil && errors.Is(context.Cause(c.ctx), rpc.ErrSilent) {
		err = rpc.ErrSilent
	}
	if p.finish(c, err); err != nil {
		return nil, p.config.classify(err)
	}
	return value, nil
}

// acquireSound is acquire, but it tests a connection first if another has broken since this
// one last answered. It discards those that are broken too, or lead to a demoted primary.
func (p *pool) acquireSound(ctx context.Context, d demand) (*conn, error) {
	for {
		c, err := p.acquire(ctx, d)
		if err != nil || !p.suspect(c) {
			return c, err
		}
		if readOnly, _ := c.value("SHOW transaction_read_only"); string(readOnly) == "off" {
			return c, nil
		}
		p.discard(c, false)
	}
}

// finish takes back a connection whose statement ended with err.
func (p *pool) finish(c *conn, err error) {
	if c.PgConn().IsClosed() || sqlState(err) == readOnlyTransaction {
		p.discard(c, c.ctx.Err() == nil)
	} else {
		p.release(c)
	}
}

// value runs a statement that gives one value. It uses the unnamed statement, in one round
// trip, so it works through any pooler.
func (c *conn) value(sql string, params ...[]byte) ([]byte, error) {
	pc := c.PgConn()
	res := pc.ExecParams(c.ctx, sql, params, nil, nil, nil).Read()
	_, unconfirmed := pc.CustomData()[unconfirmedKey]
	delete(pc.CustomData(), unconfirmedKey)
	switch {
	case res.Err != nil:
		return nil, res.Err
	case unconfirmed:
		return nil, errUnconfirmed
	case len(res.Rows) != 1 || len(res.Rows[0]) != 1:
		return nil, fmt.Errorf("%d rows in answer to %s", len(res.Rows), sql)
	}
	return res.Rows[0][0], nil
}
