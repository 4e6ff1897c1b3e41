package main

import (
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/cmd/lockctl/internal/exit"
	"github.com/locker/locker/internal/testkit/faultproxy"
	"github.com/locker/locker/internal/testkit/testproc"
)

// stubborn prints the ids of a shell and of three descendants that ignore
// SIGTERM: a child, an orphan, and one in a session of its own.
const stubborn = `trap '' TERM
sleep 60 & child=$!
orphan=$(sleep 60 >/dev/null & echo $!)
setsid sleep 60 & daemon=$!
trap 'echo terminated' TERM
echo pids $$ $child $orphan $daemon
wait; wait`

// running returns those of the ids in a line whose processes are alive.
func running(pids string) (alive []string) {
	for pid := range strings.FieldsSeq(pids) {
		if stat, err := os.ReadFile("/proc/" + pid + "/stat"); err == nil && !strings.Contains(string(stat), ") Z ") {
			alive = append(alive, pid)
		}
	}
	return alive
}

func expectRunning(t *testing.T, p *testproc.Process, n int) (pids string) {
	t.Helper()
	pids = p.Expect("pids")
	require.Len(t, running(pids), n)
	return pids
}

func TestLossTerminatesAndThenKillsTheWholeJob(t *testing.T) {
	slow(t)
	s := newSite(t)
	p := s.start(stubborn)
	pids := expectRunning(t, p, 4)

	s.output("break", "k")
	p.Expect("terminated")
	assert.Equal(t, exit.Lost, status(t, p))
	assert.Contains(t, p.Stderr(), "lost")
	assert.Empty(t, running(pids))
}

func TestToldFirstJobIsDeadBeforeARivalHasTheLock(t *testing.T) {
	slow(t)
	s := newSite(t)
	proxy := faultproxy.Start(t, s.url)
	p := s.start(stubborn, "--redis", proxy.Addr)
	pids := expectRunning(t, p, 4)

	proxy.Silence()
	lock, err := s.locks.Lock(t.Context(), "k", locker.WithWait(patience))
	require.NoError(t, err)
	assert.Empty(t, running(pids))
	require.NoError(t, lock.Unlock())
	assert.Equal(t, exit.Lost, status(t, p))
}

func TestChildrenOfASignalledCommandDoNotOutliveTheLock(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	p := s.start("sleep 60 & echo pids $!; wait")
	pids := expectRunning(t, p, 1)

	require.NoError(t, syscall.Kill(p.PID(), syscall.SIGTERM))
	assert.Equal(t, exit.Signal+15, status(t, p))
	assert.Empty(t, running(pids))
	assert.Equal(t, locker.KindFree, s.info().Kind)
}

func TestChildrenOfASignalledCommandCleanUpUnderTheLock(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	// The clean-up takes longer than the grace after a loss.
	p := s.start(`(trap 'sleep 1; "$LOCKCTL" list | grep -o exclusive; exit' TERM; echo ready; ` + idle + `) & wait`)
	p.Expect("ready")

	require.NoError(t, syscall.Kill(p.PID(), syscall.SIGTERM))
	p.Expect("exclusive")
	assert.Equal(t, exit.Signal+15, status(t, p))
}

func TestOtherProcessesAreLeftAlone(t *testing.T) {
	t.Parallel()
	const bystander = `sleep 60 >/dev/null 2>&1 & echo $!`
	for name, script := range map[string]string{
		"a child from before the job": bystander + `; exec "$LOCKCTL" run k -- sh -c 'kill -9 $$'`,
		// The subshell ends when the job has opened the pipe, and lockctl adopts its child.
		"a grandchild from before the job": `mkfifo born started; (` + bystander + `; : >born; : <started) & : <born
			exec "$LOCKCTL" run k -- sh -c ": >started; while kill -0 $! 2>/dev/null; do sleep 0.01; done; kill -9 \$\$"`,
		"a daemon of a job with -o": `exec "$LOCKCTL" run -o k -- sh -c '` + bystander + `'`,
	} {
		cmd := newSite(t).shell(script)
		cmd.Dir = t.TempDir()
		alive := running(finish(t, cmd).stdout)
		require.Len(t, alive, 1, name)
		pid, err := strconv.Atoi(alive[0])
		require.NoError(t, err)
		require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	}
}

func TestOrphansAreReaped(t *testing.T) {
	t.Parallel()
	p := newSite(t).start("(sleep 0.1 & echo orphan $!); cat; exit 3")
	proc := "/proc/" + p.Expect("orphan")
	require.Eventually(t, func() bool { _, err := os.Stat(proc); return err != nil }, patience, 10*time.Millisecond)
	assert.Equal(t, 3, status(t, p))
}

func TestWholeJobDiesWithAKilledLockctl(t *testing.T) {
	t.Parallel()
	p := newSite(t).start(stubborn)
	pids := expectRunning(t, p, 4)
	require.NoError(t, syscall.Kill(p.PID(), syscall.SIGKILL))
	require.Eventually(t, func() bool { return running(pids) == nil }, patience, 10*time.Millisecond)
}

func TestWholeJobDiesWithAKilledKeeper(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	p := s.start("echo keeper $PPID; "+stubborn, "--grace=0")
	keeper, err := strconv.Atoi(p.Expect("keeper"))
	require.NoError(t, err)
	pids := expectRunning(t, p, 4)

	require.NoError(t, syscall.Kill(keeper, syscall.SIGKILL))
	assert.Equal(t, exit.Signal+9, status(t, p))
	assert.Empty(t, running(pids))
	assert.Equal(t, locker.KindFree, s.info().Kind)
}

func TestWorkerOfAShellThatTrapsTheSignalDoesNotOutliveTheLock(t *testing.T) {
	t.Parallel()
	for name, sign := range map[string]int{"lockctl": 1, "its group": -1} {
		p := newSite(t).start(`trap 'exit 3' TERM; setsid sleep 60 & echo pids $!; wait`)
		pids := expectRunning(t, p, 1)
		require.NoError(t, syscall.Kill(sign*p.PID(), syscall.SIGTERM))
		assert.Equal(t, 3, status(t, p), name)
		assert.Empty(t, running(pids), name)
	}
}

// echoSignals prints the signals that it gets. It reads in place of a sleep,
// which a signal to the group would kill.
const echoSignals = `trap 'echo TERM' TERM; trap 'echo USR1' USR1; trap 'echo USR2; exit' USR2; echo ready $$; while :; do read x; done`

// mark returns once lockctl has dealt with all earlier signals.
func mark(t *testing.T, p *testproc.Process) {
	t.Helper()
	require.NoError(t, syscall.Kill(p.PID(), syscall.SIGUSR1))
	p.Expect("USR1")
}

func TestSignalToTheGroupArrivesOnce(t *testing.T) {
	t.Parallel()
	p := newSite(t).start(echoSignals)
	p.Expect("ready")
	mark(t, p)
	for range 3 {
		require.NoError(t, syscall.Kill(-p.PID(), syscall.SIGTERM))
		p.Expect("TERM")
		mark(t, p)
		mark(t, p)
	}
	require.NoError(t, syscall.Kill(p.PID(), syscall.SIGUSR2))
	p.Expect("USR2")
}

func TestSignalToTheGroupReachesAWorkerOnce(t *testing.T) {
	t.Parallel()
	worker := `trap 'echo TERM; got=1' TERM; echo ready; until [ "$got" ]; do read x; done; sleep 1; echo done`
	s := newSite(t)
	s.env = []string{"WORKER=" + worker}
	p := s.start(`trap 'echo USR1' USR1; exec 3<&0; sh -c "$WORKER" <&3 & while :; do wait; done`)
	p.Expect("ready")
	mark(t, p)
	require.NoError(t, syscall.Kill(-p.PID(), syscall.SIGTERM))
	p.Expect("TERM")
	p.Expect("done")
	assert.Equal(t, exit.Signal+15, status(t, p))
}

func TestSignalToTheKeeperAloneIsPassedOn(t *testing.T) {
	t.Parallel()
	p := newSite(t).start("echo keeper $PPID; " + echoSignals)
	keeper, err := strconv.Atoi(p.Expect("keeper"))
	require.NoError(t, err)
	p.Expect("ready")
	mark(t, p)
	require.NoError(t, syscall.Kill(keeper, syscall.SIGUSR2))
	p.Expect("USR2")
}

func TestLockIsKeptForDescendants(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	const daemon = `exec 3<&0; setsid cat <&3 & echo pids $! $$; exit 3`
	start := func(flags ...string) (*testproc.Process, string) {
		p := s.start(daemon, flags...)
		pids := p.Expect("pids")
		require.Eventually(t, func() bool { return len(running(pids)) == 1 }, patience, 10*time.Millisecond)
		s.fails(exit.Busy, "busy", runArgs("echo ran", "--wait=0.5")...)
		return p, pids
	}

	p, _ := start()
	assert.Equal(t, 3, status(t, p))

	p, pids := start("--wait-children")
	require.NoError(t, syscall.Kill(p.PID(), syscall.SIGTERM))
	require.Eventually(t, func() bool { return s.info().Kind == locker.KindFree }, patience, 10*time.Millisecond)
	assert.Empty(t, running(pids))
	assert.Equal(t, exit.Signal+15, status(t, p))
}

func TestChildrenThatWereStoppedAreNoSuccess(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		script        string
		sign, running int
	}{
		"killed with the group": {`sleep 60 & echo pids $! $$`, -1, 1},
		"stopped by lockctl":    {`trap 'exit 0' TERM; sleep 60 & echo pids $! $$; wait`, 1, 2},
	} {
		s := newSite(t)
		p := s.start(c.script, "--once=1h")
		pids := p.Expect("pids")
		require.Eventually(t, func() bool { return len(running(pids)) == c.running }, patience, 10*time.Millisecond)
		s.fails(exit.Busy, "busy", runArgs("echo ran", "--wait=0.3")...)

		require.NoError(t, syscall.Kill(c.sign*p.PID(), syscall.SIGTERM))
		assert.Equal(t, exit.Signal+15, status(t, p), name)
		assert.Equal(t, "ran\n", s.output(runArgs("echo ran", "--once=1h")...), name)
	}
}

func TestMaxHoldStopsTheJobUnderTheLock(t *testing.T) {
	slow(t)
	s := newSite(t)
	p := s.start(stubborn, "--max-hold=2", "--grace=2")
	pids := expectRunning(t, p, 4)
	p.Expect("terminated")
	lock, err := s.locks.Lock(t.Context(), "k", locker.WithWait(patience))
	require.NoError(t, err)
	assert.Empty(t, running(pids))
	require.NoError(t, lock.Unlock())
	assert.Equal(t, exit.Lost, status(t, p))
	assert.Contains(t, p.Stderr(), "--max-hold of 2s")
}

func TestGraceAfterALossEndsBeforeARivalHasTheLock(t *testing.T) {
	slow(t)
	s := newSite(t)
	proxy := faultproxy.Start(t, s.url)
	// The clean-up takes longer than the default grace, and then hangs.
	p := s.start(`trap 'sleep 0.6; echo cleaned up' TERM; echo pids $$; while :; do read x; done`,
		"--redis", proxy.Addr, "--ttl=6", "--grace=1h")
	pids := expectRunning(t, p, 1)

	proxy.Silence()
	lock, err := s.locks.Lock(t.Context(), "k", locker.WithWait(patience))
	require.NoError(t, err)
	assert.Empty(t, running(pids))
	require.NoError(t, lock.Unlock())
	p.Expect("cleaned up")
	assert.Equal(t, exit.Lost, status(t, p))
}

func TestGraceDoesNotStopAJobWhoseLockIsRenewed(t *testing.T) {
	slow(t)
	assert.Equal(t, "ran\n", newSite(t).output(runArgs("sleep 4; echo ran", "--ttl=4", "--grace=1h")...))
}

func TestNestedRunSaysThatItWaitsForItsAncestor(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	p := s.start(`"$LOCKCTL" run k -- echo inner 2>&1 & cat`, "--close")
	p.Expect(`lockctl: "k" is held by a lockctl that this one runs under`)
	assert.Zero(t, status(t, p))
	p.Expect("inner")

	// Here the other permit's holder can make room.
	hold(t, s.locks, "pool", locker.WithPermits(2))
	nested := s.lockctl("run", "--permits=2", "pool", "-c", `"$LOCKCTL" run --permits=2 -w 1 pool -- true`)
	assert.Equal(t, exit.Busy, nested.code)
	assert.NotContains(t, nested.stderr, "runs under")
}

func TestOnceLeavesNoRecordAfterASignalToStop(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	run := func(sig syscall.Signal, sign int) string {
		p := s.start(`trap 'exit 0' HUP INT QUIT TERM USR1; echo ready; read x`, "--once=1h")
		p.Expect("ready")
		require.NoError(t, syscall.Kill(sign*p.PID(), sig))
		_, err := p.Next(patience)
		require.ErrorIs(t, err, io.EOF)
		assert.Zero(t, status(t, p), sig)
		return p.Stderr()
	}
	for _, sig := range []syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM} {
		for name, sign := range map[string]int{"lockctl": 1, "its group": -1} {
			assert.Contains(t, run(sig, sign), "not remembered as done")
			require.Zero(t, s.info().Remembered, "%v to %s", sig, name)
		}
	}
	assert.Empty(t, run(syscall.SIGUSR1, 1))
	assert.Positive(t, s.info().Remembered)
}

func TestJobOfAStoppedLockctlIsDeadBeforeARivalHasTheLock(t *testing.T) {
	slow(t)
	for name, c := range map[string]struct {
		script  string
		running int
	}{
		"the command":      {stubborn, 4},
		"only descendants": {`setsid sleep 60 & echo pids $!`, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			p := s.start(c.script, "--once=1h")
			pids := expectRunning(t, p, c.running)

			p.Freeze()
			lock, err := s.locks.Lock(t.Context(), "k", locker.WithWait(patience))
			require.NoError(t, err)
			assert.Empty(t, running(pids))
			require.NoError(t, lock.Unlock())
			p.Thaw()
			assert.Equal(t, exit.Lost, status(t, p))
			assert.Zero(t, s.info().Remembered)
		})
	}
}

func TestKeeperThatWasPausedLearnsOfRenewals(t *testing.T) {
	slow(t)
	p := newSite(t).start("echo keeper $PPID; "+echoSignals, "--ttl=4")
	keeper, err := strconv.Atoi(p.Expect("keeper"))
	require.NoError(t, err)
	p.Expect("ready")
	mark(t, p)
	require.NoError(t, syscall.Kill(keeper, syscall.SIGSTOP))
	time.Sleep(4 * time.Second) // past the last deadline that it has read
	require.NoError(t, syscall.Kill(keeper, syscall.SIGCONT))
	mark(t, p)
	require.NoError(t, syscall.Kill(p.PID(), syscall.SIGUSR2))
	p.Expect("USR2")
}
