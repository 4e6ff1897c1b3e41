package topologies

import (
	"context"
	"crypto/tls"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/redistest"
	"github.com/locker/locker/redisv9"
)

const user, password = "app", "secret"

// addUser creates the user on the servers with the given ACL rules.
func addUser(rules string, servers ...*redistest.Server) {
	args := []any{"ACL", "SETUSER", user, "reset", "resetchannels", "on", ">" + password}
	for rule := range strings.FieldsSeq(rules) {
		args = append(args, rule)
	}
	for _, s := range servers {
		s.Do(args...)
	}
}

func asUser(cfg adapters.Config) adapters.Config {
	cfg.Username, cfg.Password = user, password
	return cfg
}

// useEveryFeature takes the script down each of its paths.
func useEveryFeature(t *testing.T, cfg adapters.Config, opts ...redisstore.Option) {
	t.Helper()
	startContests(t, "contest", cfg, opts...).finish(t)
	eachAdapter(t, func(t *testing.T, a adapters.Adapter) { useAlone(t, a, cfg, opts...) })
}

// useAlone is the part of useEveryFeature that needs only one client.
func useAlone(t *testing.T, a adapters.Adapter, cfg adapters.Config, opts ...redisstore.Option) {
	t.Helper()
	ctx, locks := t.Context(), open(t, a, cfg, opts...)
	contend(t, []*locker.Client{locks, locks}, numbered(a.Name, 8))

	for name, mode := range map[string]locker.LockOption{"exclusive": locker.Exclusive(), "shared": locker.Shared(), "permits": locker.WithPermits(2)} {
		key := a.Name + ":" + name
		ticket, err := lock(t, locks, key, mode, locker.WithMetadata("me")).Detach(ctx, longTTL)
		require.NoError(t, err)
		resumed, err := locks.Resume(ctx, ticket)
		require.NoError(t, err)

		require.ErrorIs(t, locks.Do(ctx, key, nothing, locker.WithWait(300*time.Millisecond)), locker.ErrBusy)
		awaitWaiters(t, locks, key, 0)
		info, err := locks.Inspect(ctx, key)
		require.NoError(t, err)
		require.Len(t, info.Holders, 1)
		assert.Equal(t, "me", info.Holders[0].Metadata)

		require.NoError(t, locks.Break(ctx, key))
		require.ErrorIs(t, resumed.Unlock(), locker.ErrLost)
		require.NoError(t, locks.Do(ctx, key, nothing, mode, locker.WithMinHold(longTTL)))
		require.ErrorIs(t, try(t, locks, key), locker.ErrBusy)
	}

	listed := 0
	for _, err := range locks.List(ctx, a.Name+":shared") {
		require.NoError(t, err)
		listed++
	}
	assert.Equal(t, 1, listed)
	for info, err := range locks.Watch(ctx, a.Name+":shared") {
		require.NoError(t, err)
		assert.Len(t, info.Holders, 1)
		break
	}
	for range 2 {
		value, _, err := locks.OnceValue(ctx, a.Name+":value", longTTL, func(context.Context) ([]byte, error) { return []byte("done"), nil })
		require.NoError(t, err)
		assert.Equal(t, "done", string(value))
	}
	require.NoError(t, locks.Forget(ctx, a.Name+":value"))
	require.NoError(t, lock(t, locks, a.Name+":downgraded").Downgrade(ctx))
}

func TestTLSAndPassword(t *testing.T) {
	t.Parallel()
	useEveryFeature(t, at(redistest.StartTLS(t, "--requirepass", password)))
}

func TestClusterWithPassword(t *testing.T) {
	slow(t)
	cfg := atCluster(redistest.StartCluster(t, "--requirepass", password))
	cfg.Password = password
	useEveryFeature(t, cfg)
}

func TestWrongSetUpFailsAtOnce(t *testing.T) {
	slow(t)
	single, secure := at(redistest.Start(t, "--requirepass", password)), at(redistest.StartTLS(t))
	cluster := atCluster(redistest.StartCluster(t, "--requirepass", password))
	node, mutual := redistest.StartClusterNode(t), redistest.StartTLS(t)
	mutual.Do("CONFIG", "SET", "tls-ca-cert-file", mutual.CertFile())
	mutual.Do("CONFIG", "SET", "tls-auth-clients", "yes")
	for name, tt := range map[string]struct {
		cfg    adapters.Config
		naming string
	}{
		"no password":               {adapters.Config{Addr: single.Addr}, "NOAUTH|unauthenticated"},
		"wrong password":            {adapters.Config{Addr: single.Addr, Password: "wrong"}, "WRONGPASS"},
		"unknown user":              {asUser(single), "WRONGPASS"},
		"no password on Cluster":    {cluster, "NOAUTH|unauthenticated"},
		"wrong password on Cluster": {asUser(cluster), "WRONGPASS"},
		"untrusted certificate":     {adapters.Config{Addr: secure.Addr, TLS: new(tls.Config)}, "certificate"},
		"no client certificate":     {at(mutual), "certificate|reset by peer|broken pipe"},
		"SELECT on Cluster":         {adapters.Config{Addr: node.Addr, DB: 1}, "cluster mode|out of range"},
		"a removed command":         {at(redistest.Start(t, without("SET")...)), "(?i)unknown.* command"},
	} {
		t.Run(name, func(t *testing.T) {
			eachAdapter(t, func(t *testing.T, a adapters.Adapter) {
				store, closeClient, err := a.Dial(tt.cfg)
				if err != nil { // rueidis and valkey-go have no client to give
					require.Regexp(t, tt.naming, err.Error())
					return
				}
				t.Cleanup(closeClient)
				// A request this long is cut off before it has all been written.
				_, err = clientOf(t, store).Lock(t.Context(), "key", locker.WithMetadata(strings.Repeat("m", 4096)), locker.WithWait(patience))
				requireRefused(t, err, tt.naming)
			})
		})
	}
}

func manual(t *testing.T) string {
	t.Helper()
	page, err := os.ReadFile("../../docs/deployment.md")
	require.NoError(t, err)
	return string(page)
}

// leastACL returns the rules that the manual gives for every user of locks.
func leastACL(t *testing.T) string {
	t.Helper()
	match := regexp.MustCompile("<!-- least ACL -->\\s*```text\\s*ACL SETUSER app ([^`]+)```").FindStringSubmatch(manual(t))
	require.NotNil(t, match)
	return match[1] + " "
}

// aclFor returns the rules that the manual adds, in the row that starts with use.
func aclFor(t *testing.T, use string) string {
	t.Helper()
	match := regexp.MustCompile(`\n\| ` + use + "[^|]*\\| `(\\+[^`]+)`").FindStringSubmatch(manual(t))
	require.NotNil(t, match, "docs/deployment.md has no ACL for %s", use)
	return strings.ReplaceAll(match[1], `\|`, "|") + " "
}

// housekeeping matches the commands with which clients introduce themselves, and
// rueidis resets a pooled connection. They carry on if they may not.
var housekeeping = regexp.MustCompile(`^(client.*|[ps]?unsubscribe|discard)$`)

// requireNothingDenied also catches the refusals that the script swallows.
func requireNothingDenied(t *testing.T, servers ...*redistest.Server) {
	t.Helper()
	for _, s := range servers {
		for _, entry := range s.Admin.ACLLog(t.Context(), 128).Val() {
			if !housekeeping.MatchString(entry.Object) {
				t.Errorf("the ACL in docs/deployment.md denies the %s %q", entry.Reason, entry.Object)
			}
		}
	}
}

// replaceAWakeUp has a token woken twice with no heartbeat in between, which a client
// does only by chance.
func replaceAWakeUp(t *testing.T, store backend.Backend) {
	for attempt := range int64(2) {
		for _, req := range []backend.AcquireRequest{
			{Key: "twice", Token: "HOLDER", TTL: longTTL},
			{Key: "twice", Token: "WAITER", TTL: longTTL, Place: backend.Place{Address: "HOME", Attempt: attempt + 1, Beat: 1}},
		} {
			_, err := store.Acquire(t.Context(), req)
			require.NoError(t, err)
		}
		for _, token := range []string{"HOLDER", "WAITER"} {
			require.NoError(t, store.Release(t.Context(), backend.ReleaseRequest{Key: "twice", Token: token}))
		}
	}
}

func TestDocumentedACLIsEnough(t *testing.T) {
	t.Parallel()
	least, prefix := leastACL(t)+aclFor(t, "`List`"), redisstore.WithPrefix("locks:")
	t.Run("single server", func(t *testing.T) {
		t.Parallel()
		server := redistest.Start(t)
		addUser(least, server)
		defer requireNothingDenied(t, server)
		useEveryFeature(t, asUser(at(server)), prefix)
		replaceAWakeUp(t, adapters.GoRedis.Open(t, asUser(at(server)), prefix))

		for _, allowed := range regexp.MustCompile(`\+(\w+)`).FindAllStringSubmatch(least, -1) {
			eventually(t, "a use of "+allowed[0]+", without which the ACL is not the least", func(c *assert.CollectT) {
				assert.Contains(c, server.Admin.Info(t.Context(), "commandstats").Val(), "cmdstat_"+allowed[1]+":")
			})
		}
	})
	t.Run("Cluster with replicas", func(t *testing.T) {
		slow(t)
		cluster := redistest.StartClusterWithReplicas(t, noFailover...)
		addUser(least+aclFor(t, "`WithReplicas`")+aclFor(t, "A Cluster"), cluster.Nodes...)
		defer requireNothingDenied(t, cluster.Nodes...)
		useEveryFeature(t, asUser(atCluster(cluster)), prefix, oneReplica)

		all := startContests(t, "{moving}", asUser(atCluster(cluster)), prefix)
		m := cluster.BeginMigration("{moving}")
		m.MoveAll()
		all.renew(t)
		m.Finish()
		all.finish(t)

		for _, node := range cluster.Nodes {
			node.Do("ACL", "SETUSER", user, strings.TrimSpace(aclFor(t, "go-redis reading")))
		}
		rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), Username: user, Password: password, RouteRandomly: true})
		t.Cleanup(func() { _ = rdb.Close() })
		require.NoError(t, clientOf(t, redisv9.New(rdb, prefix)).Do(t.Context(), "routed", nothing))
	})
	t.Run("Sentinel", func(t *testing.T) {
		slow(t)
		sentinel := calm(redistest.StartSentinel(t, 1))
		addUser(least+aclFor(t, "Sentinel with"), sentinel.Servers...)
		defer requireNothingDenied(t, sentinel.Servers...)
		useEveryFeature(t, asUser(atSentinel(sentinel)), prefix)
	})
}

func TestLocksWorkWhereCommandsAreRefused(t *testing.T) {
	slow(t)
	const everything = "~* &* +@all "
	for name, tt := range map[string]struct {
		rules   string
		removed []string
	}{
		"no channels":       {rules: "~* +@all"},
		"no SUBSCRIBE":      {rules: everything + "-subscribe"},
		"no PUBLISH":        {rules: everything + "-publish"},
		"no TIME":           {rules: everything + "-time"},
		"no SCRIPT":         {rules: everything + "-script"},
		"no administration": {rules: everything + "-@admin -@dangerous"},
		"unknown commands":  {everything, []string{"TIME", "SCRIPT", "SUBSCRIBE", "PUBLISH", "CONFIG", "WAIT"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t, without(tt.removed...)...)
			addUser(tt.rules, server)
			startContests(t, "contest", asUser(at(server))).finish(t)
			useAlone(t, adapters.GoRedis, asUser(at(server)))
		})
	}
}

// without returns the arguments for a server that does not know the commands.
func without(commands ...string) (args []string) {
	for _, command := range commands {
		args = append(args, "--rename-command", command, "")
	}
	return args
}

func TestWaitersWithoutChannelsKeepTheirOrder(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	addUser("~* +@all", server)
	locks := open(t, adapters.GoRedis, asUser(at(server)))
	held := lock(t, locks, "key")
	var line contests
	for i := range 2 * len(adapters.All) {
		c := &contest{key: "key", lock: held}
		c.wait(t, open(t, adapters.All[i%len(adapters.All)], asUser(at(server))), with())
		awaitWaiters(t, locks, "key", i+1)
		line = append(line, c)
	}

	require.NoError(t, held.Unlock())

	last := held.Fence()
	for _, c := range line {
		got := receive(t, c.served, "a waiter")
		require.NoError(t, got.err)
		require.Greater(t, got.fence, last)
		last = got.fence
	}
}

func TestFencesRiseAfterDataLossWithoutTIME(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, without("TIME")...)
	var last int64
	for _, a := range adapters.All {
		l := lock(t, open(t, a, at(server)), "key")
		require.Greater(t, l.Fence(), last)
		last = l.Fence()
		server.Do("FLUSHALL")
	}
}

func TestMissingPermissionFailsAtOnce(t *testing.T) {
	t.Parallel()
	for name, tt := range map[string]struct {
		rules, naming string
		opts          []redisstore.Option
	}{
		"to run scripts":        {"~* +@all -evalsha", "(?i)NOPERM.*evalsha", nil},
		"to send their source":  {"~* +@all -eval", "(?i)NOPERM.*eval", nil},
		"to write in a script":  {"~* +@all -set", "(?i)can't run this command|no permissions", nil},
		"to the lock's key":     {"~__locker:* +@all", "NOPERM.*key", nil},
		"to our own keys":       {"~key:* +@all", "NOPERM.*key", nil},
		"to wait for a replica": {"~* +@all -wait", "(?i)NOPERM.*wait", []redisstore.Option{oneReplica}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			addUser(tt.rules, server)
			eachAdapter(t, func(t *testing.T, a adapters.Adapter) {
				_, err := open(t, a, asUser(at(server)), tt.opts...).Lock(t.Context(), "key:"+a.Name)
				requireRefused(t, err, tt.naming)
				awaitGone(t, server, "key:"+a.Name)
			})
		})
	}
}

func TestServerWithoutWAITRefusesReplicas(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, without("WAIT")...)
	eachAdapter(t, func(t *testing.T, a adapters.Adapter) {
		_, err := open(t, a, at(server), oneReplica).Lock(t.Context(), a.Name)
		requireRefused(t, err, "(?i)unknown command .WAIT")
		awaitGone(t, server, a.Name)
	})
}

func TestForbiddenKeyFailsAloneInItsBatch(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	addUser("~allowed:* ~__locker:* &* +@all", server)
	eachAdapter(t, func(t *testing.T, a adapters.Adapter) {
		locks := open(t, a, asUser(at(server)))
		var allowed, forbidden []<-chan error
		for _, key := range numbered(a.Name, 100) {
			allowed = append(allowed, async(func() error { return try(t, locks, "allowed:"+key) }))
			forbidden = append(forbidden, async(func() error { return try(t, locks, key) }))
		}
		for i := range allowed {
			require.NoError(t, receive(t, allowed[i], "an allowed key"))
			requireRefused(t, receive(t, forbidden[i], "a forbidden key"), "NOPERM")
		}
	})
}

// The other clients notice by themselves, and do without the Cluster.
func TestClusterClientOnAPlainServerWorksOrIsToldSo(t *testing.T) {
	t.Parallel()
	cfg := adapters.Config{Cluster: []string{redistest.Start(t).Addr}}
	eachAdapter(t, func(t *testing.T, a adapters.Adapter) {
		err := open(t, a, cfg).Do(t.Context(), a.Name, nothing)
		if a.Name == adapters.GoRedis.Name {
			requireRefused(t, err, "use a plain client")
		} else {
			require.NoError(t, err)
		}
	})
}
