package bench

import (
	"testing"

	"github.com/locker/locker/bench/internal/workload"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/redistest"
)

func BenchmarkOneCaller(b *testing.B) { compare(b, server(b), workload.OneCaller) }
func BenchmarkManyKeys(b *testing.B)  { compare(b, server(b), workload.ManyKeys) }
func BenchmarkHotKey(b *testing.B)    { compare(b, server(b), workload.HotKey) }

// BenchmarkCluster is BenchmarkManyKeys on three masters that it starts itself.
func BenchmarkCluster(b *testing.B) {
	compare(b, adapters.Config{Cluster: redistest.StartCluster(b).Addrs()}, workload.ManyKeys)
}

func compare(b *testing.B, cfg adapters.Config, work workload.Work) {
	for _, s := range workload.Ours() {
		b.Run("client="+s.Client, func(b *testing.B) { work(b, s, cfg) })
	}
}
