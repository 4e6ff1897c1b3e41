package main

import (
	"errors"
	"io"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
)

// serverFlags say where the locks are. See fromEnvironment for their variables.
type serverFlags struct {
	Redis    []string `sep:"none" xor:"store,schema" placeholder:"ADDRESS" help:"host[:port], redis[s]://[user:password@]host[:port][/db] or a socket's path. For several, repeat the flag or use commas. The default is $$REDIS_URL."`
	Cluster  bool     `variable:"LOCKCTL_CLUSTER" xor:"topology" help:"The addresses are nodes of a Redis Cluster ($$LOCKCTL_CLUSTER)."`
	Sentinel *string  `variable:"LOCKCTL_SENTINEL" xor:"topology" placeholder:"MASTER" help:"The addresses are sentinels that watch MASTER ($$LOCKCTL_SENTINEL). Their own password, if any, is $$REDIS_SENTINEL_PASSWORD."`
	Quorum   bool     `variable:"LOCKCTL_QUORUM" xor:"topology" help:"The addresses are independent servers, and a lock needs most of them ($$LOCKCTL_QUORUM)."`
	Prefix   string   `variable:"LOCKCTL_PREFIX" placeholder:"TEXT" help:"Put TEXT before every key. All who share a lock must give the same ($$LOCKCTL_PREFIX)."`
	Replicas count    `variable:"LOCKCTL_REPLICAS" placeholder:"N" help:"Count a grant or renewal only when N replicas have it ($$LOCKCTL_REPLICAS)."`
	Sharding bool     `variable:"LOCKCTL_SHARDING" help:"The server is one address that enforces Cluster slots ($$LOCKCTL_SHARDING)."`
	CACert   string   `variable:"LOCKCTL_CACERT" name:"cacert" placeholder:"FILE" help:"For rediss://, trust the certificates in this PEM file and not the system's ($$LOCKCTL_CACERT)."`
	Cert     string   `variable:"LOCKCTL_CERT" placeholder:"FILE" help:"For rediss://, present the client certificate in this PEM file ($$LOCKCTL_CERT)."`
	CertKey  string   `variable:"LOCKCTL_CERT_KEY" aliases:"key" placeholder:"FILE" help:"That certificate's private key, unless it is in the same file ($$LOCKCTL_CERT_KEY). Also --key."`

	Postgres *string `variable:"LOCKCTL_POSTGRES" xor:"store" placeholder:"URL" help:"Keep the locks in this PostgreSQL database, and not in Redis ($$LOCKCTL_POSTGRES)."`
	Schema   *string `variable:"LOCKCTL_SCHEMA" xor:"schema" placeholder:"NAME" help:"PostgreSQL's schema for locks, if it is not \"locker\" ($$LOCKCTL_SCHEMA)."`

	LockDelay duration `variable:"LOCKCTL_LOCK_DELAY" default:"10s" help:"Take no lock for this long after a restart or a failover that may have lost some, while their holders stop. With 0, such a fault or an eviction can give a lock two holders ($$LOCKCTL_LOCK_DELAY)."`
}

// connection is a lock client and what is under it.
type connection struct {
	*locker.Client
	store   backend.Backend
	clients []redis.UniversalClient // for Redis: one, or one for each server of a quorum
	pool    *pgxpool.Pool           // for PostgreSQL
}

// Close closes the client, and then a store that has connections of its own.
func (c *connection) Close() error {
	err := c.Client.Close()
	if store, ok := c.store.(io.Closer); ok {
		return errors.Join(err, store.Close())
	}
	return err
}

// open checks the flags, and returns a connection that has no Client yet. It sends
// no request about a lock.
func (f *serverFlags) open() (*connection, error) {
	if f.Postgres != nil {
		return f.openPostgres()
	}
	if f.Schema != nil {
		return nil, usagef("--schema is for PostgreSQL alone; on Redis, use --prefix")
	}
	servers, err := f.servers()
	if err != nil {
		return nil, err
	}
	clients, err := f.clients(servers)
	if err != nil {
		return nil, err
	}
	store, err := f.redisStore(clients, f.Prefix)
	if err != nil {
		return nil, err
	}
	return &connection{store: store, clients: clients}, nil
}

// connectFor returns a connection for a command about key.
func (f *serverFlags) connectFor(key string, options ...locker.Option) (*connection, error) {
	if err := refuseAddress(key); err != nil {
		return nil, err
	}
	locks, err := f.open()
	if err != nil {
		return nil, err
	}
	locks.Client = locker.New(locks.store, options...)
	return locks, nil
}
