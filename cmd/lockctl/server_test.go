//go:build unix

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/cmd/lockctl/internal/exit"
	"github.com/locker/locker/internal/testkit/redistest"
)

// excludes checks that, with these flags, a run keeps out another and is listed.
func (s *site) excludes(flags ...string) {
	s.t.Helper()
	p := s.start(untilEOF, flags...)
	p.Expect("ready")
	s.fails(exit.Busy, fmt.Sprint("pid=", p.PID()), runArgs("echo ran", append(flags, "--no-wait")...)...)
	assert.Equal(s.t, []string{"k"}, s.listed(flags...))
	require.Zero(s.t, status(s.t, p))
	assert.Empty(s.t, s.listed(flags...))
}

func TestCluster(t *testing.T) {
	slow(t)
	cluster := redistest.StartCluster(t)
	s := siteAt(t, cluster.Addrs()...)
	s.excludes("--cluster", "--prefix", "app:")

	keys, masters := []string{"a", "b", "c"}, map[string]bool{}
	for _, key := range keys {
		hold(t, s.locks, key)
		masters[cluster.MasterOf(key).Addr] = true
	}
	require.Len(t, masters, 3)
	s.url = cluster.Addrs()[0]
	assert.Equal(t, keys, s.listed("--cluster"))
	s.output("break", "--cluster", "a")
	assert.Equal(t, keys[1:], s.listed("--cluster"))

	s.fails(exit.Usage, "use --cluster", "list")
	s.fails(exit.Unavailable, "use --cluster", runArgs("echo ran")...)
}

func TestOneAddressThatEnforcesSlots(t *testing.T) {
	slow(t)
	s := &site{t: t, url: redistest.StartClusterNode(t).Addr}
	s.fails(exit.Unavailable, "--sharding", runArgs("echo ran")...)
	s.excludes("--sharding")
}

func TestSentinel(t *testing.T) {
	slow(t)
	group := redistest.StartSentinel(t, 1, "--requirepass", "secret")
	s := &site{t: t, url: "redis://:secret@" + strings.Join(group.Addrs(), ",")}
	s.excludes("--sentinel", group.MasterName)
	s.fails(exit.Unavailable, fmt.Sprintf(`%s is a sentinel with no master named "typo"; it watches %q`, group.Addrs()[0], group.MasterName),
		"list", "--sentinel", "typo")
	s.fails(exit.Unavailable, fmt.Sprintf("%s is a sentinel; give --sentinel with its master's name; it watches %q", group.Addrs()[0], group.MasterName),
		"inspect", "k", "--redis", group.Addrs()[0])
	s.fails(exit.Unavailable, group.Servers[0].Addr+" requires a password", "list", "--sentinel", group.MasterName, "--redis", group.Addrs()[0])

	for _, sentinel := range group.Sentinels {
		sentinel.Do("ACL", "SETUSER", "default", "resetpass", ">watch")
	}
	s.fails(exit.Unavailable, "set REDIS_SENTINEL_PASSWORD", "list", "--sentinel", group.MasterName)
	s.env = []string{"REDIS_SENTINEL_PASSWORD=watch", "LOCKCTL_SENTINEL=" + group.MasterName}
	s.excludes()
}

func TestQuorum(t *testing.T) {
	t.Parallel()
	a, b, c := redistest.Start(t), redistest.Start(t), redistest.Start(t, "--requirepass", "secret")
	s := &site{t: t, url: a.Addr + "," + b.Addr + " redis://:secret@" + c.Addr}
	s.excludes("--quorum")
	s.fails(exit.Usage, "a quorum lacks shared holds", runArgs("echo ran", "--quorum", "--shared")...)

	a.Kill()
	s.excludes("--quorum")
	b.Kill()
	s.fails(exit.Unavailable, "unavailable", runArgs("echo ran", "--quorum")...)
	s.fails(exit.Unavailable, "unavailable", "list", "--quorum")
}

func TestReplicas(t *testing.T) {
	slow(t)
	master := redistest.Start(t)
	s := &site{t: t, url: master.URL()}
	s.fails(exit.Unavailable, master.Addr+" has 0 replicas connected", runArgs("echo ran", "--replicas=1")...)
	master.StartReplica()
	s.excludes("--replicas=1")
}

func TestTLS(t *testing.T) {
	t.Parallel()
	server := redistest.StartTLS(t)
	s := &site{t: t, url: server.URL()}
	s.fails(exit.Unavailable, "certificate", "list")
	s.fails(exit.Usage, "needs a rediss://", "list", "--redis", server.Addr, "--cacert", server.CertFile())
	s.excludes("--cacert", server.CertFile())
}

func TestWrongSchemeIsSuggestedAsTheCause(t *testing.T) {
	slow(t)
	s := &site{t: t, url: "redis://" + redistest.StartTLS(t).Addr}
	s.fails(exit.Unavailable, "use rediss://", "inspect", "k")
	s.url = "rediss://" + redistest.Start(t).Addr
	s.fails(exit.Unavailable, "use redis://", "inspect", "k")
}

func TestOneFrozenSentinelIsPassedOver(t *testing.T) {
	slow(t)
	group := redistest.StartSentinel(t, 1)
	s := &site{t: t, url: strings.Join(group.Addrs(), ","), env: []string{"LOCKCTL_SENTINEL=" + group.MasterName}}
	group.Sentinels[0].Freeze()
	for range 8 {
		assert.Equal(t, "ran\n", s.output(runArgs("echo ran")...))
	}

	found := s.doctor(0)
	assert.Equal(t, "warn", found["node "+group.Sentinels[0].Addr].Status)
	assert.Equal(t, "ok", found["sentinels "+group.Sentinels[1].Addr].Status)
	assert.Equal(t, "ok", found["eviction "+group.Servers[1].Addr].Status)
	assert.Contains(t, found["replicas "+group.Servers[0].Addr].Advice, "--replicas 1")
}

func TestSentinelThatFreezesLaterIsLeft(t *testing.T) {
	slow(t)
	group := redistest.StartSentinel(t, 1)
	s := siteAt(t, group.Master().Addr)
	p := detach(t, s.command("watch", "--sentinel", group.MasterName, "--redis", strings.Join(group.Addrs(), ","), "k"))
	assert.Contains(t, p.Receive(), "free")

	// It is subscribed to the sentinel that it asks for the master.
	asked := -1
	require.Eventually(t, func() bool {
		asked = slices.IndexFunc(group.Sentinels, func(sentinel *redistest.Server) bool {
			return strings.Contains(sentinel.Admin.ClientList(t.Context()).Val(), " flags=P ")
		})
		return asked >= 0
	}, patience, 10*time.Millisecond)
	group.Sentinels[asked].Freeze()
	group.Servers[0].Do("CLIENT", "KILL", "TYPE", "normal")
	hold(t, s.locks, "k")
	assert.Contains(t, p.Receive(), "exclusive")
}

func TestOneFrozenSeedIsPassedOver(t *testing.T) {
	slow(t)
	// The Cluster must not go down for want of the frozen node.
	cluster := redistest.StartCluster(t, "--cluster-require-full-coverage", "no")
	s := &site{t: t, url: strings.Join(cluster.Addrs(), ","), env: []string{"LOCKCTL_CLUSTER=1"}}
	found := s.doctor(0)
	for _, addr := range cluster.Addrs() {
		assert.Equal(t, "ok", found["wake-ups "+addr].Status)
	}

	frozen := cluster.MasterOf("b")
	require.NotEqual(t, frozen, cluster.MasterOf("k"))
	frozen.Freeze()
	for range 12 {
		assert.Equal(t, "ran\n", s.output(runArgs("echo ran")...))
	}
	s.fails(exit.Unavailable, frozen.Addr+" does not answer", "list")
}

func TestWrongServerIsExplained(t *testing.T) {
	t.Parallel()
	guarded, plain := redistest.Start(t, "--requirepass", "secret"), redistest.Start(t)
	s := &site{t: t, url: guarded.Addr}
	s.fails(exit.Unavailable, guarded.Addr+" requires a password; give --password-file", runArgs("echo ran")...)
	s.fails(exit.Unavailable, guarded.Addr+" requires a password", "list")
	s.fails(exit.Unavailable, guarded.Addr+" rejects the user name or the password", "list", "--redis", ":wrong@"+guarded.Addr)
	s.url = plain.Addr
	s.fails(exit.Unavailable, plain.Addr+" is not a sentinel", "list", "--sentinel=m")
	s.fails(exit.Unavailable, plain.Addr+" is not a node of a Cluster", "list", "--cluster")
}

func TestClientCertificate(t *testing.T) {
	t.Parallel()
	server := redistest.StartTLS(t)
	// The server's own certificate serves as the client's, and as its authority.
	setting := func(name string) string { return server.Admin.ConfigGet(t.Context(), name).Val()[name] }
	cert, key := server.CertFile(), setting("tls-key-file")
	server.Do("CONFIG", "SET", "tls-ca-cert-file", cert)
	server.Do("CONFIG", "SET", "tls-auth-clients", "yes")

	s := &site{t: t, url: server.URL(), env: []string{"LOCKCTL_CACERT=" + cert}}
	s.fails(exit.Unavailable, "give --cert", "inspect", "k")
	s.excludes("--cert", cert, "--key", key)
}

func TestUnixSocket(t *testing.T) {
	t.Parallel()
	dir, err := os.MkdirTemp("", "lockctl") //nolint:usetesting // A socket's path must be short.
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	socket := filepath.Join(dir, "redis.sock")
	redistest.Start(t, "--unixsocket", socket, "--requirepass", "secret")
	(&site{t: t, url: "unix://:secret@" + socket + "?db=1"}).excludes()
	(&site{t: t, url: socket}).fails(exit.Unavailable, socket+" requires a password", "list")
}

func TestFlagsOverrideTheEnvironment(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	hold(t, s.withPrefix("app:"), "k")
	s.env = []string{"LOCKCTL_PREFIX=app:", "LOCKCTL_CLUSTER=", "LOCKCTL_QUORUM=false", "LOCKCTL_SENTINEL="}
	assert.Equal(t, []string{"k"}, s.listed())
	assert.Equal(t, []string{"app:k"}, s.listed("--prefix="))

	s.env = []string{"LOCKCTL_CLUSTER=true"}
	s.fails(exit.Usage, "at least 3", "list", "--quorum")
	assert.Equal(t, []string{"app:k"}, s.listed("--cluster=false"))
	s.env = []string{"LOCKCTL_REPLICAS=many"}
	s.fails(exit.Usage, "--replicas: expected a whole number", "list")
}
