//go:build unix

package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/internal/redistest"
)

// excludes checks that, with these flags, a run keeps out another and is listed.
func (s *site) excludes(flags ...string) {
	s.t.Helper()
	p := s.start(untilEOF, flags...)
	p.Expect("ready")
	s.fails(exitBusy, fmt.Sprint("pid=", p.PID()), runArgs("echo ran", append(flags, "--no-wait")...)...)
	assert.Equal(s.t, []string{"k"}, s.listed(flags...))
	require.Zero(s.t, status(s.t, p))
	assert.Empty(s.t, s.listed(flags...))
}

func TestCluster(t *testing.T) {
	t.Parallel()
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

	s.fails(exitUsage, "use --cluster", "list")
	s.fails(exitUnavailable, "use --cluster", runArgs("echo ran")...)
}

func TestOneAddressThatEnforcesSlots(t *testing.T) {
	t.Parallel()
	s := &site{t: t, url: redistest.StartClusterNode(t).Addr}
	s.fails(exitUnavailable, "--sharding", runArgs("echo ran")...)
	s.excludes("--sharding")
}

func TestSentinel(t *testing.T) {
	t.Parallel()
	group := redistest.StartSentinel(t, 1, "--requirepass", "secret")
	s := &site{t: t, url: "redis://:secret@" + strings.Join(group.Addrs(), ",")}
	s.excludes("--sentinel", group.MasterName)
	s.fails(exitUnavailable, "sentinel", "list", "--sentinel", "no-such-master")

	for _, sentinel := range group.Sentinels {
		sentinel.Do("ACL", "SETUSER", "default", "resetpass", ">watch")
	}
	s.env = []string{"REDIS_SENTINEL_PASSWORD=watch"}
	s.excludes("--sentinel", group.MasterName)
}

func TestQuorum(t *testing.T) {
	t.Parallel()
	a, b, c := redistest.Start(t), redistest.Start(t), redistest.Start(t, "--requirepass", "secret")
	s := &site{t: t, url: a.Addr + "," + b.Addr + " redis://:secret@" + c.Addr}
	s.excludes("--quorum")
	s.fails(exitUsage, "a quorum lacks shared holds", runArgs("echo ran", "--quorum", "--shared")...)

	a.Kill()
	s.excludes("--quorum")
	b.Kill()
	s.fails(exitUnavailable, "unavailable", runArgs("echo ran", "--quorum")...)
	s.fails(exitUnavailable, "unavailable", "list", "--quorum")
}

func TestReplicas(t *testing.T) {
	t.Parallel()
	master := redistest.Start(t)
	s := &site{t: t, url: master.URL()}
	s.fails(exitUnavailable, "replica", runArgs("echo ran", "--replicas=1")...)
	master.StartReplica()
	s.excludes("--replicas=1")
}

func TestTLS(t *testing.T) {
	t.Parallel()
	server := redistest.StartTLS(t)
	s := &site{t: t, url: server.URL()}
	s.fails(exitUnavailable, "certificate", "list")
	s.fails(exitUsage, "needs a rediss://", "list", "--redis", server.Addr, "--cacert", server.CertFile())
	s.excludes("--cacert", server.CertFile())
}

func TestWrongSchemeIsSuggestedAsTheCause(t *testing.T) {
	t.Parallel()
	s := &site{t: t, url: "redis://" + redistest.StartTLS(t).Addr}
	s.fails(exitUnavailable, "use rediss://", "inspect", "k")
	s.url = "rediss://" + redistest.Start(t).Addr
	s.fails(exitUnavailable, "use redis://", "inspect", "k")
}
