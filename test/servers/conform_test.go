// Package servers runs the conformance suite for each Redis adapter.
package servers

import (
	"flag"
	"sync"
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

func mini(t *testing.T) string   { return redistest.Mini(t).Addr() }
func server(t *testing.T) string { return redistest.Start(t).Addr }

// evicting starts a server that may evict keys, on which the store also records the ends of
// leases.
func evicting(t *testing.T) string {
	return redistest.Start(t, "--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru").Addr
}

// slotted starts a server that refuses a script with keys of several slots.
func slotted(t *testing.T) string { return redistest.StartClusterNode(t).Addr }

// onTime is for real servers, whose keys expire to the millisecond.
var onTime = conformance.WithLapseBound(50 * time.Millisecond)

type setup struct {
	name    string
	adapter adapters.Adapter
	start   func(*testing.T) (addr string)
	store   []redisstore.Option
	suite   []conformance.Option
	perCase bool // each case has a server of its own
}

type opener = func(*testing.T) backend.Backend

// open starts a server, and gives each case the same two stores on it.
func (s setup) open(t *testing.T) opener {
	cfg := adapters.Config{Addr: s.start(t)}
	return adaptertest.TwoStores(s.adapter.Open(t, cfg, s.store...), s.adapter.Open(t, cfg, s.store...))
}

// opener calls open once for the whole suite, or with perCase once for each case.
func (s setup) opener(t *testing.T) opener {
	if !s.perCase {
		return s.open(t)
	}
	var mu sync.Mutex
	byCase := make(map[*testing.T]opener)
	return func(t *testing.T) backend.Backend {
		mu.Lock()
		defer mu.Unlock()
		if byCase[t] == nil {
			byCase[t] = s.open(t)
		}
		return byCase[t](t)
	}
}

// setups has a plain server for each adapter. The rest vary only the script and
// the store, so one adapter serves for each.
func setups() (all []setup) {
	for _, adapter := range adapters.All {
		all = append(all, setup{"server", adapter, server, nil, []conformance.Option{onTime}, false})
	}
	return append(all,
		// Each command of miniredis goes through all its keys, so cases that shared one would stall each other.
		setup{"miniredis", adapters.GoRedis, mini, nil, nil, true},
		setup{"evicting", adapters.ValkeyGo, evicting, nil, []conformance.Option{onTime}, false},
		setup{"prefix", adapters.Rueidis, server, []redisstore.Option{redisstore.WithPrefix("app:")}, nil, false},
		setup{"sharding", adapters.Redigo, slotted, []redisstore.Option{redisstore.WithSharding()}, nil, false},
		setup{"polling", adapters.GoRedis, server, []redisstore.Option{redisstore.WithPolling()}, []conformance.Option{conformance.WithoutWakeUps()}, false},
	)
}

func TestConformance(t *testing.T) {
	for i, s := range setups() {
		t.Run(s.name+"/"+s.adapter.Name, func(t *testing.T) {
			if testing.Short() && i > 0 {
				t.Skip("a short run has one set-up")
			}
			t.Parallel()
			conformance.Run(t, s.opener(t), append(s.suite, conformance.WithSharedStore())...)
		})
	}
}
