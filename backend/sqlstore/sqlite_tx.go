package sqlstore

import (
	"context"
	"database/sql"
	"strconv"
	"time"

	"github.com/locker/locker/internal/engine/rpc"
	"github.com/locker/locker/internal/store/sqlconn"
)

// SQLite has no queue for its one writer. Those who wait try again and again, and its own
// busy_timeout does that ever more seldom, so that a busy process starves the rest. The store
// switches that off for its own transactions, and tries most often for renewals.
const (
	urgentPause   = time.Millisecond
	usualPause    = 4 * time.Millisecond
	guardPatience = 5 * time.Second
)

// access is what a transaction is for.
type access uint8

const (
	reading access = iota
	writing
	writingUrgently
)

// sqliteTx is a transaction. After an error its methods do nothing.
type sqliteTx struct {
	ctx  context.Context
	conn *sqlconn.Conn
	now  micros
	err  error
}

// transact runs work in a transaction, and again for as long as the database is busy.
func (d sqlite) transact(ctx context.Context, c *sqlconn.Conn, a access, work func(*sqliteTx)) error {
	begin, pause := "BEGIN", usualPause
	if a != reading {
		select {
		case d.writer <- struct{}{}:
			defer func() { <-d.writer }()
		case <-ctx.Done():
			return ctx.Err()
		}
		begin = "BEGIN IMMEDIATE"
	}
	if a != writing {
		pause = urgentPause
	}

	// No statement waits, so none is interrupted. That would leave the connection in doubt.
	tx := &sqliteTx{ctx: context.WithoutCancel(ctx), conn: c}
	var own int
	if tx.pragma("PRAGMA busy_timeout", &own); own > 0 {
		tx.pragma("PRAGMA busy_timeout = 0", new(int))
		defer tx.pragma("PRAGMA busy_timeout = "+strconv.Itoa(own), new(int))
	}
	return whileBusy(ctx, pause, func() error {
		tx.err = nil
		if tx.exec(begin); tx.err != nil {
			return tx.err
		}
		tx.now = micros(time.Now().UnixMicro())
		work(tx)
		err := tx.err
		if err == nil { // without a write-ahead log, a commit waits for the readers
			err = whileBusy(ctx, urgentPause, func() error {
				tx.err = nil
				tx.exec("COMMIT")
				return tx.err
			})
		}
		if err != nil {
			_, _ = c.ExecContext(tx.ctx, "ROLLBACK") // which fails only if SQLite has done it already
		}
		return err
	})
}

// whileBusy calls try until the database is not busy, or ctx ends.
func whileBusy(ctx context.Context, pause time.Duration, try func() error) error {
	for {
		if err := try(); !sqliteBusy(err) || !rpc.Sleep(ctx, rpc.Jitter(pause)) {
			return err
		}
	}
}

// pragma runs a statement that takes effect when it is prepared.
func (tx *sqliteTx) pragma(statement string, result *int) {
	_ = tx.conn.QueryRowContext(tx.ctx, statement).Scan(result) // without it, waiting is only less fair
}

func (tx *sqliteTx) prepare(statement string) (stmt *sql.Stmt) {
	if tx.err == nil {
		stmt, tx.err = tx.conn.Prepared(tx.ctx, statement)
	}
	return stmt
}

// exec returns how many rows a statement has changed.
func (tx *sqliteTx) exec(statement string, args ...any) (changed int64) {
	var res sql.Result
	if stmt := tx.prepare(statement); tx.err == nil {
		res, tx.err = stmt.ExecContext(tx.ctx, args...)
	}
	if tx.err == nil {
		changed, tx.err = res.RowsAffected()
	}
	return changed
}

func (tx *sqliteTx) query(read func(*sql.Rows) error, statement string, args ...any) {
	if stmt := tx.prepare(statement); tx.err == nil {
		tx.err = readAll(read)(stmt.QueryContext(tx.ctx, args...))
	}
}

// row scans the row that a query gives, and reports whether there is one.
func (tx *sqliteTx) row(statement string, args []any, dest ...any) (found bool) {
	tx.query(func(rows *sql.Rows) error { return each(rows, func() { found = true }, dest...) }, statement, args...)
	return found
}
