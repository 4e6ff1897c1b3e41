package mysqltest

import (
	"context"
	"database/sql"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/internal/testkit/testserver"
)

// DSN returns root's data source name for a database, or for none if that is "". It has no
// parameters.
func (s *Server) DSN(database string) string { return DSN(s.Addr, database) }

// DSN is [Server.DSN] for the server or the proxy at addr.
func DSN(addr, database string) string { return "root@tcp(" + addr + ")/" + database }

// Open returns a pool for dsn that closes when the test ends. Its driver logs nothing.
func Open(t testing.TB, dsn string) *sql.DB {
	t.Helper()
	db, err := open(dsn)
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func open(dsn string) (*sql.DB, error) {
	config, err := mysql.ParseDSN(dsn)
	if err != nil {
		return nil, err
	}
	config.Logger = &mysql.NopLogger{}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}

// databases counts those that NewDatabase has made, on any server.
var databases atomic.Int64

// NewDatabase creates an empty database, which lasts as long as the server.
func (s *Server) NewDatabase() (name string) {
	s.t.Helper()
	name = "db" + strconv.FormatInt(databases.Add(1), 10)
	s.Exec("CREATE DATABASE " + name)
	return name
}

// Exec runs statements, separated by semicolons, as root. They have a connection of
// their own, with no database selected.
func (s *Server) Exec(statements string) {
	s.t.Helper()
	require.NoError(s.t, s.exec(statements))
}

func (s *Server) exec(statements string) error {
	return s.connected(func(ctx context.Context, conn *sql.Conn) error {
		_, err := conn.ExecContext(ctx, statements)
		return err
	})
}

func (s *Server) connected(use func(context.Context, *sql.Conn) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), testserver.Patience)
	defer cancel()
	db, err := open(s.DSN("") + "?multiStatements=true")
	if err != nil {
		return err
	}
	defer db.Close()
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return use(ctx, conn)
}
