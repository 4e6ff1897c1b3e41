package main

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/internal/faultproxy"
	"github.com/locker/locker/internal/testproc"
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
	t.Parallel()
	s := newSite(t)
	p := s.start(stubborn)
	pids := expectRunning(t, p, 4)

	s.output("break", "k")
	p.Expect("terminated")
	assert.Equal(t, exitLost, status(t, p))
	assert.Contains(t, p.Stderr(), "lost")
	assert.Empty(t, running(pids))
}

func TestToldFirstJobIsDeadBeforeARivalHasTheLock(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	proxy := faultproxy.Start(t, s.url)
	p := s.start(stubborn, "--redis", proxy.Addr)
	pids := expectRunning(t, p, 4)

	proxy.Silence()
	lock, err := s.locks.Lock(t.Context(), "k", locker.WithWait(patience))
	require.NoError(t, err)
	assert.Empty(t, running(pids))
	require.NoError(t, lock.Unlock())
	assert.Equal(t, exitLost, status(t, p))
}

func TestChildrenOfASignalledCommandDoNotOutliveTheLock(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	p := s.start("sleep 60 & echo pids $!; wait")
	pids := expectRunning(t, p, 1)

	require.NoError(t, syscall.Kill(p.PID(), syscall.SIGTERM))
	assert.Equal(t, exitSignal+15, status(t, p))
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
	assert.Equal(t, exitSignal+15, status(t, p))
}

func TestOtherProcessesAreLeftAlone(t *testing.T) {
	t.Parallel()
	const bystander = `sleep 60 >/dev/null 2>&1 & echo $!`
	for name, script := range map[string]string{
		"a child from before the job": bystander + `; exec "$LOCKCTL" run k -- sh -c 'kill -9 $$'`,
		// The subshell ends when the job has opened the pipe, and lockctl adopts its child.
		"a grandchild from before the job": `mkfifo born started; (` + bystander + `; : >born; : <started) & : <born
			exec "$LOCKCTL" run k -- sh -c ": >started; while kill -0 $! 2>/dev/null; do sleep 0.01; done; kill -9 \$\$"`,
		"a daemon of a job that succeeded": `exec "$LOCKCTL" run k -- sh -c '` + bystander + `'`,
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

func TestCommandDiesWithAKilledLockctl(t *testing.T) {
	t.Parallel()
	p := newSite(t).start("trap '' TERM HUP; echo pids $$; exec sleep 60")
	pids := expectRunning(t, p, 1)
	require.NoError(t, syscall.Kill(p.PID(), syscall.SIGKILL))
	require.Eventually(t, func() bool { return running(pids) == nil }, patience, 10*time.Millisecond)
}
