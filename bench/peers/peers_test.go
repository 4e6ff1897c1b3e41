package peers

import (
	"flag"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/locker/locker/bench/internal/workload"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/faultproxy"
	"github.com/locker/locker/internal/testkit/redistest"
	"github.com/locker/locker/internal/testkit/testproc"
)

var rounds = flag.Int("rounds", 7, "how many turns each library gets at each benchmark, unless -short")

var (
	peers      = slices.Concat(redsyncs, []workload.Subject{redislockSubject, rueidislockSubject})
	libraries  = slices.Concat(workload.Ours(), peers)
	withFloors = slices.Concat(libraries, floors)
	withLocal  = slices.Concat(workload.Ours(), workload.OursWithLocalHandOff(), peers)
)

func TestMain(m *testing.M) {
	testproc.Main(testproc.Roles{"busy": busy})
	m.Run()
}

// busy uses up a core until its parent is gone.
func busy([]string) error {
	go func() {
		var turns atomic.Int64
		for {
			turns.Add(1)
		}
	}()
	fmt.Println("busy")
	_, err := testproc.ReadLine()
	return err
}

func BenchmarkManyKeys(b *testing.B)  { nearAndFar(b, workload.ManyKeys, withFloors) }
func BenchmarkOneCaller(b *testing.B) { nearAndFar(b, workload.OneCaller, withFloors) }
func BenchmarkHotKey(b *testing.B)    { nearAndFar(b, workload.HotKey, libraries) }
func BenchmarkHandOff(b *testing.B)   { nearAndFar(b, workload.HandOff, libraries) }

// BenchmarkFlashSale holds the key for as long as it adds to a round trip.
func BenchmarkFlashSale(b *testing.B) {
	compare(b, 0, workload.FlashSale(0), withLocal)
	compare(b, time.Millisecond, workload.FlashSale(time.Millisecond), withLocal)
}

// BenchmarkShortOfCPU is BenchmarkManyKeys beside a process that never rests.
func BenchmarkShortOfCPU(b *testing.B) {
	testproc.Start(b, "busy").Expect("busy")
	compare(b, 0, workload.ManyKeys, libraries)
}

func BenchmarkLockAll(b *testing.B) {
	work := func(b *testing.B, s workload.Subject, server adapters.Config) {
		i := slices.IndexFunc(adapters.All, func(a adapters.Adapter) bool { return a.Name == s.Client })
		workload.LockAll(b, workload.Client(b, adapters.All[i], server))
	}
	compare(b, time.Millisecond, work, workload.Ours())
	compare(b, 10*time.Millisecond, work, workload.Ours())
}

func nearAndFar(b *testing.B, work workload.Work, subjects []workload.Subject) {
	compare(b, 0, work, subjects)
	compare(b, time.Millisecond, work, subjects)
}

// compare gives the subjects turns, round after round, so that a slow spell of
// the machine falls on all of them.
func compare(b *testing.B, added time.Duration, work workload.Work, subjects []workload.Subject) {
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
			if testing.Short() {
				break
			}
		}
	})
}
