package redisstore_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
)

// pooledWire is a wire with a pool and one replica.
type pooledWire struct {
	wire
	size int
}

func (w *pooledWire) PoolSize() int { return w.size }

func (w *pooledWire) Send(ctx context.Context, cmds []redisstore.Command) {
	if last := &cmds[len(cmds)-1]; last.Args[0] == "WAIT" {
		last.Reply, cmds = "1", cmds[:len(cmds)-1]
	}
	w.wire.Send(ctx, cmds)
}

// Renewals wait for replicas and releases do not, so they go in separate batches.
func TestWithReplicasRenewalsAndReleasesShareThePool(t *testing.T) {
	type request func(context.Context, backend.Backend) error
	var (
		renew request = func(ctx context.Context, b backend.Backend) error {
			return b.Extend(ctx, backend.ExtendRequest{Key: "job", Token: "T", TTL: ttl})
		}
		release request = func(ctx context.Context, b backend.Backend) error {
			return b.Release(ctx, backend.ReleaseRequest{Key: "job", Token: "T"})
		}
	)
	const exchange = 5 * time.Second

	for name, requests := range map[string][]request{"renewals": {renew}, "releases": {release}, "both": {renew, release}} {
		for size := 1; size <= 5; size++ {
			t.Run(fmt.Sprint(name, " on ", size), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					conn := &pooledWire{size: size}
					conn.delay = func([]redisstore.Command) time.Duration { return exchange }
					store := redisstore.New(conn, redisstore.WithReplicas(1))

					var wg sync.WaitGroup
					for range 600 {
						for _, send := range requests {
							wg.Go(func() {
								// It waits for a batch of its own kind and one of the other, at most.
								ctx, cancel := context.WithTimeout(t.Context(), 3*exchange+time.Second)
								defer cancel()
								assert.NoError(t, send(ctx, store))
							})
						}
						time.Sleep(100 * time.Millisecond)
					}
					wg.Wait()
					assert.Equal(t, size, conn.most, "batches in flight")
				})
			})
		}
	}
}
