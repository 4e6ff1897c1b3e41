package main

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/locker/locker"
	"github.com/locker/locker/cmd/lockctl/internal/exit"
)

const ctrlC = "\x03"

// terminal is the user's side of a pseudo-terminal that controls a command.
type terminal struct {
	t      *testing.T
	cmd    *exec.Cmd
	master *os.File
	unread string
}

func onTerminal(t *testing.T, cmd *exec.Cmd) *terminal {
	t.Helper()
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	require.NoError(t, err)
	master := os.NewFile(uintptr(fd), "ptmx")
	t.Cleanup(func() { master.Close() })
	require.NoError(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	require.NoError(t, err)
	tty, err := os.OpenFile("/dev/pts/"+strconv.Itoa(number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	defer tty.Close()

	cmd.Stdin, cmd.Stdout, cmd.Stderr = tty, tty, tty
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it
	return &terminal{t: t, cmd: cmd, master: master}
}

func (u *terminal) press(keys string) {
	_, err := u.master.WriteString(keys)
	require.NoError(u.t, err)
}

// await reads up to text, and returns what came before it.
func (u *terminal) await(text string) (before string) {
	u.t.Helper()
	require.NoError(u.t, u.master.SetReadDeadline(time.Now().Add(patience)))
	buffer := make([]byte, 4096)
	for !strings.Contains(u.unread, text) {
		n, err := u.master.Read(buffer)
		require.NoError(u.t, err, "waiting for %q after %q", text, u.unread)
		u.unread += string(buffer[:n])
	}
	before, u.unread, _ = strings.Cut(u.unread, text)
	return before
}

func (u *terminal) status() int {
	_ = u.cmd.Wait() // its finding is the exit code
	return shellStatus(u.cmd.ProcessState)
}

func TestCommandReadsTheTerminal(t *testing.T) {
	t.Parallel()
	user := onTerminal(t, newSite(t).shell(`
		"$LOCKCTL" run k -- sh -c 'read a; echo stdin=$a'
		"$LOCKCTL" run k -- sh -c 'read b </dev/tty; echo tty=$b' </dev/null 2>&1 | cat
		read c; echo shell=$c`))
	for _, reader := range []string{"stdin", "tty", "shell"} {
		user.press("yes\n")
		user.await(reader + "=yes")
	}
	assert.Zero(t, user.status())
}

func TestCtrlCArrivesOnce(t *testing.T) {
	t.Parallel()
	script := `trap 'echo interrupted' INT; trap 'echo done; exit 7' TERM; echo ready; ` + idle
	user := onTerminal(t, newSite(t).command(runArgs(script, "--ttl=1m")...))
	user.await("ready")

	// With lockctl stopped, a second interrupt could not merge with the first.
	lockctl := user.cmd.Process
	require.NoError(t, lockctl.Signal(unix.SIGSTOP))
	require.NoError(t, unix.Waitid(unix.P_PID, lockctl.Pid, new(unix.Siginfo), unix.WSTOPPED|unix.WNOWAIT, nil))
	user.press(ctrlC)
	user.await("interrupted")
	require.NoError(t, lockctl.Signal(unix.SIGCONT))
	time.Sleep(300 * time.Millisecond) // for the interrupt that must not come
	require.NoError(t, lockctl.Signal(unix.SIGTERM))

	assert.NotContains(t, user.await("done"), "interrupted")
	assert.Equal(t, 7, user.status())
}

func TestCtrlCReachesACommandThatLeftTheForeground(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	user := onTerminal(t, s.command("run", "k", "--", "setsid", "sh", "-c", "echo ready; exec sleep 60"))
	user.await("ready")
	user.press(ctrlC)
	assert.Equal(t, exit.Signal+2, user.status())
	assert.Equal(t, locker.KindFree, s.info().Kind)
}

func TestLongWaitNamesTheHolderOnATerminal(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	hold(t, s.locks, "k", locker.WithMetadata("host=db1 pid=7"))
	user := onTerminal(t, s.command(runArgs("echo ran")...))
	user.await(`lockctl: waiting: lock is busy: "k" is held by "host=db1 pid=7"`)

	user.press(ctrlC)
	assert.Equal(t, exit.Signal+2, user.status())
	assert.Zero(t, s.info().Waiters)
}

func TestCtrlCStopsTheScriptThatRanLockctl(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("bash"); err != nil {
		t.Skip("needs bash, which stops only if its command dies of the interrupt")
	}
	s := newSite(t)
	interrupt := func(prompt string) {
		user := onTerminal(t, s.shell(`exec bash -c '"$LOCKCTL" run k -- sh -c "echo ready; exec sleep 60"; exit 0'`))
		user.await(prompt)
		user.press(ctrlC)
		assert.Equal(t, exit.Signal+2, user.status(), prompt)
	}
	interrupt("ready")
	hold(t, s.locks, "k")
	interrupt("waiting")
}
