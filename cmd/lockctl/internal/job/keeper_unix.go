//go:build unix

package job

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/locker/locker/cmd/lockctl/internal/exit"
)

// The keeper is a second process of this program, between lockctl and the
// command. It does three things that lockctl cannot do for itself.
//
// It outlives a lockctl that is killed, and kills the whole job.
//
// It runs while lockctl is stopped, and kills the job before the lease can lapse.
//
// It shares lockctl's process group, so a signal that both receive was sent to
// the group, and the command has had it too. Nothing else tells a Go program
// whom a signal was addressed to.

// keeperName is the keeper's argv[0]. It lacks "lockctl", so that a pkill by
// that name is seen as what it is: a signal for lockctl alone.
const keeperName = "lock-keeper"

// ServeAsKeeper does not return if this process was started as a keeper.
func ServeAsKeeper() {
	if len(os.Args) < 4 || os.Args[0] != keeperName {
		return
	}
	fd, err := strconv.Atoi(os.Args[1])
	if err != nil {
		os.Exit(exit.Usage)
	}
	unix.CloseOnExec(fd)
	nameProcess(keeperName)
	keep(os.NewFile(uintptr(fd), "lockctl"), os.Args[2], os.Args[3:])
	os.Exit(0)
}

// keep runs a command, and returns when it and all that it left have ended.
func keep(link *os.File, path string, args []string) {
	tell := func(kind reportKind, number int) {
		fmt.Fprintln(link, kind, number) // if lockctl is gone, the read says so
	}
	signals := CatchSignals()
	adoptOrphans()
	first, err := readOrder(link)
	if err != nil || first.Deadline <= systemClock() {
		tell(failed, int(unix.ETIMEDOUT))
		return
	}
	command, err := spawn(path, args)
	if err != nil {
		errno, _ := errors.AsType[syscall.Errno](err)
		tell(failed, int(errno))
		return
	}
	for len(signals) > 0 {
		<-signals // it may have come before the command started, so lockctl must pass it on
	}
	tell(started, command.Pid)

	go func() {
		for sig := range signals {
			tell(signalled, int(sig.(syscall.Signal)))
		}
	}()
	go func() {
		obey(link, first.Deadline, tell)
		(&tree{command: command, members: map[int]bool{}}).kill()
		os.Exit(0)
	}()
	orphans := false
	reap(command.Pid, func(status syscall.WaitStatus) {
		if orphans = hasChildren(); orphans {
			// Let lockctl hear of any signal first: it stops the orphans after one, and else waits for them.
			tell(orphaned, 0)
			time.Sleep(witnessTime)
		}
		tell(ended, int(status))
	})
	if orphans {
		// If a signal to the group has killed them, lockctl must hear of it first.
		time.Sleep(witnessTime)
	}
}

// obey carries out orders until lockctl is gone or the latest deadline has passed.
func obey(link *os.File, deadline time.Duration, tell func(reportKind, int)) {
	for awaitOrder(link, deadline) {
		o, err := readOrder(link)
		if err != nil {
			return
		}
		deadline = max(deadline, o.Deadline)
		if o.Settle != 0 {
			time.AfterFunc(witnessTime, func() { tell(settled, int(o.Settle)) })
		}
	}
	tell(lapsed, 0)
}

// spawn starts a program. As execvp does, it gives a script with no #! line to sh.
func spawn(path string, args []string) (*os.Process, error) {
	attributes := &os.ProcAttr{Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}, Sys: dieWithParent()}
	process, err := os.StartProcess(path, args, attributes)
	if errors.Is(err, unix.ENOEXEC) && isText(path) {
		return os.StartProcess(defaultShell, append([]string{"sh", "--", path}, args[1:]...), attributes)
	}
	return process, err
}

// isText tells a script from a binary for another machine, by its first line.
func isText(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	head, err := io.ReadAll(io.LimitReader(file, 256))
	line, _, _ := bytes.Cut(head, []byte("\n"))
	return err == nil && !bytes.Contains(line, []byte{0})
}

// reap collects this process's children, the orphans that it adopts among them,
// until none is left. It calls end when the child pid has ended.
func reap(pid int, end func(syscall.WaitStatus)) {
	for {
		var status syscall.WaitStatus
		child, err := syscall.Wait4(-1, &status, 0, nil)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return
		case child == pid:
			end(status)
		}
	}
}

// hasChildren reports whether any child is alive. It collects the dead.
func hasChildren() bool {
	for {
		if child, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil); child <= 0 {
			return err == nil
		}
	}
}
