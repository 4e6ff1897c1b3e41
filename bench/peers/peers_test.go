package peers

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/locker/locker/bench/internal/workload"
	"github.com/locker/locker/internal/adapters"
	"github.com/locker/locker/internal/faultproxy"
	"github.com/locker/locker/internal/redistest"
)

var rounds = flag.Int("rounds", 1, "how many turns each library gets at each benchmark")

var (
	libraries  = slices.Concat(workload.Ours(), redsyncs, []workload.Subject{redislockSubject, rueidislockSubject})
	withFloors = slices.Concat(libraries, floors)
)

func BenchmarkManyKeys(b *testing.B)  { compare(b, workload.ManyKeys, withFloors) }
func BenchmarkOneCaller(b *testing.B) { compare(b, workload.OneCaller, withFloors) }
func BenchmarkHotKey(b *testing.B)    { compare(b, workload.HotKey, libraries) }
func BenchmarkHandOff(b *testing.B)   { compare(b, workload.HandOff, libraries) }

// compare gives the subjects turns, round after round, so that a slow spell of
// the machine falls on all of them.
func compare(b *testing.B, work func(*testing.B, workload.Subject, adapters.Config), subjects []workload.Subject) {
	for _, added := range []time.Duration{0, time.Millisecond} {
		b.Run(fmt.Sprintf("added=%dms", added.Milliseconds()), func(b *testing.B) {
			server := adapters.Config{Addr: redistest.Start(b).Addr}
			if added > 0 {
				proxy := faultproxy.Start(b, server.Addr)
				proxy.SetLatency(added)
				server.Addr = proxy.Addr
			}
			for round := range *rounds {
				for _, s := range subjects {
					b.Run(fmt.Sprintf("%s/round=%d", s.Name(), round+1), func(b *testing.B) { work(b, s, server) })
				}
			}
		})
	}
}
