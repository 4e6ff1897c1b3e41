// Package servers runs the conformance suite for each Redis adapter.
package servers

import (
	"flag"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/conformance"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/adaptertest"
	"github.com/locker/locker/internal/testkit/redistest"
)

func TestMain(m *testing.M) {
	// The cases mostly wait for leases. The command line can still override this.
	_ = flag.Set("test.parallel", "4")
	goleak.VerifyTestMain(m)
}

func server(t *testing.T) string { return redistest.Start(t).Addr }

// evicting has the store keep the ends of leases.
func evicting(t *testing.T) string {
	return redistest.Start(t, "--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru").Addr
}

// slotted refuses a script with keys of several slots.
func slotted(t *testing.T) string { return redistest.StartClusterNode(t).Addr }

// onTime is for real servers, whose keys expire to the millisecond.
var onTime = conformance.WithLapseBound(50 * time.Millisecond)

type setup struct {
	name    string
	adapter adapters.Adapter
	start   func(*testing.T) (addr string)
	store   []redisstore.Option
	suite   []conformance.Option
}

// setups has a plain server for each adapter. The rest vary only the script and
// the store, so one adapter serves for each.
func setups() (all []setup) {
	for _, adapter := range adapters.All {
		all = append(all, setup{"server", adapter, server, nil, []conformance.Option{onTime}})
	}
	return append(all,
		setup{"evicting", adapters.ValkeyGo, evicting, nil, []conformance.Option{onTime}},
		setup{"prefix", adapters.Rueidis, server, []redisstore.Option{redisstore.WithPrefix("app:")}, nil},
		setup{"sharding", adapters.Redigo, slotted, []redisstore.Option{redisstore.WithSharding()}, nil},
		setup{"polling", adapters.GoRedis, server, []redisstore.Option{redisstore.WithPolling()}, []conformance.Option{conformance.WithoutWakeUps()}},
	)
}

func TestConformance(t *testing.T) {
	for i, s := range setups() {
		t.Run(s.name+"/"+s.adapter.Name, func(t *testing.T) {
			if testing.Short() && i > 0 {
				t.Skip("a short run has one set-up")
			}
			t.Parallel()
			cfg := adapters.Config{Addr: s.start(t)}
			first, second := s.adapter.Open(t, cfg, s.store...), s.adapter.Open(t, cfg, s.store...)
			conformance.Run(t, adaptertest.TwoStores(first, second), append(s.suite, conformance.WithSharedStore())...)
		})
	}
	// Each of its commands goes through all its keys, so cases that shared one would stall each other.
	t.Run("miniredis", func(t *testing.T) {
		if testing.Short() {
			t.Skip("a short run has one set-up")
		}
		t.Parallel()
		conformance.Run(t, func(t *testing.T) backend.Backend {
			return adapters.GoRedis.Open(t, adapters.Config{Addr: redistest.Mini(t).Addr()})
		})
	})
}
