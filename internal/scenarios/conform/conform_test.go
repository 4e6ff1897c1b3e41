// Package conform runs the conformance suite for each Redis adapter.
package conform

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/conformance"
	"github.com/locker/locker/internal/adapters"
	"github.com/locker/locker/internal/redistest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func mini(t *testing.T) string   { return redistest.Mini(t).Addr() }
func server(t *testing.T) string { return redistest.Start(t).Addr }

// slotted refuses a script with keys of several slots.
func slotted(t *testing.T) string { return redistest.StartClusterNode(t).Addr }

func TestConformance(t *testing.T) {
	setups := []struct {
		name  string
		start func(*testing.T) (addr string)
		store []redisstore.Option
		suite []conformance.Option
	}{
		{name: "miniredis", start: mini},
		{name: "server", start: server},
		{name: "prefix", start: server, store: []redisstore.Option{redisstore.WithPrefix("app:")}},
		{name: "sharding", start: slotted, store: []redisstore.Option{redisstore.WithSharding()}},
		{
			name: "polling", start: server,
			store: []redisstore.Option{redisstore.WithPolling()},
			suite: []conformance.Option{conformance.WithoutWakeUps()},
		},
	}
	for _, setup := range setups {
		for _, adapter := range adapters.All {
			t.Run(setup.name+"/"+adapter.Name, func(t *testing.T) {
				t.Parallel()
				store := adapter.Open(t, adapters.Config{Addr: setup.start(t)}, setup.store...)
				conformance.Run(t, func(*testing.T) backend.Backend { return store }, setup.suite...)
			})
		}
	}
}
