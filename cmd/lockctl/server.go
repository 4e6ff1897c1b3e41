package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/locker/locker"
	"github.com/locker/locker/cmd/lockctl/internal/doctor"
	"github.com/locker/locker/cmd/lockctl/internal/exit"
	"github.com/locker/locker/cmd/lockctl/internal/reach"
	"github.com/locker/locker/internal/address"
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
	CACert   string   `variable:"LOCKCTL_CACERT" name:"cacert" placeholder:"FILE" help:"For rediss:// or MySQL, trust the certificates in this PEM file and not the system's ($$LOCKCTL_CACERT)."`
	Cert     string   `variable:"LOCKCTL_CERT" placeholder:"FILE" help:"For rediss:// or MySQL, present the client certificate in this PEM file ($$LOCKCTL_CERT)."`
	CertKey  string   `variable:"LOCKCTL_CERT_KEY" aliases:"key" placeholder:"FILE" help:"That certificate's private key, unless it is in the same file ($$LOCKCTL_CERT_KEY). Also --key."`

	Postgres *string `variable:"LOCKCTL_POSTGRES" xor:"store" placeholder:"URL" help:"Keep the locks in this PostgreSQL database, and not in Redis ($$LOCKCTL_POSTGRES)."`
	Schema   *string `variable:"LOCKCTL_SCHEMA" xor:"schema" placeholder:"NAME" help:"PostgreSQL's schema for locks, if it is not \"locker\" ($$LOCKCTL_SCHEMA)."`
	MySQL    *string `variable:"LOCKCTL_MYSQL" name:"mysql" xor:"store" placeholder:"URL" help:"Keep the locks in this MySQL or MariaDB database, and not in Redis ($$LOCKCTL_MYSQL)."`

	PasswordFile string `variable:"LOCKCTL_PASSWORD_FILE" placeholder:"FILE" help:"Read the store's password from this file, which keeps it out of the address and of ps ($$LOCKCTL_PASSWORD_FILE)."`

	LockDelay *duration `variable:"LOCKCTL_LOCK_DELAY" placeholder:"DURATION" help:"Take no lock for this long, 10s by default, after a restart or a failover that may have lost some, while their holders stop. With 0, such a fault or an eviction can give a lock two holders ($$LOCKCTL_LOCK_DELAY)."`

	opened *address.Deployment // what open has made of the above
}

// connection is a lock client and what is under it.
type connection struct {
	*locker.Client
	*address.Connection
}

// Close closes the client, and then a database's store, which has work of its own to
// finish. A Redis client is left to the process's exit, since closing it might wait for a
// server that is frozen.
func (c *connection) Close() error {
	err := c.Client.Close()
	if c.Kind == address.Redis {
		return err
	}
	return errors.Join(err, c.Connection.Close())
}

func (f *serverFlags) options() address.Options {
	return address.Options{
		Lockctl: true, Cluster: f.Cluster, Quorum: f.Quorum, Sharding: f.Sharding, Prefix: f.Prefix, Replicas: int(f.Replicas),
		Sentinel: f.Sentinel, SentinelPassword: os.Getenv(reach.SentinelPasswordVariable),
		CACert: f.CACert, Cert: f.Cert, CertKey: f.CertKey, PasswordFile: f.PasswordFile,
		Schema: f.Schema, LockDelay: (*time.Duration)(f.LockDelay),
	}
}

// parse reads the address that the flags or the variables give.
func (f *serverFlags) parse() (*address.Deployment, error) {
	kind, source, addresses := address.Redis, "in --redis", f.Redis
	switch {
	case f.Postgres != nil:
		kind, source, addresses = address.Postgres, "for PostgreSQL", []string{*f.Postgres}
	case f.MySQL != nil:
		kind, source, addresses = address.MySQL, "for MySQL", []string{*f.MySQL}
	case len(f.Redis) == 0:
		source, addresses = "in REDIS_URL", []string{os.Getenv("REDIS_URL")}
	}
	switch blank := strings.TrimSpace(addresses[0]) == ""; {
	case blank && f.Postgres != nil:
		return nil, usagef("--postgres needs a URL") // pgx would take a default
	case blank && f.MySQL != nil:
		return nil, usagef("--mysql needs a URL")
	case blank && len(f.Redis) == 0:
		return nil, usagef("no server: give --redis or set REDIS_URL, or use --postgres or --mysql")
	}
	deployment, err := address.Parse(kind, f.options(), addresses...)
	if err != nil {
		return nil, usagef("bad address %s: %w", source, err)
	}
	return deployment, nil
}

// open checks the flags, and returns a connection that has no Client yet. It sends
// no request about a lock.
func (f *serverFlags) open() (*connection, error) {
	deployment, err := f.parse()
	if err != nil {
		return nil, err
	}
	conn, err := deployment.Open()
	if err != nil {
		return nil, usagef("%w", err)
	}
	f.opened = deployment
	return &connection{Connection: conn}, nil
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
	locks.Client = locker.New(locks.Store, options...)
	return locks, nil
}

// diagnose adds to a failure of Redis which nodes are at fault, and why. The Redis
// client's own errors seldom say either.
func (f *serverFlags) diagnose(err error) error {
	if _, own := errors.AsType[*exit.Error](err); own || f.opened == nil || f.opened.Kind != address.Redis || exit.Code(err) != exit.Unavailable {
		return err
	}
	causes := (&doctor.Redis{Deployment: f.opened}).Faults(context.Background())
	if len(causes) == 0 {
		return err
	}
	return fmt.Errorf("%s: %w", strings.Join(causes, ". "), err)
}
