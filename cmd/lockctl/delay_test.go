//go:build unix

package main

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/cmd/lockctl/internal/exit"
	"github.com/locker/locker/internal/testkit/pgtest"
	"github.com/locker/locker/internal/testkit/redistest"
)

// promoted returns a master that has just been promoted. Its lock delay counts from
// when a client first sees it, so a slow test cannot miss it.
func promoted(t *testing.T, args ...string) *redistest.Server {
	t.Helper()
	server := redistest.Start(t).StartReplica(args...)
	server.Promote()
	return server
}

const failoverNotice = "lockctl: waiting: lock delay: the server took over in a failover"

func TestRunWaitsOutALockDelayAndSaysWhy(t *testing.T) {
	slow(t)
	for name, c := range map[string]struct {
		flags []string
		loud  bool
	}{
		"no limit":    {nil, true},
		"no wait":     {[]string{"-n"}, true},
		"short wait":  {[]string{"-w", "0.1"}, true},
		"a cron line": {[]string{"-nq", "-E0", "--once=1h"}, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := &site{t: t, url: promoted(t).Addr, env: []string{"LOCKCTL_LOCK_DELAY=4"}}
			r := s.lockctl(runArgs("echo ran", c.flags...)...)
			assert.Equal(t, result{stdout: "ran\n", stderr: r.stderr}, r)
			if c.loud {
				assert.Regexp(t, "^"+failoverNotice+".*\n$", r.stderr)
			} else {
				assert.Empty(t, r.stderr)
			}
		})
	}
}

// obeysLockDelay checks a store that has just had a failover.
func (s *site) obeysLockDelay() {
	s.t.Helper()
	p := detach(s.t, s.shell(`exec "$LOCKCTL" run -n --lock-delay=1h k -- echo ran 2>&1`))
	assert.Regexp(s.t, `for another (59m|1h)`, p.Expect(failoverNotice))
	assert.Equal(s.t, "ran\n", s.output(runArgs("echo ran", "-n", "--lock-delay=0")...))
	require.NoError(s.t, syscall.Kill(p.PID(), syscall.SIGTERM))
	assert.Equal(s.t, exit.Signal+15, status(s.t, p))
}

func TestLockDelayFlagOnRedis(t *testing.T) {
	slow(t)
	(&site{t: t, url: promoted(t).Addr}).obeysLockDelay()
}

func TestLockDelayFlagOnAQuorum(t *testing.T) {
	slow(t)
	addrs := []string{promoted(t).Addr, promoted(t).Addr, promoted(t).Addr}
	(&site{t: t, url: strings.Join(addrs, ","), env: []string{"LOCKCTL_QUORUM=1"}}).obeysLockDelay()
}

func TestLockDelayFlagOnPostgres(t *testing.T) {
	slow(t)
	primary := pgtest.Start(t)
	standby := primary.StartStandby()
	(&site{t: t}).output("migrate", "--postgres", primary.URL())
	primary.Kill()
	standby.Promote()
	(&site{t: t, env: []string{"LOCKCTL_POSTGRES=" + standby.URL()}}).obeysLockDelay()
}

func TestJobIsDeadBeforeARestartedServerGrantsItsLockAgain(t *testing.T) {
	slow(t)
	server := redistest.Start(t)
	s := &site{t: t, url: server.Addr}
	first := s.start("echo ready $$; cat", "--ttl=1h")
	job := first.Expect("ready")
	server.Restart()

	r := s.lockctl(runArgs("kill -0 "+job+" 2>/dev/null || echo alone", "-nq")...)
	assert.Equal(t, result{stdout: "alone\n"}, r)
	assert.Equal(t, exit.Lost, status(t, first))
}

func TestServerThatEvictsAnyKeyIsRefusedWithTheFlagThatOverridesIt(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--maxmemory-policy", "allkeys-lru", "--maxmemory", "100mb")
	s := &site{t: t, url: server.Addr}
	s.fails(exit.Unavailable, "--lock-delay 0", runArgs("echo ran", "-nq", "-E0")...)
	assert.Equal(t, "ran\n", s.output(runArgs("echo ran", "--lock-delay=0")...))
}

func TestDoctorReportsALockDelayAndIsNotMisledByIt(t *testing.T) {
	slow(t)
	s := &site{t: t, url: promoted(t, "--appendonly", "yes", "--appendfsync", "always").Addr}
	flags := []string{"--strict", "--ttl=1m", "--lock-delay=4"}
	assert.Regexp(t, `in force for another [\d.]+m?s, after the server's failover`, s.doctor(0, flags...)["delay"].Detail)
	assert.Contains(t, s.doctor(0, flags...)["delay"].Detail, "no lock delay is in force")
	assert.Contains(t, s.doctor(0, "--lock-delay=0")["delay"].Detail, "switched off")
}
