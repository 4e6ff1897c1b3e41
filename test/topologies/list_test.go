package topologies

import (
	"errors"
	"iter"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/redistest"
)

// listKeys returns the keys that List yields, and its error.
func listKeys(t *testing.T, locks *locker.Client) (keys []string, err error) {
	t.Helper()
	for info, err := range locks.List(t.Context(), "") {
		if err != nil {
			return keys, err
		}
		keys = append(keys, info.Key)
	}
	return keys, nil
}

// requireListed waits for a listing without an error, which must have all the keys.
// An error is allowed while the nodes and the client catch up with a moved slot.
func requireListed(t *testing.T, locks *locker.Client, want []string) {
	t.Helper()
	var got []string
	eventually(t, "a listing", func(c *assert.CollectT) {
		var err error
		got, err = listKeys(t, locks)
		require.NoError(c, err)
	})
	require.ElementsMatch(t, want, got)
}

func holdKeys(t *testing.T, locks *locker.Client, keys []string) []string {
	t.Helper()
	all, err := locks.LockAll(t.Context(), keys)
	require.NoError(t, err)
	t.Cleanup(func() { _ = all.Unlock() })
	return keys
}

func keyInSlot(slot int) string {
	for i := 0; ; i++ {
		if key := "slot" + strconv.Itoa(i); tagRule(clusterTag).slot(key) == slot {
			return key
		}
	}
}

func TestListIsWholeOrFailsWhileSlotsMigrate(t *testing.T) {
	slow(t)
	cluster := redistest.StartCluster(t, noFailover...)
	// The last master's slots migrate to the first, which is listed before it.
	early, late := keyInSlot(16000), keyInSlot(16001)
	keys := holdKeys(t, openPatient(t, adapters.GoRedis, atCluster(cluster)), append(numbered("key", 90), early, late))
	clients := make(map[string]*locker.Client)
	for _, a := range adapters.All {
		clients[a.Name] = openPatient(t, a, atCluster(cluster))
		requireListed(t, clients[a.Name], keys)
	}

	// duringListing runs change once every client has listed the first master, and
	// returns the errors with which they end.
	duringListing := func(t *testing.T, change func()) (errs []error) {
		var rests []func() error
		for _, locks := range clients {
			next, stop := iter.Pull2(locks.List(t.Context(), ""))
			defer stop()
			_, err, _ := next()
			require.NoError(t, err)
			rests = append(rests, func() error {
				for {
					if _, err, more := next(); err != nil || !more {
						return err
					}
				}
			})
		}
		change()
		for _, rest := range rests {
			errs = append(errs, rest())
		}
		return errs
	}

	t.Run("a key moves to a master that has been listed", func(t *testing.T) {
		var m *redistest.Migration
		for _, err := range duringListing(t, func() { m = cluster.BeginMigration(early); m.MoveAll() }) {
			require.ErrorIs(t, err, locker.ErrUnavailable)
			require.ErrorContains(t, err, "slot 16000 migrates")
		}
		m.Finish()
	})
	t.Run("its whole slot does", func(t *testing.T) {
		for _, locks := range clients {
			requireListed(t, locks, keys)
		}
		for _, err := range duringListing(t, func() { cluster.BeginMigration(late).Finish() }) {
			require.ErrorIs(t, err, locker.ErrUnavailable)
			require.ErrorContains(t, err, "list again")
		}
	})
	t.Run("a master's lowest slot migrates", func(t *testing.T) {
		m := cluster.BeginMigration(keyInSlot(0))
		for name, locks := range clients {
			_, err := listKeys(t, locks)
			require.ErrorIs(t, err, locker.ErrUnavailable, name)
		}
		m.Finish()
		for _, locks := range clients {
			requireListed(t, locks, keys)
		}
	})
}

func TestListBehindOneAddressIsWholeOrFails(t *testing.T) {
	slow(t)
	keys := numbered("key", 90)
	enforcing := func(servers ...*redistest.Server) adapters.Config {
		return behind(t, bySlot(clusterTag, len(servers), crossSlot), servers...)
	}
	plain, tagged := threeServers(t), redisstore.WithPrefix("{app}:")
	for name, tt := range map[string]struct {
		cfg  adapters.Config
		opts []redisstore.Option
		want error
	}{
		"one server":              {at(redistest.Start(t)), []redisstore.Option{sharding}, nil},
		"a Cluster":               {enforcing(redistest.StartCluster(t, noFailover...).Nodes...), []redisstore.Option{sharding}, nil},
		"a prefix with a tag":     {enforcing(plain...), []redisstore.Option{sharding, tagged}, nil},
		"twemproxy":               {behind(t, byOwnHash(wholeKey, len(plain)), plain...), []redisstore.Option{redisstore.WithPrefix("own:")}, nil},
		"servers of no Cluster":   {enforcing(plain...), []redisstore.Option{sharding, redisstore.WithPrefix("none:")}, errors.ErrUnsupported},
		"servers of two Clusters": {enforcing(redistest.StartClusterNode(t), redistest.StartClusterNode(t)), []redisstore.Option{sharding}, locker.ErrUnavailable},
	} {
		t.Run(name, func(t *testing.T) {
			holdKeys(t, openPatient(t, adapters.GoRedis, tt.cfg, tt.opts...), keys)
			eachAdapter(t, func(t *testing.T, a adapters.Adapter) {
				got, err := listKeys(t, openPatient(t, a, tt.cfg, tt.opts...))
				require.ErrorIs(t, err, tt.want)
				if tt.want == nil {
					assert.ElementsMatch(t, keys, got)
				} else {
					assert.ErrorContains(t, err, "cannot find the servers behind this address")
				}
			})
		})
	}
}
