package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/quorum"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/cmd/lockctl/internal/doctor"
	"github.com/locker/locker/cmd/lockctl/internal/exit"
	"github.com/locker/locker/cmd/lockctl/internal/reach"
	"github.com/locker/locker/redisv9"
)

// redisStore returns the store on clients, with prefix before its keys.
func (f *serverFlags) redisStore(clients []redis.UniversalClient, prefix string) (backend.Backend, error) {
	options := []redisstore.Option{
		redisstore.WithPrefix(prefix), redisstore.WithReplicas(int(f.Replicas)), redisstore.WithLockDelay(time.Duration(f.LockDelay)),
	}
	if f.Sharding {
		options = append(options, redisstore.WithSharding())
	}
	var stores []backend.Backend
	for _, client := range clients {
		stores = append(stores, redisv9.New(client, options...))
	}
	if f.Quorum {
		return quorum.New(stores)
	}
	return stores[0], nil
}

func (f *serverFlags) servers() ([]*redis.Options, error) {
	source, lists := "--redis", f.Redis
	if len(lists) == 0 {
		source, lists = "REDIS_URL", []string{os.Getenv("REDIS_URL")}
		if strings.TrimSpace(lists[0]) == "" {
			return nil, usagef("no server: give --redis or set REDIS_URL, or use --postgres")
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
	return servers, f.secure(servers)
}

// secure applies --cacert and --cert.
func (f *serverFlags) secure(servers []*redis.Options) error {
	var roots *x509.CertPool
	if f.CACert != "" {
		pem, err := os.ReadFile(f.CACert)
		if err != nil {
			return usagef("--cacert: %w", err)
		}
		if roots = x509.NewCertPool(); !roots.AppendCertsFromPEM(pem) {
			return usagef("--cacert: %s has no PEM certificate", f.CACert)
		}
	}
	var own []tls.Certificate
	if f.Cert != "" {
		pair, err := tls.LoadX509KeyPair(f.Cert, cmp.Or(f.CertKey, f.Cert))
		if err != nil {
			return usagef("--cert and --cert-key: %w", err)
		}
		own = append(own, pair)
	} else if f.CertKey != "" {
		return usagef("--cert-key needs --cert")
	}

	for _, server := range servers {
		switch {
		case server.TLSConfig != nil:
			server.TLSConfig.RootCAs, server.TLSConfig.Certificates = roots, own
		case roots != nil || own != nil:
			return usagef("--cacert or --cert needs a rediss:// address")
		}
	}
	return nil
}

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
		server.DialerRetries = reach.DialAttempts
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
		Protocol: first.Protocol, ClientName: first.ClientName, DialerRetries: reach.DialAttempts,
	}
	for _, server := range servers {
		if server.Network == "unix" {
			return nil, usagef("--cluster and --sentinel need host:port, and not a Unix socket")
		}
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
		// go-redis asks its seeds one at a time. It learns the other nodes from any.
		group.Addrs = firstToAnswer(context.Background(), group.Addrs, group.TLSConfig)
		return redis.NewClusterClient(group.Cluster()), nil
	case *f.Sentinel == "":
		return nil, usagef("--sentinel needs the name of a master")
	}
	group.MasterName, group.SentinelPassword = *f.Sentinel, os.Getenv(reach.SentinelPasswordVariable)
	// go-redis asks all sentinels at once, and waits for all of them. Once one has
	// answered it cancels the rest, which ends a dial but not a read.
	group.Dialer = func(ctx context.Context, _, addr string) (net.Conn, error) {
		return dialAnswering(ctx, addr, group.TLSConfig)
	}
	// It leaves a sentinel that freezes later only if asking it twice fails
	// within the time for a dial.
	group.ReadTimeout, group.MaxRetries, group.DialTimeout = reach.AnswerTime, -1, 4*reach.AnswerTime
	return redis.NewFailoverClient(group.Failover()), nil
}

// deployment describes the Redis servers to the doctor. It has none if the flags are wrong.
func (f *serverFlags) deployment() *doctor.Redis {
	servers, err := f.servers()
	if err != nil {
		servers = nil
	}
	return &doctor.Redis{Servers: servers, Cluster: f.Cluster, Sentinel: f.Sentinel, Quorum: f.Quorum, Replicas: int(f.Replicas)}
}

// diagnose puts before a failure of the store which nodes are at fault, and why.
// A client's own errors seldom say either.
func (f *serverFlags) diagnose(err error) error {
	if _, own := errors.AsType[*exit.Error](err); own || f.Postgres != nil || exit.Code(err) != exit.Unavailable {
		return err
	}
	causes := f.deployment().Faults(context.Background())
	if len(causes) == 0 {
		return err
	}
	return fmt.Errorf("%s: %w", strings.Join(causes, ". "), err)
}
