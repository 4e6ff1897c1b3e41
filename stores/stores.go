// Package stores opens a store from its address, so that configuration can choose
// between Redis, PostgreSQL, MySQL, MariaDB and memory.
//
// It brings go-redis, pgx and go-sql-driver/mysql into the program. A program that has
// one kind of store, or a client or pool of its own, should use that store's package.
package stores

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/postgres"
	"github.com/locker/locker/backend/sqlstore"
	"github.com/locker/locker/internal/address"
)

// Store is a backend for locker.New that owns its connections. It is safe for concurrent use.
type Store interface {
	backend.Backend

	// Migrate creates the schema on PostgreSQL or MySQL, or brings it up to date. Any
	// number of processes may call it at once. On Redis and in memory it does nothing.
	Migrate(ctx context.Context) error

	// Postgres returns the PostgreSQL store, for its Guard and Record, and a pool on its
	// database. Both are nil for another kind of store. Close closes them.
	Postgres() (*postgres.Store, *pgxpool.Pool)

	// MySQL returns the MySQL or MariaDB store, for its Guard and Record, and a pool on its
	// database. Both are nil for another kind of store. Close closes them.
	MySQL() (*sqlstore.Store, *sql.DB)

	// Close closes the store, and the clients or the pool that Open made. First close the
	// locker.Client, or its locks are left to lapse, and end your own transactions on the
	// pool. Further calls do nothing.
	Close() error
}

// Open returns the store at an address, which is written as for lockctl:
//
//	redis://:password@db:6379/0?prefix=app:    or rediss://, unix://, host:port or a socket's path
//	redis://node1,node2?cluster=true
//	redis://s1,s2,s3?sentinel=mymaster
//	redis://a,b,c?quorum=true
//	postgres://app:password@db/shop            or postgresql://, or host=db dbname=shop
//	mysql://app:password@db/shop?tls=true      or mariadb://, or app:password@tcp(db:3306)/shop
//	memory:                                    a new store, for this process alone
//
// valkey:// and valkeys:// mean the same as redis:// and rediss://. The other options are
// lock_delay, password and password_file; for Redis replicas, sharding,
// sentinel_password, cacert, cert and cert_key; for PostgreSQL schema; for MySQL socket,
// ssl-mode, ssl-ca, ssl-cert and ssl-key; and those of each driver. docs/stores.md
// describes them.
//
// Open neither connects nor migrates, so a program can start while its store is down.
// A wrong password or a missing schema is locker.ErrRefused at the first lock. A wrong
// address is locker.ErrInvalid here, and no error quotes its password. The store outlives
// ctx.
func Open(ctx context.Context, url string) (Store, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	conn, err := open(url)
	if err != nil {
		if !errors.Is(err, backend.ErrInvalid) {
			err = fmt.Errorf("%w: %w", backend.ErrInvalid, err)
		}
		return nil, err
	}
	return &store{Backend: conn.Store, conn: conn, close: sync.OnceValue(conn.Close)}, nil
}

func open(url string) (*address.Connection, error) {
	kind, err := address.KindOf(url)
	if err != nil {
		return nil, err
	}
	deployment, err := address.Parse(kind, address.Options{}, url)
	if err != nil {
		return nil, fmt.Errorf("bad address for %s: %w", kind, err)
	}
	return deployment.Open()
}

type store struct {
	backend.Backend
	conn  *address.Connection
	close func() error
}

// Features claims the inner store's batches, which a client would otherwise ignore. They
// bypass nothing, since this wrapper changes no request.
func (s *store) Features() backend.Features {
	features := s.Backend.Features()
	if features.Batch != nil {
		batch := *features.Batch
		batch.Of = s
		features.Batch = &batch
	}
	return features
}

func (s *store) Migrate(ctx context.Context) error { return s.conn.Migrate(ctx) }

func (s *store) Postgres() (*postgres.Store, *pgxpool.Pool) {
	inner, _ := s.Backend.(*postgres.Store)
	return inner, s.conn.Pool
}

func (s *store) MySQL() (*sqlstore.Store, *sql.DB) {
	inner, _ := s.Backend.(*sqlstore.Store)
	return inner, s.conn.DB
}

func (s *store) Close() error { return s.close() }
