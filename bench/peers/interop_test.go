package peers

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/bench/internal/workload"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/redistest"
)

// withEachPeer runs test for each of our adapters beside each peer that locks
// the user's own key. rueidislock does not: it adds a prefix.
func withEachPeer(t *testing.T, test func(t *testing.T, locks *locker.Client, peer workload.Lock, key string)) {
	server := adapters.Config{Addr: redistest.Start(t).Addr}
	for _, a := range adapters.All {
		for _, peer := range append(slices.Clone(redsyncs), redislockSubject) {
			t.Run(a.Name+"/"+peer.Library+"_on_"+peer.Client, func(t *testing.T) {
				t.Parallel()
				test(t, workload.Client(t, a, server), peer.Open(t, server), workload.Key())
			})
		}
	}
}

func TestGoodNeighbourIsExcludedByPeers(t *testing.T) {
	withEachPeer(t, func(t *testing.T, locks *locker.Client, peer workload.Lock, key string) {
		unlock, err := peer(t.Context(), key)
		require.NoError(t, err)
		for _, mode := range []locker.LockOption{locker.Exclusive(), locker.Shared(), locker.WithPermits(2)} {
			_, err = locks.TryLock(t.Context(), key, mode)
			require.ErrorIs(t, err, locker.ErrBusy)
		}

		waited := make(chan error, 1)
		go func() { waited <- locks.Do(t.Context(), key, func(context.Context) error { return nil }) }()
		require.Eventually(t, func() bool {
			info, err := locks.Inspect(t.Context(), key)
			return err == nil && info.Kind == locker.KindForeign && info.Waiters == 1
		}, 5*time.Second, time.Millisecond)
		require.NoError(t, unlock(), "the peer's lock is as it left it")
		assert.NoError(t, <-waited)
	})
}

func TestGoodNeighbourExcludesPeers(t *testing.T) {
	withEachPeer(t, func(t *testing.T, locks *locker.Client, peer workload.Lock, key string) {
		for _, mode := range []locker.LockOption{locker.Exclusive(), locker.Shared(), locker.WithPermits(2)} {
			lock, err := locks.TryLock(t.Context(), key, mode)
			require.NoError(t, err)
			ctx, cancel := context.WithTimeout(t.Context(), 150*time.Millisecond)
			_, err = peer(ctx, key)
			cancel()
			require.Error(t, err)
			require.NoError(t, lock.Unlock(), "our lock is as we left it")
		}

		unlock, err := peer(t.Context(), key)
		require.NoError(t, err)
		assert.NoError(t, unlock())
	})
}
