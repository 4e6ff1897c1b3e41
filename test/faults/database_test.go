package faults

import (
	"context"
	"database/sql"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/postgres"
	"github.com/locker/locker/backend/sqlstore"
	"github.com/locker/locker/internal/testkit/faultproxy"
	"github.com/locker/locker/internal/testkit/mysqltest"
	"github.com/locker/locker/internal/testkit/pgtest"
)

// A database is an SQL server of either kind, as a primary or as a replica.
type database interface {
	process
	Kill()
	Promote()

	// direct is the way to this server that has no proxy.
	direct() endpoint
	startProxy(t *testing.T) *faultproxy.Proxy
	startReplica() database
	// synchronous reports whether a commit waits for the replica.
	synchronous() bool
	// connect takes up one of the server's connections.
	connect(ctx context.Context) (hangUp func(), err error)
}

// An sqlKind tells a worker how to open a store. The zero value stands for Redis.
type sqlKind string

const (
	kindPostgres sqlKind = "PostgreSQL"
	kindMariaDB  sqlKind = "MariaDB"
)

var openSQL = map[sqlKind]func(addr string) (backend.Backend, func()){
	kindPostgres: openPostgres,
	kindMariaDB:  openMariaDB,
}

// fewConnections are enough for the workers and a fleet, and quick to use up.
const fewConnections = "max_connections=150"

type postgresServer struct {
	*pgtest.Server
	waitsForReplica bool
}

func startPostgres(waitsForReplica bool) func(*testing.T) database {
	return func(t *testing.T) database {
		server := pgtest.Start(t, fewConnections)
		pool := pgtest.Pool(t, server.URL())
		defer pool.Close()
		require.NoError(t, postgres.Migrate(t.Context(), pool))
		return postgresServer{server, waitsForReplica}
	}
}

func openPostgres(addr string) (backend.Backend, func()) {
	pool := must(pgxpool.New(context.Background(), pgtest.URL(addr)))
	store := postgres.New(pool)
	return store, func() {
		_ = store.Close()
		pool.Close()
	}
}

func (s postgresServer) direct() endpoint  { return endpoint{SQL: kindPostgres, Database: s.Addr} }
func (s postgresServer) synchronous() bool { return s.waitsForReplica }

func (s postgresServer) startProxy(t *testing.T) *faultproxy.Proxy {
	return faultproxy.StartPostgres(t, s.Addr)
}

func (s postgresServer) startReplica() database {
	if s.waitsForReplica {
		return postgresServer{s.StartStandby(), true}
	}
	return postgresServer{s.StartAsyncStandby(), false}
}

func (s postgresServer) connect(ctx context.Context) (hangUp func(), err error) {
	conn, err := pgconn.Connect(ctx, s.URL())
	if err != nil {
		return nil, err
	}
	return func() { _ = conn.Close(context.Background()) }, nil
}

type mariaDBServer struct{ *mysqltest.Server }

// schema is the database on MariaDB that has the store's tables.
const schema = "locks"

func startMariaDB(t *testing.T) database {
	server := mysqltest.Start(t, mysqltest.MariaDB, fewConnections)
	server.Exec("CREATE DATABASE " + schema)
	db := mysqltest.Open(t, server.DSN(schema))
	defer db.Close()
	store := sqlstore.NewMySQL(db)
	defer store.Close()
	require.NoError(t, store.Migrate(t.Context()))
	return mariaDBServer{server}
}

func openMariaDB(addr string) (backend.Backend, func()) {
	db := must(sql.Open("mysql", mysqltest.DSN(addr, schema)))
	store := sqlstore.NewMySQL(db)
	return store, func() {
		_ = store.Close()
		_ = db.Close()
	}
}

func (s mariaDBServer) direct() endpoint       { return endpoint{SQL: kindMariaDB, Database: s.Addr} }
func (s mariaDBServer) synchronous() bool      { return false }
func (s mariaDBServer) startReplica() database { return mariaDBServer{s.StartReplica()} }

func (s mariaDBServer) startProxy(t *testing.T) *faultproxy.Proxy {
	return faultproxy.StartMySQL(t, s.Addr)
}

func (s mariaDBServer) connect(ctx context.Context) (hangUp func(), err error) {
	db := must(sql.Open("mysql", s.DSN("")))
	if err := db.PingContext(ctx); err != nil {
		_ = db.Close()
		return nil, err
	}
	return func() { _ = db.Close() }, nil
}
