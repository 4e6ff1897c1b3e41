package address

import (
	"context"
	"errors"
	"net"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/quorum"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/redisv9"
)

// DialAttempts is go-redis's, for one command. The lock has retries of its own,
// and more here would turn "connection refused" into a timeout.
const DialAttempts = 1

func (c *Connection) openRedis() (err error) {
	if err := c.secureRedis(); err != nil {
		return err
	}
	if c.Cluster || c.Sentinel != nil {
		err = c.addGroupClient()
	} else {
		err = c.addPlainClients()
	}
	if err != nil {
		return err
	}
	c.Store, err = c.RedisStore(c.Prefix)
	return err
}

// RedisStore returns a store on the connection's clients, with prefix before its keys.
func (c *Connection) RedisStore(prefix string) (backend.Backend, error) {
	stores := c.RedisStores(prefix)
	if c.Quorum {
		return quorum.New(stores)
	}
	return stores[0], nil
}

// RedisStores returns a store for each of the connection's clients.
func (c *Connection) RedisStores(prefix string) (stores []backend.Backend) {
	options := []redisstore.Option{redisstore.WithPrefix(prefix), redisstore.WithReplicas(c.Replicas), redisstore.WithLockDelay(c.Delay())}
	if c.Sharding {
		options = append(options, redisstore.WithSharding())
	}
	for _, client := range c.Clients {
		stores = append(stores, redisv9.New(client, options...))
	}
	return stores
}

// secureRedis gives each server the certificates that the options name.
func (d *Deployment) secureRedis() error {
	roots, own, err := d.certificates()
	if err != nil {
		return err
	}
	for _, server := range d.Servers {
		switch {
		case server.TLSConfig != nil:
			server.TLSConfig.RootCAs, server.TLSConfig.Certificates = roots, own
		case roots != nil || own != nil:
			return d.errorf("--cacert or --cert needs a rediss:// address")
		}
	}
	return nil
}

// addPlainClients makes the client for one server, or one for each server of a quorum.
func (c *Connection) addPlainClients() error {
	switch {
	case c.Quorum && len(c.Servers) < 3:
		return c.errorf("--quorum needs at least 3 addresses")
	case !c.Quorum && len(c.Servers) > 1:
		return c.errorf("several addresses need --cluster, --sentinel or --quorum")
	}
	seen := map[string]bool{}
	for _, server := range c.Servers {
		addr := strings.ToLower(server.Addr)
		if seen[addr] {
			return c.errorf("--quorum needs independent servers, but %s is given twice", addr)
		}
		seen[addr] = true
		options := *server // go-redis may change them
		options.DialerRetries = DialAttempts
		c.Clients = append(c.Clients, redis.NewClient(&options))
	}
	return nil
}

// addGroupClient makes the client for a Cluster or a Sentinel group, which takes
// all but the hosts from the first address.
func (c *Connection) addGroupClient() error {
	first := c.Servers[0]
	group := redis.UniversalOptions{
		Username: first.Username, Password: first.Password, DB: first.DB, TLSConfig: first.TLSConfig.Clone(),
		Protocol: first.Protocol, ClientName: first.ClientName, DialerRetries: DialAttempts,
	}
	for _, server := range c.Servers {
		if server.Network == "unix" {
			return c.errorf("--cluster and --sentinel need host:port, and not a Unix socket")
		}
		if server.TLSConfig != nil && first.TLSConfig == nil {
			return errors.New("if any address is rediss://, the first must be")
		}
		if server.DB != 0 && server.DB != first.DB ||
			server.Password != "" && (server.Username != first.Username || server.Password != first.Password) {
			return c.errorf("the database or password of %s differs from the first address's, which serves for all", server.Addr)
		}
		group.Addrs = append(group.Addrs, server.Addr)
	}
	if group.TLSConfig != nil && (len(c.Servers) > 1 || !c.Cluster) {
		group.TLSConfig.ServerName = "" // each host answers for its own name
	}

	switch {
	case c.Cluster && group.DB != 0:
		return c.errorf("--cluster works only with database 0")
	case c.Cluster:
		if c.Lockctl {
			// go-redis asks its seeds one at a time. It learns the other nodes from any.
			group.Addrs = firstToAnswer(context.Background(), group.Addrs, group.TLSConfig)
		}
		c.Clients = append(c.Clients, redis.NewClusterClient(group.Cluster()))
		return nil
	case *c.Sentinel == "":
		return c.errorf("--sentinel needs the name of a master")
	}
	group.MasterName, group.SentinelPassword = *c.Sentinel, c.SentinelPassword
	// go-redis asks all sentinels at once, and waits for all of them. Once one has
	// answered it cancels the rest, which ends a dial but not a read.
	group.Dialer = func(ctx context.Context, _, addr string) (net.Conn, error) {
		return dialAnswering(ctx, addr, group.TLSConfig)
	}
	// It leaves a sentinel that freezes later only if asking it twice fails
	// within the time for a dial.
	group.ReadTimeout, group.MaxRetries, group.DialTimeout = AnswerTime, -1, 4*AnswerTime
	c.Clients = append(c.Clients, redis.NewFailoverClient(group.Failover()))
	return nil
}
