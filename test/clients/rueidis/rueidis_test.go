package rueidis_test

import (
	"runtime/pprof"
	"strings"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/testkit/adaptertest"
	"github.com/locker/locker/internal/testkit/redistest"
	lockrueidis "github.com/locker/locker/rueidis"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func dial(t *testing.T, addr string, opt rueidis.ClientOption) rueidis.Client {
	t.Helper()
	opt.InitAddress = []string{addr}
	client, err := rueidis.NewClient(opt)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

func TestNilClientIsInvalid(t *testing.T) {
	failed, err := rueidis.NewClient(rueidis.ClientOption{ForceSingleClient: true})
	require.ErrorIs(t, err, rueidis.ErrNoAddr)
	for _, client := range []rueidis.Client{nil, failed} {
		adaptertest.Fails(t, lockrueidis.New(client), locker.ErrInvalid, "client is nil")
	}
}

// awaitRefresh waits for a Cluster client that has met an error. It sleeps for up to
// a second and then reads the slots again, even if it is closed.
func awaitRefresh(t *testing.T) {
	require.Eventually(t, func() bool {
		var stacks strings.Builder
		err := pprof.Lookup("goroutine").WriteTo(&stacks, 1)
		return err == nil && !strings.Contains(stacks.String(), "rueidis.(*call).DelayDo")
	}, adaptertest.Patience, 10*time.Millisecond)
}

func TestClientStaysOpenUntilItsOwnerClosesIt(t *testing.T) {
	t.Parallel()
	defer awaitRefresh(t)
	for name, tt := range map[string]struct {
		start  func(testing.TB, ...string) *redistest.Server
		opt    rueidis.ClientOption
		closed error
	}{
		"defaults":          {redistest.Start, rueidis.ClientOption{}, backend.ErrRefused},
		"RESP2":             {redistest.Start, rueidis.ClientOption{AlwaysRESP2: true, DisableCache: true}, backend.ErrRefused},
		"always pipelining": {redistest.Start, rueidis.ClientOption{AlwaysPipelining: true}, backend.ErrRefused},
		"never pipelining":  {redistest.Start, rueidis.ClientOption{DisableAutoPipelining: true}, backend.ErrRefused},
		"Cluster":           {redistest.StartClusterNode, rueidis.ClientOption{}, locker.ErrUnavailable},
	} {
		t.Run(name, func(t *testing.T) {
			addr := tt.start(t).Addr
			ping := func(client rueidis.Client) error { return client.Do(t.Context(), client.B().Ping().Build()).Error() }
			used := dial(t, addr, tt.opt)
			adaptertest.Use(t, lockrueidis.New(used))
			require.NoError(t, ping(used))

			// Close a new client and not the one above. Use may have cancelled the dial of
			// its subscription, and a closed client reconnects if any of its dials has ever
			// failed.
			client := dial(t, addr, tt.opt)
			store := lockrueidis.New(client)
			_, err := store.Features().Inspect(t.Context(), backend.InspectRequest{Key: "key"})
			require.NoError(t, err)
			client.Close() // that of a Cluster client finishes in the background
			require.Eventually(t, func() bool { return ping(client) != nil }, adaptertest.Patience, 10*time.Millisecond)
			adaptertest.Fails(t, store, tt.closed, "client is closing")
		})
	}
}

func TestClientThatReadsFromReplicasLocksOnTheMaster(t *testing.T) {
	t.Parallel()
	master := redistest.Start(t)
	client := dial(t, master.Addr, rueidis.ClientOption{
		Standalone:     rueidis.StandaloneOption{ReplicaAddress: []string{master.StartReplica().Addr}},
		SendToReplicas: func(cmd rueidis.Completed) bool { return cmd.IsReadOnly() },
	})
	adaptertest.Use(t, lockrueidis.New(client))
	adaptertest.Use(t, lockrueidis.New(client, redisstore.WithReplicas(1)))
}
