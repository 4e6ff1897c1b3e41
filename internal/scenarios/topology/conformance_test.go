package topology

import (
	"testing"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/conformance"
	"github.com/locker/locker/internal/adapters"
	"github.com/locker/locker/internal/redistest"
)

func conform(t *testing.T, cfg adapters.Config, opts ...redisstore.Option) {
	eachAdapter(t, func(t *testing.T, a adapters.Adapter) {
		store := a.Open(t, cfg, opts...)
		conformance.Run(t, func(*testing.T) backend.Backend { return store })
	})
}

func TestConformanceOnCluster(t *testing.T) {
	t.Parallel()
	conform(t, atCluster(redistest.StartCluster(t)))
}

func TestConformanceOnClusterWithReplicas(t *testing.T) {
	t.Parallel()
	conform(t, atCluster(redistest.StartClusterWithReplicas(t)), oneReplica)
}

func TestConformanceOnServerThatEnforcesSlots(t *testing.T) {
	t.Parallel()
	conform(t, at(redistest.StartClusterNode(t)), redisstore.WithSharding())
}
