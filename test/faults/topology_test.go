package faults

import (
	"context"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/locker/locker/internal/testkit/faultproxy"
	"github.com/locker/locker/internal/testkit/redistest"
)

// A deployment is the running servers of a topology.
//
// Its failovers happen on command only. One that a slow machine brought about
// would lose data at a time that the checker does not know of.
type deployment struct {
	endpoint
	servers  []*redistest.Server // those that keep data
	sentinel *redistest.Sentinel
	cluster  *redistest.Cluster

	primary, replica database          // in place of all the above
	address          *faultproxy.Proxy // leads to the primary
}

var durable = []string{"--appendonly", "yes", "--appendfsync", "always", "--auto-aof-rewrite-min-size", "4mb"}

// stepsClocks reports whether the faults of a server's clock are tried. CI insists.
func stepsClocks() bool { return redistest.CanStepClocks() || os.Getenv("CI") != "" }

// independent is one server, or a quorum.
func independent(nodes int, args ...string) func(*testing.T) *deployment {
	return func(t *testing.T) *deployment {
		d, startServer := new(deployment), redistest.Start
		if stepsClocks() {
			startServer = redistest.StartWithClock
		}
		for range nodes {
			s := startServer(t, args...)
			d.servers, d.Addrs = append(d.servers, s), append(d.Addrs, s.Addr)
		}
		return d
	}
}

// Each master has one replica, so the replica that confirms a write is the one
// that takes over.
func sentinel(confirming int) func(*testing.T) *deployment {
	return func(t *testing.T) *deployment {
		s := redistest.StartSentinel(t, 1)
		for _, watcher := range s.Sentinels {
			watcher.Do("SENTINEL", "SET", s.MasterName, "down-after-milliseconds", patience.Milliseconds(),
				"failover-timeout", patience.Milliseconds())
		}
		s.Settle()
		return &deployment{
			endpoint: endpoint{Sentinels: s.Addrs(), MasterName: s.MasterName, Replicas: confirming},
			servers:  s.Servers, sentinel: s,
		}
	}
}

func cluster(confirming int) func(*testing.T) *deployment {
	return func(t *testing.T) *deployment {
		c := redistest.StartClusterWithReplicas(t, "--cluster-replica-no-failover", "yes", "--cluster-node-timeout", "4000")
		return &deployment{endpoint: endpoint{Cluster: c.Addrs(), Replicas: confirming}, servers: c.Nodes, cluster: c}
	}
}

// replicated is an SQL server with one replica. Its address follows a failover.
func replicated(startPrimary func(*testing.T) database) func(*testing.T) *deployment {
	return func(t *testing.T) *deployment {
		primary := startPrimary(t)
		d := &deployment{endpoint: primary.direct(), primary: primary, replica: primary.startReplica(), address: primary.startProxy(t)}
		d.Database = d.address.Addr
		return d
	}
}

// behindProxies returns a new way to the servers, and the endpoint that takes it.
func (d *deployment) behindProxies(t *testing.T) (n network, e endpoint) {
	e = d.endpoint
	if d.primary != nil {
		p := d.primary.startProxy(t)
		e.Database = p.Addr
		return network{p}, e
	}
	e.Proxies = map[string]string{}
	for _, server := range d.servers {
		p := faultproxy.Start(t, server.Addr)
		n, e.Proxies[server.Addr] = append(n, p), p.Addr
	}
	return n, e
}

// A process is a server of any kind.
type process interface {
	Freeze()
	Thaw()
	Restart()
}

// serverOf is masterOf, or the primary SQL server.
func (d *deployment) serverOf(key string) process {
	if d.primary != nil {
		return d.primary
	}
	return d.masterOf(key)
}

// masterOf returns the server that has key, or the first of a quorum.
func (d *deployment) masterOf(key string) *redistest.Server {
	switch {
	case d.sentinel != nil:
		return d.sentinel.Master()
	case d.cluster != nil:
		return d.cluster.MasterOf(key)
	}
	return d.servers[0]
}

func (d *deployment) replicaOf(t *testing.T, master *redistest.Server) *redistest.Server {
	_, port, _ := net.SplitHostPort(master.Addr)
	i := slices.IndexFunc(d.servers, func(s *redistest.Server) bool {
		role := s.Do("ROLE").Val().([]any)
		return role[0] == "slave" && must(net.LookupPort("tcp", port)) == int(role[2].(int64))
	})
	require.GreaterOrEqual(t, i, 0, "%s has no replica", master.Addr)
	return d.servers[i]
}

// promote has a replica take over from its master, dead or alive.
func (d *deployment) promote(t *testing.T, replica *redistest.Server) {
	if d.cluster != nil {
		replica.Do("CLUSTER", "FAILOVER", "TAKEOVER")
		d.cluster.Masters()
		return
	}
	await(t, "a sentinel to start the failover", func() bool {
		return d.sentinel.Sentinels[0].Admin.Do(context.Background(), "SENTINEL", "FAILOVER", d.MasterName).Err() == nil
	})
	await(t, "the failover", func() bool { return d.sentinel.Master() == replica })
}

// demote does for an old master what the sentinels would do ten seconds later.
// A Cluster node does it for itself.
func (d *deployment) demote(old, master *redistest.Server) {
	if d.sentinel != nil {
		old.ReplicaOf(master.Addr)
		old.Do("CONFIG", "REWRITE")
		old.Do("CLIENT", "KILL", "TYPE", "normal")
		old.Do("CLIENT", "KILL", "TYPE", "pubsub")
	}
}

// settle waits until every replica is in sync.
func (d *deployment) settle() {
	switch {
	case d.sentinel != nil:
		d.sentinel.Settle()
	case d.cluster != nil:
		d.cluster.Settle()
	}
}

const (
	patience = 2 * time.Minute // for anything that must happen
	poll     = 10 * time.Millisecond
)

// await differs from require.Eventually in that done may fail the test.
func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(poll) {
		require.Less(t, time.Since(start), patience, "waiting for %s", what)
	}
}
