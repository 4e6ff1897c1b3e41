package topologies

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/redistest"
)

// Some services fail over by moving a DNS name, and leave the old master running
// as a replica, with its connections.
func TestClientFollowsANameThatMovesToTheNewMaster(t *testing.T) {
	t.Parallel()
	old := redistest.Start(t)
	next := old.StartReplica()
	cfg, moveName := atName(old)
	clients, held := make(map[string]*locker.Client), make(map[string]*locker.Lock)
	for _, a := range adapters.All {
		locks := open(t, a, cfg)
		contend(t, []*locker.Client{locks}, numbered(a.Name, 64)) // it opens several connections
		clients[a.Name], held[a.Name] = locks, lock(t, locks, a.Name)
	}
	old.WaitForReplica(next)

	// The old master has lost the locks, and has yet to hear of them again.
	next.Promote()
	old.Do("FLUSHALL")
	cutOffReplicas(next)
	old.ReplicaOf(next.Addr)
	moveName(next)

	eachAdapter(t, func(t *testing.T, a adapters.Adapter) {
		require.NoError(t, held[a.Name].Extend(t.Context(), longTTL))
		require.NoError(t, held[a.Name].Unlock())
		require.Zero(t, next.Admin.Exists(t.Context(), a.Name).Val())
		require.ErrorContains(t, try(t, clients[a.Name], a.Name), "lock delay: the server took over in a failover")
	})
}

func TestFirstAttemptSucceedsAfterTheServerClosedIdleConnections(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	for _, a := range adapters.All {
		locks := open(t, a, at(server))
		contend(t, []*locker.Client{locks}, numbered(a.Name, 64))
		server.Do("CLIENT", "KILL", "TYPE", "normal")
		l, err := locks.TryLock(t.Context(), a.Name)
		require.NoError(t, err, a.Name)
		require.NoError(t, l.Unlock(), a.Name)
	}
}
