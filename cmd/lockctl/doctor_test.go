package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/cmd/lockctl/internal/exit"
	"github.com/locker/locker/internal/testkit/redistest"
)

type printedFinding struct{ Status, Check, Node, Detail, Advice string }

// doctor returns the findings by their check, and by their check and node.
func (s *site) doctor(code int, flags ...string) map[string]printedFinding {
	s.t.Helper()
	r := s.lockctl(append([]string{"doctor", "--json"}, flags...)...)
	require.Equal(s.t, code, r.code, r)
	var printed struct{ Findings []printedFinding }
	require.NoError(s.t, json.Unmarshal([]byte(r.stdout), &printed))
	found := map[string]printedFinding{}
	for _, f := range printed.Findings {
		found[f.Check], found[f.Check+" "+f.Node] = f, f
	}
	return found
}

func TestDoctorPassesASoundServer(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--appendonly", "yes", "--appendfsync", "always")
	s := &site{t: t, url: server.Addr}
	found := s.doctor(0, "--strict", "--ttl=1m")
	for _, check := range []string{"node", "eviction", "persistence", "replicas", "locking", "latency", "permissions", "wake-ups", "detection", "delay"} {
		assert.Equal(t, "ok", found[check].Status, check)
	}
	assert.Empty(t, s.listed())
}

func TestDoctorJudgesEvictionByWhatTheStoreDoesAboutIt(t *testing.T) {
	slow(t)
	server := redistest.Start(t, "--maxmemory-policy", "volatile-lru")
	s := &site{t: t, url: server.Addr}
	assert.Equal(t, "warn", s.doctor(0)["eviction"].Status)
	assert.Equal(t, "warn", s.doctor(exit.Unsafe, "--strict")["persistence"].Status)

	server.Do("CONFIG", "SET", "maxmemory", "100mb")
	found := s.doctor(0)["eviction"]
	assert.Equal(t, "warn", found.Status)
	assert.Contains(t, found.Detail, "the key stays taken")
	r := s.lockctl("doctor", "--lock-delay=0")
	assert.Equal(t, exit.Unsafe, r.code)
	assert.Regexp(t, `(?s)\nfail +eviction +\S+ +maxmemory-policy is volatile-lru.*granted again.*What to change:.*noeviction`, r.stdout)

	server.Do("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
	assert.Contains(t, s.doctor(exit.Unavailable)["eviction"].Detail, "every lock is refused")
	assert.Contains(t, s.doctor(exit.Unsafe, "--lock-delay=0")["eviction"].Detail, "granted again")
}

func TestDoctorSaysWhatIsMissingWithoutInfoInScripts(t *testing.T) {
	slow(t)
	server := redistest.Start(t, "--user", "app", "on", ">secret", "~*", "&*", "+@all", "-info")
	s := &site{t: t, url: "app:secret@" + server.Addr}
	found := s.doctor(0)
	assert.Equal(t, "warn", found["detection"].Status)
	assert.Contains(t, found["detection"].Advice, "+info")
	assert.Contains(t, found["persistence"].Detail, "granted again at once")

	server.Do("ACL", "SETUSER", "app", "+info")
	found = s.doctor(0)
	assert.Equal(t, "ok", found["detection"].Status)
	assert.Contains(t, found["persistence"].Detail, "stop first")
	assert.Contains(t, s.doctor(0, "--ttl=1m")["persistence"].Advice, "--lock-delay 1m0s")
}

func TestDoctorCopesWithRefusedCommands(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--maxmemory-policy", "allkeys-lru", "--maxmemory", "100mb", "--appendonly", "yes")
	as := func(rules ...any) *site {
		server.Do(append([]any{"ACL", "SETUSER", "app", "reset", "on", ">hunter2", "~*", "&*", "+@all"}, rules...)...)
		return &site{t: t, url: "app:hunter2@" + server.Addr}
	}

	found := as("-config").doctor(exit.Unavailable)
	assert.Equal(t, []string{"fail", "unknown"}, []string{found["eviction"].Status, found["persistence"].Status})
	assert.Equal(t, "fail", as("-info").doctor(exit.Unsafe)["eviction"].Status)

	found = as("-config", "-info", "resetkeys", "~jobs:*", "~__locker:*").doctor(0, "jobs:")
	assert.Equal(t, []string{"unknown", "ok"}, []string{found["eviction"].Status, found["locking"].Status})
	assert.Contains(t, as("-eval", "-evalsha").doctor(exit.Unavailable)["locking"].Detail, "NOPERM")
}

func TestDoctorFindsThatWakeUpsAreLost(t *testing.T) {
	slow(t)
	server := redistest.Start(t)
	for _, rule := range []string{"-publish", "resetchannels"} {
		server.Do("ACL", "SETUSER", "app", "reset", "on", ">secret", "~*", "&*", "+@all", rule)
		assert.Equal(t, "warn", (&site{t: t, url: "app:secret@" + server.Addr}).doctor(0)["wake-ups"].Status, rule)
	}
}

func TestDoctorExaminesEachServerOfAQuorum(t *testing.T) {
	t.Parallel()
	a, b, c := redistest.Start(t), redistest.Start(t), redistest.Start(t)
	s := &site{t: t, url: strings.Join([]string{a.Addr, b.Addr, c.Addr}, ",")}
	c.Kill()
	found := s.doctor(0, "--quorum")
	assert.Equal(t, []string{"ok", "warn"}, []string{found["node "+a.Addr].Status, found["node "+c.Addr].Status})
	b.Kill()
	assert.Equal(t, "fail", s.doctor(exit.Unavailable, "--quorum")["locking"].Status)
}

func TestDoctorWarnsOfRewritesThatSkipTheDisk(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--appendonly", "yes", "--appendfsync", "always", "--no-appendfsync-on-rewrite", "yes")
	found := (&site{t: t, url: server.Addr}).doctor(exit.Unsafe, "--strict", "--ttl=1m")["persistence"]
	assert.Equal(t, "warn", found.Status)
	assert.Contains(t, found.Detail, "no-appendfsync-on-rewrite")
}

func TestDoctorExaminesTheReplicasOfAPlainMaster(t *testing.T) {
	slow(t)
	master := redistest.Start(t, "--appendonly", "yes", "--appendfsync", "always", "--requirepass", "secret")
	replica := master.StartReplica()
	s, flags := &site{t: t, url: ":secret@" + master.Addr}, []string{"--strict", "--ttl=1m", "--replicas=1"}
	assert.Equal(t, "ok", s.doctor(0, flags...)["eviction "+replica.Addr].Status)

	replica.Do("CONFIG", "SET", "maxmemory", "100mb")
	for _, policy := range []string{"volatile-lru", "allkeys-lru"} {
		replica.Do("CONFIG", "SET", "maxmemory-policy", policy)
		assert.Contains(t, s.doctor(exit.Unsafe, flags...)["eviction "+replica.Addr].Detail, policy)
	}
}
