//go:build unix

package main

import (
	"context"
	"errors"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

var relayedSignals = []os.Signal{
	unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM,
}

const (
	pollInterval = 10 * time.Millisecond
	// killLimit bounds the wait for a process that SIGKILL does not end: one
	// that is stuck in the kernel, or that is now another user's.
	killLimit = 2 * time.Second
)

// dieOfInterrupt ends lockctl by SIGINT, where it can. A shell stops its script
// at Ctrl-C only if the command dies of it, and carries on after a status of 130.
func dieOfInterrupt() {
	signal.Reset(unix.SIGINT)
	// The first process of a container is immune.
	if self := os.Getpid(); self != 1 && !signal.Ignored(unix.SIGINT) && unix.Kill(self, unix.SIGINT) == nil {
		time.Sleep(killLimit) // another thread may receive it
	}
}

// job is a running command and its descendants.
//
// The command stays in lockctl's process group, so the terminal, pipelines and
// the shell's job control treat it as if lockctl were not there. The price is
// that its descendants have to be looked up.
type job struct {
	ended <-chan *exitError

	command   *os.Process
	members   map[int]bool // those of its processes that were last seen alive
	strangers map[int]bool // the descendants that lockctl had before it
}

func startJob(cmd *exec.Cmd) (*job, error) {
	// A shell that replaced itself with lockctl may have left it children.
	strangers := map[int]bool{}
	addDescendants(strangers, nil)
	tieToParent(cmd)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	ended := make(chan *exitError, 1)
	go reap(cmd.Process.Pid, ended)
	return &job{ended: ended, command: cmd.Process, members: map[int]bool{}, strangers: strangers}, nil
}

// reap reports the end of the process pid. It also collects the orphans that
// lockctl adopts, which would otherwise pile up as zombies.
func reap(pid int, ended chan<- *exitError) {
	for {
		var status syscall.WaitStatus
		child, err := syscall.Wait4(-1, &status, 0, nil)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return // no child is left
		case child != pid:
		case status.Signaled():
			ended <- interrupted(status.Signal())
		default:
			ended <- &exitError{code: status.ExitStatus()}
		}
	}
}

// relay passes sig on, unless the command has had it from the keyboard too.
// Many programs take a second Ctrl-C as an order to skip their clean-up.
func (j *job) relay(sig os.Signal) {
	if (sig == unix.SIGINT || sig == unix.SIGQUIT) && j.inForeground() {
		return
	}
	_ = j.command.Signal(sig) // it fails if the command has just ended
}

// inForeground reports whether the keyboard's signals reach both lockctl and
// the command.
func (j *job) inForeground() bool {
	tty, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer tty.Close()
	foreground, err := unix.IoctlGetInt(int(tty.Fd()), unix.TIOCGPGRP)
	ours, _ := unix.Getpgid(0)
	its, _ := unix.Getpgid(j.command.Pid)
	return err == nil && ours == foreground && its == foreground
}

// stop terminates the job's processes, and kills those that outlast the end of
// ctx by grace.
func (j *job) stop(ctx context.Context, grace time.Duration) {
	// Looking for processes takes time, which must come out of the grace.
	ended := make(chan time.Time, 1)
	defer context.AfterFunc(ctx, func() { ended <- time.Now() })()
	j.signal(unix.SIGTERM)
	var deadline time.Time
	for deadline.IsZero() {
		select {
		case end := <-ended:
			deadline = end.Add(grace)
		case <-time.After(pollInterval):
			if !j.signal(0) {
				deadline = time.Now()
			}
		}
	}
	for time.Now().Before(deadline) && j.signal(0) {
		time.Sleep(min(pollInterval, time.Until(deadline)))
	}
	j.signalKnown(unix.SIGKILL) // there is no time left to look first
	// A process may start another just before it dies, so look again.
	for deadline = time.Now().Add(killLimit); j.signal(unix.SIGKILL) && time.Now().Before(deadline); {
		time.Sleep(pollInterval)
	}
}

// signal sends sig to each of the job's processes, and reports whether there
// were any. Signal 0 only looks.
func (j *job) signal(sig syscall.Signal) bool {
	addDescendants(j.members, j.strangers)
	return j.signalKnown(sig)
}

func (j *job) signalKnown(sig syscall.Signal) bool {
	alive := j.command.Signal(sig) == nil
	for pid := range j.members {
		if pid != j.command.Pid {
			_ = unix.Kill(pid, sig) // it fails if the process has just ended
			alive = true
		}
	}
	return alive
}

// addDescendants drops the dead from known, and adds the descendants of the rest
// and of lockctl, but not through strangers. They have to be remembered, since
// only on Linux does an orphan remain our descendant.
func addDescendants(known, strangers map[int]bool) {
	parentOf, self := parents(), os.Getpid()
	maps.DeleteFunc(known, func(pid int, _ bool) bool { return parentOf[pid] == 0 })
	for found := true; found; {
		found = false
		for pid, parent := range parentOf {
			if !known[pid] && (known[parent] || parent == self && !strangers[pid]) {
				known[pid], found = true, true
			}
		}
	}
}
