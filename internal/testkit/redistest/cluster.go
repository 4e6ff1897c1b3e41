package redistest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const slotCount = 16384

// A Cluster is a Redis Cluster.
type Cluster struct {
	// Nodes holds the first masters in the order of their slots, and then any
	// replicas in the same order.
	Nodes []*Server

	t testing.TB
}

// StartCluster starts three masters with a third of the slots each. That takes a little over
// two seconds, because a new master refuses writes for that long. The arguments, as for
// [Start], go to every node.
func StartCluster(t testing.TB, args ...string) *Cluster {
	t.Helper()
	return startCluster(t, 3, 0, args)
}

// StartClusterWithReplicas is [StartCluster] with a replica for each master,
// in sync, that takes over once the master has been silent for two seconds.
func StartClusterWithReplicas(t testing.TB, args ...string) *Cluster {
	t.Helper()
	return startCluster(t, 3, 3, append([]string{"--cluster-node-timeout", "2000"}, args...))
}

// StartClusterNode starts a cluster of one node that owns all the slots: a
// single address that never redirects, but refuses to mix slots in a command.
func StartClusterNode(t testing.TB, args ...string) *Server {
	t.Helper()
	return startCluster(t, 1, 0, args).Nodes[0]
}

func startCluster(t testing.TB, masters, replicas int, args []string) *Cluster {
	t.Helper()
	c := &Cluster{t: t}
	for i := range masters + replicas {
		node := newServer(t)
		node.start(args,
			"cluster-enabled yes",
			"cluster-announce-ip 127.0.0.1", // A node with no peers never learns its address.
			"cluster-replica-validity-factor 0",
		)
		// Distinct epochs and a full mesh leave nothing for gossip to work out.
		node.Do("CLUSTER", "SET-CONFIG-EPOCH", i+1)
		if i < masters {
			first, last := i*slotCount/masters, (i+1)*slotCount/masters-1
			require.NoError(t, node.Admin.ClusterAddSlotsRange(context.Background(), first, last).Err())
		}
		for _, other := range c.Nodes {
			node.Do("CLUSTER", "MEET", "127.0.0.1", other.port.Number)
		}
		c.Nodes = append(c.Nodes, node)
	}
	for i, replica := range c.Nodes[masters:] {
		id := c.Nodes[i].nodeID()
		await(t, replica.Addr+" to meet its master", func(ctx context.Context) error {
			return replica.Admin.ClusterReplicate(ctx, id).Err()
		})
	}
	c.Settle()
	return c
}

func (s *Server) nodeID() string {
	s.t.Helper()
	return s.Do("CLUSTER", "MYID").Val().(string)
}

// Addrs returns the addresses of all the nodes.
func (c *Cluster) Addrs() []string { return addrs(c.Nodes) }

// Running returns the nodes that are neither killed nor frozen.
func (c *Cluster) Running() []*Server { return running(c.Nodes) }

// Slot returns key's hash slot, as the server computes it.
func (c *Cluster) Slot(key string) int {
	c.t.Helper()
	return int(running(c.Nodes)[0].Do("CLUSTER", "KEYSLOT", key).Val().(int64))
}

// Masters waits until the cluster is healthy and returns its masters. Healthy
// means that all running nodes report the state ok and agree on who owns each
// slot, and that no owner is killed or frozen.
func (c *Cluster) Masters() []*Server {
	c.t.Helper()
	var masters []*Server
	for _, r := range c.layout() {
		if !slices.Contains(masters, r.master) {
			masters = append(masters, r.master)
		}
	}
	return masters
}

// MasterOf waits until the cluster is healthy, as [Cluster.Masters] does, and
// returns the master of key's slot.
func (c *Cluster) MasterOf(key string) *Server {
	c.t.Helper()
	slot, layout := c.Slot(key), c.layout()
	return layout[slices.IndexFunc(layout, func(r slotRange) bool { return slot <= r.last })].master
}

// KillMasterOf kills the master of key's slot, waits until its replica has
// taken over and the cluster is healthy, and returns the new master. The old
// one rejoins as a replica after [Server.Restart].
func (c *Cluster) KillMasterOf(key string) *Server {
	c.t.Helper()
	c.MasterOf(key).Kill()
	return c.MasterOf(key)
}

// Settle waits until the cluster is healthy and every running node that is not
// a master is a replica, in sync, and known as such to all the others. Call it
// between failovers.
func (c *Cluster) Settle() {
	c.t.Helper()
	masters := c.Masters()
	for _, replica := range running(c.Nodes) {
		if slices.Contains(masters, replica) {
			continue
		}
		var master *Server
		await(c.t, replica.Addr+" to follow a master", func(ctx context.Context) error {
			port, err := replica.replicationNumber(ctx, masterPort)
			if err == nil {
				master, err = runningAt(masters, fmt.Sprint("127.0.0.1:", port))
			}
			return err
		})
		master.WaitForReplica(replica)
		masterID := master.nodeID()
		for _, node := range running(c.Nodes) {
			await(c.t, node.Addr+" to see the replica "+replica.Addr, func(ctx context.Context) error {
				seen, err := node.Admin.Do(ctx, "CLUSTER", "REPLICAS", masterID).StringSlice()
				if err == nil && !strings.Contains(strings.Join(seen, "\n"), replica.Addr+"@") {
					err = fmt.Errorf("it sees %q", seen)
				}
				return err
			})
		}
	}
}

type slotRange struct {
	first, last int
	master      *Server
}

// layout waits until the cluster is healthy and returns its slots in order.
func (c *Cluster) layout() []slotRange {
	c.t.Helper()
	var agreed []slotRange
	await(c.t, "a healthy cluster", func(ctx context.Context) error {
		for i, node := range running(c.Nodes) {
			seen, err := c.layoutSeenBy(ctx, node)
			if err != nil {
				return fmt.Errorf("%s: %w", node.Addr, err)
			}
			if i > 0 && !slices.Equal(seen, agreed) {
				return fmt.Errorf("%s disagrees about the slots", node.Addr)
			}
			agreed = seen
		}
		return nil
	})
	return agreed
}

func (c *Cluster) layoutSeenBy(ctx context.Context, node *Server) ([]slotRange, error) {
	info, err := node.Admin.ClusterInfo(ctx).Result()
	if err != nil {
		return nil, err
	}
	if !strings.Contains(info, "cluster_state:ok") || !strings.Contains(info, fmt.Sprint("cluster_slots_assigned:", slotCount)) {
		return nil, fmt.Errorf("not ok:\n%s", info)
	}
	slots, err := node.Admin.ClusterSlots(ctx).Result() //nolint:staticcheck // Redis 6.2 has no CLUSTER SHARDS.
	if err != nil {
		return nil, err
	}
	layout := make([]slotRange, len(slots))
	for i, s := range slots {
		master, err := runningAt(c.Nodes, s.Nodes[0].Addr)
		if err != nil {
			return nil, err
		}
		layout[i] = slotRange{first: s.Start, last: s.End, master: master}
	}
	slices.SortFunc(layout, func(a, b slotRange) int { return a.first - b.first })
	return layout, nil
}
