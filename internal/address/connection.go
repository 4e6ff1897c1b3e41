package address

import (
	"context"
	"database/sql"
	"errors"
	"io"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/memory"
	"github.com/locker/locker/backend/postgres"
	"github.com/locker/locker/backend/sqlstore"
)

// Connection is a store, and the clients or the pool under it.
type Connection struct {
	*Deployment
	Store backend.Backend

	Clients []redis.UniversalClient // for Redis: one, or one for each server of a quorum
	Pool    *pgxpool.Pool           // for PostgreSQL
	DB      *sql.DB                 // for MySQL
}

// Open checks that the address and the options fit together, and makes the store. It
// sends no request about a lock.
func (d *Deployment) Open() (*Connection, error) {
	err := d.check(d.Kind)
	if err != nil {
		return nil, err
	}
	c := &Connection{Deployment: d}
	switch d.Kind {
	case Redis:
		err = c.openRedis()
	case Postgres:
		err = c.openPostgres()
	case MySQL:
		err = c.openMySQL()
	case Memory:
		c.Store = memory.New()
	}
	if err != nil {
		_ = c.Close() // a quorum may have some of its clients
		return nil, err
	}
	return c, nil
}

// Migrate creates a database's schema, or brings it up to date. Other stores have none.
func (c *Connection) Migrate(ctx context.Context) error {
	switch store := c.Store.(type) {
	case *postgres.Store:
		return postgres.Migrate(ctx, c.Pool, c.postgresOptions()...)
	case *sqlstore.Store:
		return store.Migrate(ctx)
	}
	return nil
}

// Close closes the store, and then what is under it.
func (c *Connection) Close() error {
	var errs []error
	if store, ok := c.Store.(io.Closer); ok {
		errs = append(errs, store.Close())
	}
	for _, client := range c.Clients {
		errs = append(errs, client.Close())
	}
	if c.Pool != nil {
		c.Pool.Close()
	}
	if c.DB != nil {
		errs = append(errs, c.DB.Close())
	}
	return errors.Join(errs...)
}
