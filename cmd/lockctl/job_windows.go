package main

import (
	"context"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"
)

var relayedSignals = []os.Signal{os.Interrupt, syscall.SIGTERM}

// dieOfInterrupt does nothing, since Windows has only exit codes.
func dieOfInterrupt() {}

// job is a running command and its descendants.
type job struct {
	ended   <-chan *exitError
	command *os.Process
}

func startJob(cmd *exec.Cmd) (*job, error) {
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	ended := make(chan *exitError, 1)
	go func() {
		_ = cmd.Wait() // its finding is the exit code
		ended <- &exitError{code: cmd.ProcessState.ExitCode()}
	}()
	return &job{ended, cmd.Process}, nil
}

// relay does nothing, since a console tells all of its processes itself.
func (*job) relay(os.Signal) {}

// stop kills the job's processes at once, since Windows has no SIGTERM.
func (j *job) stop(context.Context, time.Duration) {
	if exec.Command("taskkill", "/T", "/F", "/PID", strconv.Itoa(j.command.Pid)).Run() != nil {
		_ = j.command.Kill()
	}
}
