package sqlconn

import (
	"context"
	"database/sql"
)

// Borrow calls use with one of db's connections, for work that needs no runner. If there is no
// connection, the error is a [*ConnectError].
func Borrow(ctx context.Context, db *sql.DB, use func(*Conn) error) error {
	conn, err := db.Conn(ctx)
	if err != nil {
		return &ConnectError{Err: err}
	}
	c := newConn(conn)
	defer c.giveBack()
	return use(c)
}
