package redisstore_test

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/redistest"
)

// These tests run the script on servers that are unwell, restricted or shared.

func TestAReplicaNeverSaysThatALeaseIsLost(t *testing.T) {
	g := startGolden(t)
	g.server.Do("SET", "app:taken", "locker1:h:OTHER:7:", "PX", 60000)
	master := redistest.Start(t)
	master.Freeze() // so that the replica keeps its stale data
	defer master.Thaw()
	g.server.ReplicaOf(master.Addr)

	ctx, f := t.Context(), g.Features()
	for _, key := range []string{"absent", "taken"} {
		_, transferErr := f.Transfer(ctx, backend.TransferRequest{Key: key, From: "A", To: "B", TTL: ttl})
		_, reserveErr := f.Reserve(ctx, backend.ReserveRequest{Key: key, Token: "A"})
		_, resultErr := f.Result(ctx, backend.ResultRequest{Key: key})
		for _, err := range []error{
			g.Extend(ctx, backend.ExtendRequest{Key: key, Token: "A", TTL: ttl}),
			g.Release(ctx, backend.ReleaseRequest{Key: key, Token: "A"}),
			f.Downgrade(ctx, backend.DowngradeRequest{Key: key, Token: "A"}),
			f.BreakFence(ctx, backend.BreakFenceRequest{Key: key, Fence: 1}),
			transferErr, reserveErr, resultErr,
		} {
			require.ErrorIs(t, err, backend.ErrNotApplied)
			require.ErrorContains(t, err, "READONLY")
		}
	}
}

func TestAFullServerRefusesNewLocksThatShareAScriptWithReleases(t *testing.T) {
	const n = 100
	t.Parallel()
	server := redistest.Start(t)
	// A slow server makes operations gather.
	conn := &spy{rdb: dial(t, server.Addr), intercept: func(context.Context, *redisstore.Command) bool {
		time.Sleep(5 * time.Millisecond)
		return false
	}}
	store := redisstore.New(conn)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() {
			_, err := store.Acquire(t.Context(), request("job"+strconv.Itoa(i), "T"))
			assert.NoError(t, err)
		})
	}
	wg.Wait()
	server.Do("CONFIG", "SET", "maxmemory", 1)

	for i := range n {
		wg.Go(func() {
			req := request("new"+strconv.Itoa(i), "T")
			req.Mode.Shared = i%2 == 0
			_, err := store.Acquire(t.Context(), req)
			if assert.ErrorIs(t, err, backend.ErrNotApplied) {
				assert.ErrorContains(t, err, "OOM")
			}
		})
		wg.Go(func() {
			assert.NoError(t, store.Release(t.Context(), backend.ReleaseRequest{Key: "job" + strconv.Itoa(i), Token: "T"}))
		})
	}
	wg.Wait()
	assert.True(t, slices.ContainsFunc(conn.commands(), func(args []string) bool {
		return len(lockKeys(args)) > 0 && slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "new") })
	}), "they shared a script")
	assert.ElementsMatch(t, []string{"__locker:fence", "__locker:servers"}, server.Admin.Keys(t.Context(), "*").Val())
}

func TestBreakDeletesOnlyWhatLooksLikeALock(t *testing.T) {
	g := startGolden(t)
	for _, write := range [][]any{
		{"HSET", v1Lock, "a", 1}, {"ZADD", v1Lock, 1, "a"}, {"SET", v1Lock, strings.Repeat("x", 1025)},
	} {
		g.server.Do("DEL", v1Lock)
		g.server.Do(write...)
		g.server.Do("PEXPIRE", v1Lock, 60000)
		require.ErrorIs(t, g.breaks(), backend.ErrInvalid, write[0])
		assert.Contains(t, g.keys(), v1Lock)
	}
	g.server.Do("SET", v1Lock, "no expiry")
	require.ErrorIs(t, g.breaks(), backend.ErrInvalid)

	g.server.Do("SET", v1Lock, strings.Repeat("x", 1024), "PX", 60000)
	require.NoError(t, g.breaks())
	assert.NotContains(t, g.keys(), v1Lock)
}

// listed returns the keys that List finds, in order.
func listed(t *testing.T, store backend.Backend, prefix string) []string {
	t.Helper()
	keys := map[string]bool{}
	for req := (backend.ListRequest{Prefix: prefix}); ; {
		page, err := store.Features().List(t.Context(), req)
		require.NoError(t, err)
		for _, state := range page.States {
			keys[state.Key] = true
		}
		if req.Cursor = page.Cursor; req.Cursor == "" {
			return slices.Sorted(maps.Keys(keys))
		}
	}
}

func TestOnlookersReadNoForeignValueWhole(t *testing.T) {
	g := startGolden(t)
	g.server.Do("SET", v1Lock, strings.Repeat("x", 1<<20), "PX", 60000)
	acquire(t, g, request("held", "ALICE"), backend.Granted)
	// From here on, a script that reads a lock's key with GET fails.
	if g.server.Admin.Do(t.Context(), "ACL", "SETUSER", "default", "-get", "(+get ~app:__locker:*)").Err() != nil {
		t.Skip("the server has no ACL selectors")
	}
	assert.Equal(t, backend.KindForeign, inspect(t, g).Kind)
	assert.Equal(t, []string{"held"}, listed(t, g, ""))
}

func TestEveryFeatureButListWorksUnderTheFirstReleasesACL(t *testing.T) {
	g := startGolden(t)
	rules := []any{"ACL", "SETUSER", "app"}
	for rule := range strings.FieldsSeq(`on >secret resetchannels ~app:* &app:* +eval +evalsha +subscribe +publish +ping +time
		+get +mget +set +del +exists +type +pttl +pexpire
		+zadd +zcard +zcount +zrange +zrangebyscore +zrank +zrem +zremrangebyscore +zscore`) {
		rules = append(rules, rule)
	}
	g.server.Do(rules...)
	g.Store = adapters.GoRedis.Open(t, adapters.Config{Addr: g.server.Addr, Username: "app", Password: "secret"}, redisstore.WithPrefix("app:"))
	ctx, f := t.Context(), g.Features()

	g.watch()
	g.takes(onceValue("ALICE"))
	g.isRefused(waitingAt("HOME", onceValue("BOB")))
	_, err := f.Waiters(ctx, backend.WaitersRequest{Key: "job", Limit: 1})
	require.NoError(t, err)
	_, err = f.Reserve(ctx, backend.ReserveRequest{Key: "job", Token: "ALICE"})
	require.NoError(t, err)
	assert.Equal(t, backend.KindExclusive, inspect(t, g).Kind)
	g.release(backend.ReleaseRequest{Token: "ALICE", Remember: ttl, Value: "v"})
	assert.Equal(t, "v", acquire(t, g, onceValue("BOB"), backend.Done).Value)
	require.NoError(t, f.Forget(ctx, backend.ForgetRequest{Key: "job", Record: inspect(t, g).Record}))

	fence := g.takes(onceValue("CAROL"))
	require.NoError(t, f.Downgrade(ctx, backend.DowngradeRequest{Key: "job", Token: "CAROL"}))
	require.NoError(t, f.BreakFence(ctx, backend.BreakFenceRequest{Key: "job", Fence: fence}))
	g.takes(permits("DAVE", 5, 2))
	g.takes(resizable("ERIN", 3))
	require.NoError(t, g.breaks())
	assert.Equal(t, backend.KindFree, inspect(t, g).Kind)

	_, err = f.List(ctx, backend.ListRequest{})
	require.ErrorIs(t, err, backend.ErrRefused)
}

func TestAServerThatDoesNotKnowAUTHPutsNoPasswordInAnError(t *testing.T) {
	const password = "hunter2"
	server := redistest.Start(t, "--rename-command", "AUTH", "", "--rename-command", "HELLO", "")
	// The other clients log in before there is a store.
	for _, adapter := range []adapters.Adapter{adapters.GoRedis, adapters.Redigo} {
		store := adapter.Open(t, adapters.Config{Addr: server.Addr, Password: password})
		for operation, err := range tryEverything(t.Context(), store) {
			require.ErrorIs(t, err, backend.ErrRefused, "%s: %s", adapter.Name, operation)
			require.ErrorContains(t, err, "unknown command")
			require.NotContains(t, err.Error(), password)
		}
	}
}

func TestListPassesOverKeysThatTheUserMayNotTouch(t *testing.T) {
	g := startGolden(t)
	for _, key := range []string{"job", "secret"} {
		acquire(t, g, request(key, "ALICE"), backend.Granted)
	}
	g.server.Do("ACL", "SETUSER", "default", "resetkeys", "~app:job*", "~app:__locker:*")
	assert.Equal(t, []string{"job"}, listed(t, g, ""))
}

func TestListAllowsForAHookThatPrefixesKeys(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	hooked := func(prefix, suffix string) backend.Backend {
		return redisstore.New(&spy{rdb: dial(t, server.Addr), intercept: func(_ context.Context, cmd *redisstore.Command) bool {
			n, _ := strconv.Atoi(cmd.Args[2])
			for i := 3; i < 3+n; i++ {
				cmd.Args[i] = prefix + cmd.Args[i] + suffix
			}
			return false
		}})
	}
	ours, theirs := hooked("t[1]*:", ""), hooked("t1:", "")
	acquire(t, ours, request("job1", "ALICE"), backend.Granted)
	acquire(t, theirs, request("job2", "ALICE"), backend.Granted)
	assert.Equal(t, []string{"job1"}, listed(t, ours, "job"))

	_, err := hooked("", ":tail").Features().List(t.Context(), backend.ListRequest{})
	require.ErrorContains(t, err, "hooks")
}

func TestListFindsTheKeysOfEveryMaster(t *testing.T) {
	if testing.Short() {
		t.Skip("starts a Cluster")
	}
	t.Parallel()
	cluster := redistest.StartCluster(t)
	for _, prefix := range []string{"app:", "{app}:"} {
		store := adapters.GoRedis.Open(t, adapters.Config{Cluster: cluster.Addrs()}, redisstore.WithPrefix(prefix))
		var want []string
		for i := 10; i < 40; i++ {
			want = append(want, "job"+strconv.Itoa(i))
			acquire(t, store, request(want[len(want)-1], "ALICE"), backend.Granted)
		}
		assert.Equal(t, want, listed(t, store, "job"))
	}
}
