package main

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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
	assert.Equal(t, "warn", s.doctor(exitUnsafe, "--strict")["persistence"].Status)

	server.Do("CONFIG", "SET", "maxmemory", "100mb")
	found := s.doctor(0)["eviction"]
	assert.Equal(t, "warn", found.Status)
	assert.Contains(t, found.Detail, "the key stays taken")
	r := s.lockctl("doctor", "--lock-delay=0")
	assert.Equal(t, exitUnsafe, r.code)
	assert.Regexp(t, `(?s)\nfail +eviction +\S+ +maxmemory-policy is volatile-lru.*granted again.*What to change:.*noeviction`, r.stdout)

	server.Do("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
	assert.Contains(t, s.doctor(exitUnavailable)["eviction"].Detail, "every lock is refused")
	assert.Contains(t, s.doctor(exitUnsafe, "--lock-delay=0")["eviction"].Detail, "granted again")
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

func TestDoctorKnowsThatConfirmingReplicasWaiveTheDelay(t *testing.T) {
	n, guard := &node{info: map[string]string{"connected_slaves": "2"}}, safeguard{delay: time.Minute, ttl: time.Second}
	assert.Contains(t, n.checkReplicas(0, false, guard).Detail, "stop first")
	assert.Contains(t, n.checkReplicas(1, false, guard).Detail, "granted again at once")
	assert.Equal(t, sound, n.checkReplicas(2, false, guard).Status)
}

func TestDoctorCopesWithRefusedCommands(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--maxmemory-policy", "allkeys-lru", "--maxmemory", "100mb", "--appendonly", "yes")
	as := func(rules ...any) *site {
		server.Do(append([]any{"ACL", "SETUSER", "app", "reset", "on", ">hunter2", "~*", "&*", "+@all"}, rules...)...)
		return &site{t: t, url: "app:hunter2@" + server.Addr}
	}

	found := as("-config").doctor(exitUnavailable)
	assert.Equal(t, []string{"fail", "unknown"}, []string{found["eviction"].Status, found["persistence"].Status})
	assert.Equal(t, "fail", as("-info").doctor(exitUnsafe)["eviction"].Status)

	found = as("-config", "-info", "resetkeys", "~jobs:*", "~__locker:*").doctor(0, "jobs:")
	assert.Equal(t, []string{"unknown", "ok"}, []string{found["eviction"].Status, found["locking"].Status})
	assert.Contains(t, as("-eval", "-evalsha").doctor(exitUnavailable)["locking"].Detail, "NOPERM")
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
	assert.Equal(t, "fail", s.doctor(exitUnavailable, "--quorum")["locking"].Status)
}

func TestDoctorJudgesTimesAgainstTheTTL(t *testing.T) {
	const ms = time.Millisecond
	for usual, want := range map[time.Duration]verdict{10 * ms: sound, 150 * ms: risky, 400 * ms: broken} {
		assert.Equal(t, want, judgeLatency([]time.Duration{0, usual, time.Minute}, time.Second).Status, usual)
	}
	assert.Contains(t, checkFailover("timeout", "30000", 10*time.Second).Advice, "at least 1m4s")
	assert.Equal(t, sound, checkFailover("timeout", "1000", 10*time.Second).Status)
	assert.Equal(t, unknown, checkFailover("timeout", "", 10*time.Second).Status)
}

func TestDoctorWarnsOfRewritesThatSkipTheDisk(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--appendonly", "yes", "--appendfsync", "always", "--no-appendfsync-on-rewrite", "yes")
	found := (&site{t: t, url: server.Addr}).doctor(exitUnsafe, "--strict", "--ttl=1m")["persistence"]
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
		assert.Contains(t, s.doctor(exitUnsafe, flags...)["eviction "+replica.Addr].Detail, policy)
	}
}

func TestDoctorCountsTheStandbysThatMustConfirm(t *testing.T) {
	for names, want := range map[string]verdict{
		"": risky, "a": risky, "a, b": risky, "*": risky, "2": risky, "ANY 1 (a, b)": risky, "first 1 (a, b)": risky,
		"2 (a, b)": sound, "FIRST 2 (a, b)": sound, " any 2(*)": sound, "3 (a, b, c)": broken,
	} {
		assert.Equal(t, want, checkStandbys(2, names, safeguard{}).Status, names)
	}
}
