package promises

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/testkit/adaptertest"
	"github.com/locker/locker/internal/testkit/redistest"
	lockrueidis "github.com/locker/locker/rueidis"
)

func TestClientWithEnableRedirectFollowsValkeysFailover(t *testing.T) {
	t.Parallel()
	old := redistest.Start(t)
	if !strings.Contains(old.Admin.Info(t.Context(), "server").Val(), "valkey_version:") {
		t.Skip("only Valkey redirects a client outside a Cluster")
	}
	next := old.StartReplica()
	client, err := rueidis.NewClient(rueidis.ClientOption{
		InitAddress: []string{old.Addr}, ClientName: "redirected", Standalone: rueidis.StandaloneOption{EnableRedirect: true},
	})
	require.NoError(t, err)
	defer client.Close()
	locks := locker.New(lockrueidis.New(client, redisstore.WithLockDelay(time.Second)), locker.WithOperationTimeout(adaptertest.Patience))
	defer locks.Close()
	held, err := locks.Lock(t.Context(), "key", locker.WithTTL(time.Hour))
	require.NoError(t, err)

	old.Do("FAILOVER")
	require.Eventually(t, func() bool {
		info := old.Admin.Info(t.Context(), "replication").Val()
		return strings.Contains(info, "role:slave") && strings.Contains(info, "no-failover")
	}, adaptertest.Patience, 20*time.Millisecond)

	require.NoError(t, held.Extend(t.Context(), time.Hour))
	require.NoError(t, held.Unlock())
	require.Zero(t, next.Admin.Exists(t.Context(), "key").Val())
	require.NoError(t, locks.Do(t.Context(), "key", func(context.Context) error { return nil }, locker.WithWait(adaptertest.Patience)))
	require.NoError(t, locks.Close()) // its subscription may stay with the replica

	// rueidis has a goroutine that closes its old connections some seconds later.
	require.Eventually(t, func() bool {
		return !strings.Contains(old.Admin.ClientList(t.Context()).Val(), "name=redirected")
	}, adaptertest.Patience, 20*time.Millisecond)
}
