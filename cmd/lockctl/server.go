package main

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/redis/go-redis/v9"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/quorum"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/redisv9"
)

// serverFlags say where the locks are.
type serverFlags struct {
	Redis    []string `sep:"none" placeholder:"ADDRESS" help:"host[:port] or redis[s]://[user:password@]host[:port][/db]. For several, repeat the flag or use commas. The default is $$REDIS_URL."`
	Cluster  bool     `xor:"topology" help:"The addresses are nodes of a Redis Cluster."`
	Sentinel *string  `xor:"topology" placeholder:"MASTER" help:"The addresses are sentinels that watch MASTER. Their own password, if any, is $$REDIS_SENTINEL_PASSWORD."`
	Quorum   bool     `xor:"topology" help:"The addresses are independent servers, and a lock needs most of them."`
	Prefix   string   `placeholder:"TEXT" help:"Put TEXT before every key. All who share a lock must give the same."`
	Replicas count    `placeholder:"N" help:"Count a grant or renewal only when N replicas have it."`
	Sharding bool     `help:"The server is one address that enforces Cluster slots."`
	CACert   string   `name:"cacert" placeholder:"FILE" help:"For rediss://, trust the certificates in this PEM file and not the system's."`
}

// connection is a lock client, and the Redis clients under it: one, or one for
// each server of a quorum.
type connection struct {
	*locker.Client
	clients []redis.UniversalClient
}

// connect checks the flags. It sends nothing.
func (f *serverFlags) connect(lockerOptions ...locker.Option) (*connection, error) {
	servers, err := f.servers()
	if err != nil {
		return nil, err
	}
	clients, err := f.clients(servers)
	if err != nil {
		return nil, err
	}

	options := []redisstore.Option{redisstore.WithPrefix(f.Prefix), redisstore.WithReplicas(int(f.Replicas))}
	if f.Sharding {
		options = append(options, redisstore.WithSharding())
	}
	var stores []backend.Backend
	for _, client := range clients {
		stores = append(stores, redisv9.New(client, options...))
	}
	store := stores[0]
	if f.Quorum {
		if store, err = quorum.New(stores); err != nil {
			return nil, err
		}
	}
	return &connection{locker.New(store, lockerOptions...), clients}, nil
}

func (f *serverFlags) servers() ([]*redis.Options, error) {
	source, lists := "--redis", f.Redis
	if len(lists) == 0 {
		source, lists = "REDIS_URL", []string{os.Getenv("REDIS_URL")}
		if strings.TrimSpace(lists[0]) == "" {
			return nil, usagef("no server: give --redis or set REDIS_URL")
		}
	}
	port := "6379"
	if f.Sentinel != nil {
		port = "26379"
	}
	var servers []*redis.Options
	for _, list := range lists {
		more, err := parseAddresses(list, port)
		if err != nil {
			return nil, usagef("bad address in %s: %w", source, err)
		}
		servers = append(servers, more...)
	}
	return servers, f.trust(servers)
}

// suggestScheme adds the likely cause to the errors that follow from speaking TLS
// to a server that does not, or the reverse. Neither side says so.
func (f *serverFlags) suggestScheme(err error) error {
	if !errors.Is(err, locker.ErrUnavailable) {
		return err
	}
	servers, _ := f.servers()
	secure := slices.ContainsFunc(servers, func(server *redis.Options) bool { return server.TLSConfig != nil })
	switch {
	case secure && strings.Contains(err.Error(), "no answer"):
		return fmt.Errorf("%w; if the server has no TLS, use redis://", err)
	case !secure && (errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET)):
		return fmt.Errorf("%w; if the server requires TLS, use rediss://", err)
	}
	return err
}

// trust applies --cacert.
func (f *serverFlags) trust(servers []*redis.Options) error {
	if f.CACert == "" {
		return nil
	}
	pem, err := os.ReadFile(f.CACert)
	if err != nil {
		return usagef("--cacert: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return usagef("--cacert: %s has no PEM certificate", f.CACert)
	}
	for _, server := range servers {
		if server.TLSConfig == nil {
			return usagef("--cacert needs a rediss:// address")
		}
		server.TLSConfig.RootCAs = roots
	}
	return nil
}

// dialAttempts is go-redis's, for one command. The lock has retries of its own,
// and more here would turn "connection refused" into a timeout.
const dialAttempts = 1

func (f *serverFlags) clients(servers []*redis.Options) ([]redis.UniversalClient, error) {
	switch {
	case f.Cluster || f.Sentinel != nil:
		client, err := f.groupClient(servers)
		return []redis.UniversalClient{client}, err
	case f.Quorum && len(servers) < 3:
		return nil, usagef("--quorum needs at least 3 addresses")
	case !f.Quorum && len(servers) > 1:
		return nil, usagef("several addresses need --cluster, --sentinel or --quorum")
	}
	var clients []redis.UniversalClient
	seen := map[string]bool{}
	for _, server := range servers {
		addr := strings.ToLower(server.Addr)
		if seen[addr] {
			return nil, usagef("--quorum needs independent servers, but %s is given twice", addr)
		}
		seen[addr] = true
		server.DialerRetries = dialAttempts
		clients = append(clients, redis.NewClient(server))
	}
	return clients, nil
}

// groupClient returns the client for a Cluster or a Sentinel group, which takes
// all but the hosts from the first address.
func (f *serverFlags) groupClient(servers []*redis.Options) (redis.UniversalClient, error) {
	first := servers[0]
	group := redis.UniversalOptions{
		Username: first.Username, Password: first.Password, DB: first.DB, TLSConfig: first.TLSConfig,
		Protocol: first.Protocol, ClientName: first.ClientName, DialerRetries: dialAttempts,
	}
	for _, server := range servers {
		if server.TLSConfig != nil && first.TLSConfig == nil {
			return nil, usagef("if any address is rediss://, the first must be")
		}
		if server.DB != 0 && server.DB != first.DB ||
			server.Password != "" && (server.Username != first.Username || server.Password != first.Password) {
			return nil, usagef("the database or password of %s differs from the first address's, which serves for all", server.Addr)
		}
		group.Addrs = append(group.Addrs, server.Addr)
	}
	if group.TLSConfig != nil && (len(servers) > 1 || !f.Cluster) {
		group.TLSConfig.ServerName = "" // each host answers for its own name
	}

	switch {
	case f.Cluster && group.DB != 0:
		return nil, usagef("--cluster works only with database 0")
	case f.Cluster:
		return redis.NewClusterClient(group.Cluster()), nil
	case *f.Sentinel == "":
		return nil, usagef("--sentinel needs the name of a master")
	}
	group.MasterName, group.SentinelPassword = *f.Sentinel, os.Getenv("REDIS_SENTINEL_PASSWORD")
	return redis.NewFailoverClient(group.Failover()), nil
}
