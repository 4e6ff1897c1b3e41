package sqlconn

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"time"
)

// Conn is a connection that a statement has to itself.
type Conn struct {
	*sql.Conn
	prepared  map[string]*sql.Stmt
	heard     time.Time // when it last answered, or zero
	discarded bool
}

func newConn(conn *sql.Conn) *Conn { return &Conn{Conn: conn, prepared: make(map[string]*sql.Stmt)} }

// Prepared returns a prepared statement, which lasts for as long as the connection is borrowed.
func (c *Conn) Prepared(ctx context.Context, query string) (*sql.Stmt, error) {
	if stmt := c.prepared[query]; stmt != nil {
		return stmt, nil
	}
	stmt, err := c.PrepareContext(ctx, query)
	if err == nil {
		c.prepared[query] = stmt
	}
	return stmt, err
}

// Discard has the connection closed after the statement's failure, or after [Borrow], and not given
// back to the application. It is for one that leads to the wrong server, or is in an unknown state.
func (c *Conn) Discard() { c.discarded = true }

// answers pings c. If it gets no answer, it closes c, now or when the driver returns.
func (c *Conn) answers(ctx context.Context) bool {
	err, inTime := bounded(ctx, func() error { return c.PingContext(ctx) }, func(error) { c.drop() })
	if inTime && err != nil {
		c.drop()
	}
	return inTime && err == nil
}

// drop closes the connection.
func (c *Conn) drop() {
	c.Discard()
	c.giveBack()
}

// giveBack returns the connection to the application's pool.
func (c *Conn) giveBack() {
	for _, stmt := range c.prepared {
		_ = stmt.Close()
	}
	if c.discarded {
		_ = c.Raw(func(any) error { return driver.ErrBadConn })
	}
	_ = c.Close()
}
