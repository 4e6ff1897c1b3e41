package postgres

import (
	"cmp"
	"context"
	"database/sql"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// Tx is a transaction of database/sql, on any driver for PostgreSQL. A *sql.Tx is one, and
// so are a *sqlx.Tx and the Statement.ConnPool of a GORM transaction. A *sql.DB is not,
// since a guard outside a transaction guards nothing.
type Tx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	Commit() error
	Rollback() error
}

// session runs statements on what an application has passed, whether that is of pgx or of
// database/sql.
type session interface {
	// exec runs one or more statements that have no parameters.
	exec(ctx context.Context, script string) error
	// scan runs a query of one row.
	scan(ctx context.Context, query string, args []any, dest ...any) error
}

// unprepared is the first argument of a query for pgx. In this mode it prepares no
// statement, which a pooler would lose.
var unprepared = []any{pgx.QueryExecModeExec}

// pgxSession is a pool or a transaction of pgx.
type pgxSession struct {
	db interface {
		Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
		QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
	}
}

func (s pgxSession) exec(ctx context.Context, script string) error {
	_, err := s.db.Exec(ctx, script)
	return err
}

func (s pgxSession) scan(ctx context.Context, query string, args []any, dest ...any) error {
	return s.db.QueryRow(ctx, query, slices.Concat(unprepared, args)...).Scan(dest...)
}

// sqlSession is a connection or a transaction of database/sql.
type sqlSession struct {
	db interface {
		ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
		QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	}
	options []any // for the driver, before a query's arguments
}

// sessionOn returns a session that prepares no statement, if the driver lets it choose.
func sessionOn(conn *sql.Conn) sqlSession {
	s := sqlSession{db: conn}
	_ = conn.Raw(func(driverConn any) error { // if conn is closed, its statements say so
		if _, isPgx := driverConn.(interface{ Conn() *pgx.Conn }); isPgx {
			s.options = unprepared
		}
		return nil
	})
	return s
}

func (s sqlSession) exec(ctx context.Context, script string) error {
	_, err := s.db.ExecContext(ctx, script)
	return err
}

func (s sqlSession) scan(ctx context.Context, query string, args []any, dest ...any) error {
	rows, err := s.db.QueryContext(ctx, query, slices.Concat(s.options, args)...)
	if err != nil {
		return err
	}
	if !rows.Next() {
		return cmp.Or(rows.Err(), rows.Close(), sql.ErrNoRows)
	}
	return cmp.Or(rows.Scan(dest...), rows.Close())
}
