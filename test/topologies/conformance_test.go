package topologies

import (
	"testing"

	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/conformance"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/adaptertest"
	"github.com/locker/locker/internal/testkit/redistest"
)

// conform runs the suite on each adapter. test/servers does the same for the topologies of
// one server.
func conform(t *testing.T, cfg adapters.Config, opts ...redisstore.Option) {
	eachAdapter(t, func(t *testing.T, a adapters.Adapter) {
		// The cases share two clients, since each has a connection to every node.
		conformance.Run(t, adaptertest.TwoStores(a.Open(t, cfg, opts...), a.Open(t, cfg, opts...)), conformance.WithSharedStore())
	})
}

func TestConformanceOnCluster(t *testing.T) {
	slow(t)
	cfg := atCluster(redistest.StartClusterWithReplicas(t, noFailover...))
	t.Run("alone", func(t *testing.T) { conform(t, cfg) })
	t.Run("with replicas", func(t *testing.T) { conform(t, cfg, oneReplica) })
}

func TestConformanceOnSentinel(t *testing.T) {
	slow(t)
	conform(t, atSentinel(calm(redistest.StartSentinel(t, 1))))
}
