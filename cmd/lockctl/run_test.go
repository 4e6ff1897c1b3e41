//go:build unix

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/cmd/lockctl/internal/exit"
	"github.com/locker/locker/internal/testkit/faultproxy"
	"github.com/locker/locker/internal/testkit/redistest"
	"github.com/locker/locker/internal/testkit/testproc"
)

const (
	// untilEOF is a command that runs until the test waits for it.
	untilEOF = "echo ready; cat"
	// idle keeps a shell ready to run its traps, for as long as its keeper lives.
	idle = "while kill -0 $PPID; do sleep 0.05; done"
	// oneScriptPerAttempt is for tests that count scripts. The lock delay adds some
	// of its own, to judge the server and as heartbeats.
	oneScriptPerAttempt = "--lock-delay=0"
)

// runArgs is the command line that runs a shell script under the lock "k".
func runArgs(script string, flags ...string) []string {
	return append(append([]string{"run"}, flags...), "k", "--", "sh", "-c", script)
}

// start runs a script under the lock "k", away from the developer's terminal.
func (s *site) start(script string, flags ...string) *testproc.Process {
	return detach(s.t, s.command(runArgs(script, flags...)...))
}

func detach(t *testing.T, cmd *exec.Cmd) *testproc.Process {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return testproc.Command(t, cmd)
}

// shell runs a script in which $LOCKCTL is lockctl.
func (s *site) shell(script string) *exec.Cmd {
	cmd := exec.CommandContext(s.t.Context(), "sh", "-c", script)
	cmd.Env = s.command().Env
	return cmd
}

func (s *site) awaitWaiters(n int) {
	s.t.Helper()
	require.Eventually(s.t, func() bool {
		info, err := s.locks.Inspect(s.t.Context(), "k")
		return err == nil && info.Waiters == n
	}, patience, 10*time.Millisecond)
}

func status(t *testing.T, p *testproc.Process) int {
	t.Helper()
	err := p.Wait()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return shellStatus(exit.ProcessState)
	}
	require.NoError(t, err)
	return 0
}

func TestStreamsArgumentsAndStatusPassThrough(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	words := []string{"$HOME; `id` *", "", "--", "--help", "a,b", "\xff"}
	cmd := s.command(append(runArgs(`cat; printf '[%s]' "$@"; echo err >&2; exit 42`), append([]string{"sh"}, words...)...)...)
	cmd.Stdin = strings.NewReader("in\x00put")

	assert.Equal(t, result{42, "in\x00put[" + strings.Join(words, "][") + "]", "err\n"}, finish(t, cmd))
	assert.Equal(t, locker.KindFree, s.info().Kind)
	assert.Equal(t, result{code: exit.Signal + 9}, s.lockctl(runArgs("kill -9 $$")...))
}

func TestFlagsMayFollowTheKeyAndAKeyMayLookLikeAFlag(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	assert.Equal(t, "k\n", s.output("run", "k", "--ttl", "90", "--", "printenv", "LOCK_KEY"))
	assert.Equal(t, "-k\n", s.output("run", "--", "-k", "--", "printenv", "LOCK_KEY"))
}

func TestCommandRunsUnderARenewedLock(t *testing.T) {
	slow(t)
	s := newSite(t)
	s.env = []string{"LOCK_KEY=outer", "LOCK_FENCE=1"}
	p := s.start(`echo $LOCK_KEY $LOCK_FENCE; sleep 4; `+untilEOF, "--ttl", "3")
	environment := p.Receive()
	p.Expect("ready")

	host, err := os.Hostname()
	require.NoError(t, err)
	holders := s.info().Holders
	require.Len(t, holders, 1)
	assert.Equal(t, fmt.Sprint("k ", holders[0].Fence), environment)
	assert.Regexp(t, fmt.Sprintf(`^host=%s pid=%d user=\S+ program=sh$`, regexp.QuoteMeta(host), p.PID()), holders[0].Metadata)
	assert.LessOrEqual(t, holders[0].TTL, 3*time.Second)
	assert.Zero(t, status(t, p))
}

func TestBusyLock(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	lock := hold(t, s.locks, "k", locker.WithMetadata("ann"))
	for _, flag := range []string{"--no-wait", "--wait=0", "--wait=1.5"} {
		s.fails(exit.Busy, `"k" is held by "ann"`, runArgs("echo ran", flag)...)
	}

	p := s.start("echo ran")
	s.awaitWaiters(1)
	assert.Equal(t, 1, decode[[]record](t, s.output("list", "--json"))[0].Waiters)
	require.NoError(t, lock.Unlock())
	p.Expect("ran")
	assert.Zero(t, status(t, p))
	assert.Empty(t, p.Stderr())
}

func TestWaitShorterThanARoundTripStillGetsAnAnswer(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	proxy := faultproxy.Start(t, s.url)
	proxy.SetLatency(20 * time.Millisecond)
	args := runArgs("echo ran", "--redis", proxy.Addr, "--wait", "1ms")
	assert.Equal(t, "ran\n", s.output(args...))
	hold(t, s.locks, "k")
	s.fails(exit.Busy, "busy", args...)
}

func TestWaitThatEndsDuringARequestReportsTheLastAnswer(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	hold(t, s.locks, "k")
	proxy := faultproxy.Start(t, s.url)
	var scripts atomic.Int32
	proxy.HoldRequest(func(c faultproxy.Command) bool { return faultproxy.Named("EVALSHA")(c) && scripts.Add(1) > 1 })
	s.fails(exit.Busy, "busy", runArgs("echo ran", "--redis", proxy.Addr, "--wait", "1", oneScriptPerAttempt)...)
}

// If a request after the grant failed, the minimum hold would keep the whole
// fleet from a job that never ran.
func TestCommandStartsStraightAfterAnImmediateGrant(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	hold(t, s.locks, "loads the script")
	proxy := faultproxy.Start(t, s.url)
	p := s.start(untilEOF, "--redis", proxy.Addr, "--no-wait", "--min-hold=1h", "--ttl=1h", oneScriptPerAttempt)
	p.Expect("ready")
	assert.Equal(t, 1, proxy.Count("EVALSHA"))
	assert.Zero(t, status(t, p))
}

func TestMinHoldKeepsTheLockTaken(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	args := runArgs("echo ran", "--no-wait", "--min-hold", "1h")
	assert.Equal(t, "ran\n", s.output(args...))
	s.fails(exit.Busy, "busy", args...)
}

func TestHoldersTogether(t *testing.T) {
	t.Parallel()
	for mode, refused := range map[string][]string{"--shared": {"--no-wait"}, "--permits=2": {"--no-wait", "--permits=2"}} {
		s := newSite(t)
		first, second := s.start(untilEOF, mode), s.start(untilEOF, mode)
		first.Expect("ready")
		second.Expect("ready")
		s.fails(exit.Busy, "busy", runArgs("echo ran", refused...)...)
		assert.Equal(t, []int{0, 0}, []int{status(t, first), status(t, second)})
	}
}

func TestBadCommandIsFoundBeforeTheLockIsTaken(t *testing.T) {
	t.Parallel()
	server := redistest.Mini(t)
	s, dir := &site{t: t, url: server.Addr()}, t.TempDir()
	plain := filepath.Join(dir, "plain")
	require.NoError(t, os.WriteFile(plain, nil, 0o600))
	for name, code := range map[string]int{
		"no-such-command": exit.NotFound, dir + "/missing": exit.NotFound, "": exit.NotFound, plain: exit.CannotRun, dir: exit.CannotRun,
	} {
		s.fails(code, "cannot run "+strconv.Quote(name), "run", "k", "--", name)
	}
	s.fails(exit.NotFound, "use sh -c", "run", "k", "--", "echo ran")
	assert.Zero(t, server.CommandCount())
}

func TestCommandThatFailsToStartFreesTheLock(t *testing.T) {
	t.Parallel()
	s, path := newSite(t), filepath.Join(t.TempDir(), "garbage")
	// A file that this process wrote could still be open in a child of its own.
	require.Zero(t, finish(t, exec.Command("sh", "-c", `printf '\177ELF\000' >"$0"; chmod +x "$0"`, path)).code)
	s.fails(exit.CannotRun, "exec format error", "run", "k", "--", path)
	assert.Equal(t, locker.KindFree, s.info().Kind)
}

func TestMissingInterpreterIsNamedAsTheCause(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "from-windows")
	require.Zero(t, finish(t, exec.Command("sh", "-c", `printf '#!/bin/sh\r\n' >"$0"; chmod +x "$0"`, path)).code)
	newSite(t).fails(exit.NotFound, "interpreter", "run", "k", "--", path)
}

func TestFlocksShortFlags(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	hold(t, s.locks, "k", locker.Shared())
	s.fails(exit.Busy, "busy", runArgs("echo ran", "-n")...)
	assert.Equal(t, "ran\n", s.output(runArgs("echo ran", "-s", "-w", "5")...))
}

func TestUnreachableServer(t *testing.T) {
	slow(t)
	for reason, fault := range map[string]func(*faultproxy.Proxy){
		"store unavailable": (*faultproxy.Proxy).Down, "no answer": (*faultproxy.Proxy).Silence,
	} {
		t.Run(reason, func(t *testing.T) {
			t.Parallel()
			proxy := faultproxy.Start(t, newSite(t).url)
			fault(proxy)
			s := &site{t: t, url: proxy.Addr}
			s.fails(exit.Unavailable, reason, runArgs("echo ran")...)
			s.fails(exit.Unavailable, "store unavailable", runArgs("echo ran", "--wait=1")...)
			s.fails(exit.Unavailable, reason, "list")
		})
	}
}

func TestWaitSurvivesAnOutage(t *testing.T) {
	slow(t)
	s := newSite(t)
	proxy := faultproxy.Start(t, s.url)
	lock := hold(t, s.locks, "k")
	p := s.start("echo ran", "--redis", proxy.Addr)
	require.Eventually(t, func() bool { return proxy.Subscribed() == 1 }, patience, 10*time.Millisecond)

	proxy.Down()
	time.Sleep(2 * time.Second) // long enough for attempts to fail
	require.NoError(t, lock.Unlock())
	proxy.Up()
	p.Expect("ran")
	assert.Zero(t, status(t, p))
}

func TestFailedReleaseKeepsTheCommandsStatus(t *testing.T) {
	t.Parallel()
	proxy := faultproxy.Start(t, newSite(t).url)
	p := (&site{t: t, url: proxy.Addr}).start(untilEOF+"; exit 3", "--ttl=1m")
	p.Expect("ready")
	proxy.Down()
	assert.Equal(t, 3, status(t, p))
	assert.Contains(t, p.Stderr(), "may stay taken")
}

func TestLossThatOnlyTheReleaseFindsIsReported(t *testing.T) {
	t.Parallel()
	newSite(t).fails(exit.Lost, "lost", runArgs(`"$LOCKCTL" break k >/dev/null`, "--ttl=1h")...)
}

func TestSignalsPassThrough(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	relayed := []syscall.Signal{
		syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM,
	}
	script := ""
	for _, sig := range relayed {
		script += fmt.Sprintf("trap 'echo %d' %[1]d; ", sig)
	}
	p := s.start(script + "echo ready $$; " + idle)
	command, err := strconv.Atoi(p.Expect("ready"))
	require.NoError(t, err)
	for _, sig := range relayed {
		require.NoError(t, syscall.Kill(p.PID(), sig))
		assert.Equal(t, fmt.Sprintf("%d", sig), p.Receive())
	}
	assert.Equal(t, locker.KindExclusive, s.info().Kind, "the command lives, so the lock is kept")
	require.NoError(t, syscall.Kill(command, syscall.SIGKILL))
	assert.Equal(t, exit.Signal+9, status(t, p))
}

func TestIgnoredHangupStaysIgnored(t *testing.T) {
	t.Parallel()
	cmd := newSite(t).shell(`trap '' HUP; exec "$LOCKCTL" run k -- sh -c 'kill -HUP $PPID $$; echo alive'`)
	assert.Equal(t, result{stdout: "alive\n"}, finish(t, cmd))
}

func TestSignalWhileWaitingLeavesTheQueue(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	hold(t, s.locks, "k")
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		p := s.start("echo ran >&2")
		s.awaitWaiters(1)
		require.NoError(t, syscall.Kill(p.PID(), sig))
		assert.Equal(t, exit.Signal+int(sig), status(t, p))
		assert.Zero(t, s.info().Waiters)
		assert.Empty(t, p.Stderr())
	}
}
