package job

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"github.com/locker/locker/cmd/lockctl/internal/exit"
)

var (
	stopSignals    = []os.Signal{os.Interrupt, syscall.SIGTERM}
	relayedSignals = stopSignals
)

// DieOfInterrupt does nothing, since Windows has only exit codes.
func DieOfInterrupt() {}

// ServeAsKeeper does nothing, since a job has no keeper here.
func ServeAsKeeper() {}

// ShellCommand returns the command that runs script in the user's shell.
func ShellCommand(script string) []string {
	return []string{cmp.Or(os.Getenv("COMSPEC"), "cmd"), "/c", script}
}

// job is a running command and its descendants.
type job struct {
	ended   <-chan *exit.Error
	command *os.Process
}

// startJob ignores the deadlines, since there is no keeper to enforce them.
func startJob(cmd *exec.Cmd, _ deadlines) (*job, error) {
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	ended := make(chan *exit.Error, 1)
	go func() {
		_ = cmd.Wait() // its finding is the exit code
		ended <- &exit.Error{Code: cmd.ProcessState.ExitCode()}
	}()
	return &job{ended, cmd.Process}, nil
}

// wait returns nil if ctx ends before the command. It passes no signal on, since
// a console tells all of its processes itself.
func (j *job) wait(ctx context.Context, _ <-chan os.Signal, _ bool) (end *exit.Error, cutShort bool) {
	select {
	case <-ctx.Done():
		return nil, true
	case end := <-j.ended:
		return end, false
	}
}

// stop kills the job's processes at once, since Windows has no SIGTERM.
func (j *job) stop(context.Context) {
	if exec.Command("taskkill", "/T", "/F", "/PID", strconv.Itoa(j.command.Pid)).Run() != nil {
		_ = j.command.Kill()
	}
}

func (*job) close() {}
