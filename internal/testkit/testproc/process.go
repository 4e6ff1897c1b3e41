package testproc

import (
	"errors"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// patience bounds every wait that has no timeout of its own.
const patience = 30 * time.Second

// A Process is a running child. Its methods fail the test that started it, so
// call them from that test's goroutine; Kill and Next are safe from any.
type Process struct {
	t      testing.TB
	name   string
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout *output
	stderr *output
	exited chan struct{}
}

// Command starts cmd, whose standard streams must be unset. If the test fails,
// the end of the process's output is logged.
func Command(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	return start(t, filepath.Base(cmd.Path), cmd)
}

func start(t testing.TB, name string, cmd *exec.Cmd) *Process {
	t.Helper()
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	p := &Process{
		t: t, name: name, cmd: cmd,
		stdin: stdin, stdout: newOutput(), stderr: newOutput(),
		exited: make(chan struct{}),
	}
	cmd.Stdout, cmd.Stderr = p.stdout, p.stderr
	cmd.WaitDelay = time.Second // A grandchild may keep the pipes open.
	dieWithParent(cmd)

	started := make(chan error)
	go func() {
		// Linux kills the child when the thread that started it ends, so keep this thread
		// until the child has exited.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // The outcome is in cmd.ProcessState.
			close(p.exited)
		}
	}()
	require.NoError(t, <-started, "start %s", name)

	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			t.Logf("last output of %s (pid %d):\n%s%s", name, p.PID(), p.stdout.tail(10), p.stderr.tail(100))
		}
	})
	return p
}

// PID returns the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Send writes one line to the process's standard input.
func (p *Process) Send(line string) {
	p.t.Helper()
	_, err := io.WriteString(p.stdin, line+"\n")
	require.NoError(p.t, err, "send to %s", p.name)
}

// Next returns the next line of standard output. The error is io.EOF if the
// process has exited and every whole line has been read, and matches
// os.ErrDeadlineExceeded after the timeout. Output is buffered without limit,
// so a process never blocks on a test that does not read. Only one goroutine
// may read at a time.
func (p *Process) Next(timeout time.Duration) (string, error) {
	return p.stdout.next(timeout, p.exited)
}

// Receive is Next for a line that must come, within 30 seconds.
func (p *Process) Receive() string {
	p.t.Helper()
	line, err := p.Next(patience)
	require.NoError(p.t, err, "receive from %s", p.name)
	return line
}

// Expect receives a line that must start with prefix, and returns the rest of
// it without surrounding space.
func (p *Process) Expect(prefix string) string {
	p.t.Helper()
	line := p.Receive()
	rest, ok := strings.CutPrefix(line, prefix)
	require.True(p.t, ok, "%s said %q, want a line that starts with %q", p.name, line, prefix)
	return strings.TrimSpace(rest)
}

// Stderr returns all that the process has written to standard error.
func (p *Process) Stderr() string { return p.stderr.String() }

// Kill ends the process without warning, even if it is frozen, and waits until
// it is gone. Killing a dead process does nothing.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	<-p.exited
}

// Freeze stops the process with SIGSTOP; on Linux it has stopped by the time
// Freeze returns. Where there is no such signal, the test is skipped.
func (p *Process) Freeze() {
	p.t.Helper()
	p.check("freeze", freeze(p.cmd.Process))
}

// Thaw lets a frozen process carry on.
func (p *Process) Thaw() {
	p.t.Helper()
	p.check("thaw", thaw(p.cmd.Process))
}

func (p *Process) check(action string, err error) {
	p.t.Helper()
	if errors.Is(err, errors.ErrUnsupported) {
		p.t.Skipf("cannot %s a process on %s", action, runtime.GOOS)
	}
	require.NoError(p.t, err, "%s %s", action, p.name)
}

// Wait closes the process's standard input and gives it 30 seconds to exit.
// It returns nil for status 0, and otherwise an error that wraps an
// [*exec.ExitError] and quotes standard error.
func (p *Process) Wait() error {
	p.t.Helper()
	_ = p.stdin.Close()
	select {
	case <-p.exited:
	case <-time.After(patience):
		p.t.Fatalf("%s did not exit within %v", p.name, patience)
	}
	if state := p.cmd.ProcessState; !state.Success() {
		return fmt.Errorf("%s: %w\n%s", p.name, &exec.ExitError{ProcessState: state}, p.Stderr())
	}
	return nil
}
