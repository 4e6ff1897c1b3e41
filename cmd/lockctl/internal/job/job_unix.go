//go:build unix

package job

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/locker/locker/cmd/lockctl/internal/exit"
	"github.com/locker/locker/internal/engine/rpc"
)

const defaultShell = "/bin/sh"

var (
	stopSignals    = []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM}
	relayedSignals = append([]os.Signal{unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM}, stopSignals...)
)

// ShellCommand returns the command that runs script in the user's shell.
func ShellCommand(script string) []string {
	return []string{cmp.Or(os.Getenv("SHELL"), defaultShell), "-c", script}
}

// receivers is a set of the processes that have heard of a signal.
type receivers int

const (
	byLockctl receivers = 1 << iota
	byKeeper
	byGroup = byLockctl | byKeeper
)

// job is a running command and its descendants, under a keeper.
//
// The command stays in lockctl's process group, so the terminal, pipelines and
// the shell's job control treat it as if lockctl were not there. The price is
// that its descendants have to be looked up.
type job struct {
	tree
	keeper    *os.Process
	link      io.Writer
	reports   <-chan report // closed when the keeper has exited
	keeperEnd <-chan syscall.WaitStatus

	heard      map[syscall.Signal]receivers // the signals that are not yet settled
	stopSignal os.Signal                    // the latest of stopSignals, if one has come
	terminated bool                         // the whole process group has had SIGTERM
}

func startJob(cmd *exec.Cmd, deadlines deadlines) (*job, error) {
	// A shell that replaced itself with lockctl may have left it children.
	strangers := map[int]bool{}
	addDescendants(strangers, nil)
	adoptOrphans() // in case the keeper is killed
	keeper, link, err := startKeeper(cmd)
	if err != nil {
		return nil, err
	}
	reports, keeperEnd := make(chan report, 16), make(chan syscall.WaitStatus, 1)
	go readReports(link, reports)
	go reap(keeper.Pid, func(status syscall.WaitStatus) { keeperEnd <- status })
	deadlines(func(last time.Time) { order{Deadline: systemClock() + time.Until(last)}.send(link) })

	j := &job{
		tree:   tree{members: map[int]bool{}, strangers: strangers, spared: keeper.Pid},
		keeper: keeper, link: link, reports: reports, keeperEnd: keeperEnd, heard: map[syscall.Signal]receivers{},
	}
	switch first := <-reports; first.kind {
	case failed:
		return nil, syscall.Errno(first.number)
	case started:
		j.command, err = os.FindProcess(first.number)
		return j, err
	}
	j.command = keeper // a signal has ended it, which wait reports
	return j, nil
}

func startKeeper(cmd *exec.Cmd) (keeper *os.Process, link *os.File, err error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, err
	}
	// The keeper inherits its end under whatever number that has. To move it to
	// 3 would replace a descriptor that the user may be passing to the command.
	unix.CloseOnExec(ends[0])
	defer unix.Close(ends[1])
	link = os.NewFile(uintptr(ends[0]), keeperName)
	args := append([]string{keeperName, strconv.Itoa(ends[1]), cmd.Path}, cmd.Args...)
	keeper, err = os.StartProcess(ownProgram(), args, &os.ProcAttr{Env: cmd.Environ(), Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}})
	if err != nil {
		// The cause is only text, or it would be taken for the command's own.
		return nil, nil, errors.Join(errors.New("lockctl could not start itself again: "+err.Error()), link.Close())
	}
	return keeper, link, nil
}

// wait passes signals on until the command has ended, and with children until
// its descendants have. It returns nil if ctx ends first. If the job was cut
// short, what is left of it must be stopped.
func (j *job) wait(ctx context.Context, signals <-chan os.Signal, children bool) (end *exit.Error, cutShort bool) {
	// Children that are waited for are part of the job. If they were stopped, it
	// has not succeeded, whatever the command said.
	awaited := false
	for {
		select {
		case <-ctx.Done():
			j.terminated = false // processes that survived an earlier SIGTERM get another
			return nil, true
		case sig := <-signals:
			j.hear(sig.(syscall.Signal), byLockctl)
		case r, ok := <-j.reports:
			switch {
			case !ok:
				if status := <-j.keeperEnd; status != 0 || end == nil {
					return endOf(status), true
				}
				if awaited && j.stopSignal != nil {
					return exit.Interrupted(j.stopSignal), true
				}
				return end, j.stopSignal != nil
			case r.kind == signalled:
				j.hear(syscall.Signal(r.number), byKeeper)
			case r.kind == settled:
				sig := syscall.Signal(r.number)
				j.relay(sig)
				if end != nil && slices.Contains(stopSignals, os.Signal(sig)) {
					return exit.Interrupted(sig), true // only children were left to hear it
				}
			case r.kind == lapsed:
				return &exit.Error{Code: exit.Lost, Cause: errors.New("the lock was not renewed in time, so the command was killed")}, true
			case r.kind == orphaned:
				awaited = children
			case r.kind == ended:
				end = endOf(syscall.WaitStatus(r.number))
				if awaited && j.stopSignal != nil && end.Code == 0 {
					end = exit.Interrupted(j.stopSignal)
				}
				if cutShort = end.Signal != nil || j.stopSignal != nil; cutShort || !children {
					return end, cutShort
				}
			}
		}
	}
}

func endOf(status syscall.WaitStatus) *exit.Error {
	if status.Signaled() {
		return exit.Interrupted(status.Signal())
	}
	return &exit.Error{Code: status.ExitStatus()}
}

func (j *job) hear(sig syscall.Signal, by receivers) {
	if j.heard[sig] == 0 {
		order{Settle: int64(sig)}.send(j.link)
	}
	j.heard[sig] |= by
	if slices.Contains(stopSignals, os.Signal(sig)) {
		j.stopSignal = sig
	}
	j.terminated = j.terminated || sig == unix.SIGTERM && j.heard[sig] == byGroup
}

// relay passes sig on, unless the command has had it with the rest of the group.
// Many programs take a second one as an order to skip their clean-up.
func (j *job) relay(sig syscall.Signal) {
	if j.heard[sig] != byGroup || !inOurGroup(j.command.Pid) {
		_ = j.command.Signal(sig) // it fails if the command has just ended
	}
	delete(j.heard, sig)
}

func inOurGroup(pid int) bool {
	ours, _ := unix.Getpgid(0)
	its, err := unix.Getpgid(pid)
	return err == nil && its == ours
}

// stop terminates the job's processes, and kills those that outlast ctx.
func (j *job) stop(ctx context.Context) {
	for _, pid := range j.look() {
		if !j.terminated || !inOurGroup(pid) {
			_ = unix.Kill(pid, unix.SIGTERM) // it fails if the process has just ended
		}
	}
	for ctx.Err() == nil && len(j.look()) > 0 {
		rpc.Sleep(ctx, pollInterval)
	}
	j.kill()
}

// close lets what is left of the job carry on by itself.
func (j *job) close() {
	_ = j.keeper.Kill()   // it fails if the keeper had nothing left to keep
	for range j.reports { // they end with the keeper, which must not see lockctl exit
	}
}

// DieOfInterrupt ends lockctl by SIGINT, where it can. A shell stops its script
// at Ctrl-C only if the command dies of it, and carries on after a status of 130.
func DieOfInterrupt() {
	signal.Reset(unix.SIGINT)
	// The first process of a container is immune.
	if self := os.Getpid(); self != 1 && !signal.Ignored(unix.SIGINT) && unix.Kill(self, unix.SIGINT) == nil {
		time.Sleep(killLimit) // another thread may receive it
	}
}
