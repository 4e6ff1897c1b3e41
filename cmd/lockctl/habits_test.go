//go:build unix

package main

import (
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/cmd/lockctl/internal/exit"
)

func TestFlocksFlags(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	assert.Equal(t, "a -n -- --help\n", s.output("run", "-x", "k", "echo", "a", "-n", "--", "--help"))
	assert.Equal(t, "K\n", s.output("run", "-e", "k", "-c", "echo $LOCK_KEY | tr k K"))
	assert.Equal(t, 3, s.lockctl("run", "-E", "9", "--command", "exit 3", "k").code)

	hold(t, s.locks, "k", locker.Shared())
	s.fails(exit.Busy, "busy", runArgs("echo ran", "-xn")...)
	s.fails(9, "busy", runArgs("echo ran", "--nonblock", "-E", "9")...)
	s.fails(0, "busy", runArgs("echo ran", "--timeout", "0.2", "--conflict-exit-code=0")...)
}

func TestQuietHidesOnlyABusyLock(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	hold(t, s.locks, "k", locker.WithPermits(1))
	assert.Equal(t, result{code: exit.Busy}, s.lockctl(runArgs("echo ran", "-nq")...))
	assert.Equal(t, result{}, s.lockctl(runArgs("echo ran", "-q", "-w", "0.2", "-E0")...))
	s.fails(exit.Usage, "permits", runArgs("echo ran", "-nq", "-E0", "--permits=2")...)
}

func TestVerbose(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	lock := hold(t, s.locks, "k", locker.WithMetadata("ann"))
	p := detach(t, s.shell(`exec "$LOCKCTL" run --verbose k -- true 2>&1`))
	p.Expect(`lockctl: waiting: lock is busy: "k" is held by "ann"`)
	require.NoError(t, lock.Unlock())
	assert.Regexp(t, `^lockctl: took "k" after \S+s, with fence \d+$`, p.Receive())
	p.Expect(`lockctl: held "k" for`)
	assert.Zero(t, status(t, p))
}

func TestScriptWithNoInterpreterLineRuns(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "plain")
	require.Zero(t, finish(t, exec.Command("sh", "-c", `echo 'echo "$1" $LOCK_KEY' >"$0"; chmod +x "$0"`, path)).code)
	assert.Equal(t, "a; b k\n", newSite(t).output("run", "k", "--", path, "a; b"))
}

func TestOpenFilesReachTheCommand(t *testing.T) {
	t.Parallel()
	cmd := newSite(t).shell(`exec "$LOCKCTL" run k -c 'echo three >&3; echo four >&4' 3>&1 4>&2`)
	assert.Equal(t, result{stdout: "three\n", stderr: "four\n"}, finish(t, cmd))
}

func TestHolderIsNamedWithoutItsArguments(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	p := s.start(untilEOF+" # hunter2", "--label", "nightly run")
	p.Expect("ready")
	holder := decode[record](t, s.output("inspect", "--json", "k")).Holders[0]
	assert.Regexp(t, `^host=\S+ pid=\d+ user=\S+ program=sh label="nightly run"$`, holder.Metadata)
	require.NotNil(t, holder.Held)
	assert.Less(t, *holder.Held, patience.Milliseconds())
	assert.Zero(t, status(t, p))
}

func TestOnceCountsOnlySuccess(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	assert.Equal(t, result{code: 3, stdout: "ran\n"}, s.lockctl(runArgs("echo ran; exit 3", "--once=1d")...))
	s.fails(exit.Lost, "--max-hold", runArgs("trap 'exit 0' TERM; sleep 60 & wait", "--once=1d", "--max-hold=0.2")...)

	first := s.start(untilEOF, "--once=1d")
	first.Expect("ready")
	s.fails(exit.Busy, "busy", runArgs("echo ran", "--once=1d", "-n")...)
	second := s.start("exit 4", "--once=1d")
	s.awaitWaiters(1)
	assert.Equal(t, []int{0, 0}, []int{status(t, first), status(t, second)})

	assert.Empty(t, s.output(runArgs("echo ran", "--once=1d")...))
	s.fails(0, "already done", runArgs("echo ran", "--once=1d", "--verbose")...)
	assert.Equal(t, "ran\n", s.output(runArgs("echo ran")...))
}

func TestKeyWithNoExpiryIsALoudError(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	require.NoError(t, s.rdb.Set(t.Context(), "k", "data", 0).Err())
	for _, flags := range [][]string{{"-n"}, {"-w", "1h"}, {}, {"--shared"}, {"--permits=2"}, {"-n", "--once=1h"}} {
		s.fails(exit.Usage, "no expiry", runArgs("echo ran", append(flags, "-q", "-E0")...)...)
	}
	assert.Equal(t, "data", s.rdb.Get(t.Context(), "k").Val())
}

func TestKeyThatLosesItsExpiryEndsTheWait(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	require.NoError(t, s.rdb.Set(t.Context(), "k", "data", time.Hour).Err())
	p := s.start("echo ran", "-q", "-E0")
	s.awaitWaiters(1)
	require.NoError(t, s.rdb.Persist(t.Context(), "k").Err())
	assert.Equal(t, exit.Usage, status(t, p))
	assert.Contains(t, p.Stderr(), "no expiry")
	assert.Zero(t, s.info().Waiters)
}
