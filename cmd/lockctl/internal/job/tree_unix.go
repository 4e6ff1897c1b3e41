//go:build unix

package job

import (
	"maps"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	pollInterval = 10 * time.Millisecond
	// killLimit bounds the wait for a process that SIGKILL does not end: one
	// that is stuck in the kernel, or that is now another user's.
	killLimit = 2 * time.Second
)

// tree is a command and its descendants, which are this process's too.
type tree struct {
	command   *os.Process
	members   map[int]bool // those that were last seen alive
	strangers map[int]bool // the descendants that this process had before the command
	spared    int          // a member that is no part of the job
}

// look returns the processes that are alive now.
func (t *tree) look() []int {
	addDescendants(t.members, t.strangers)
	return t.known()
}

func (t *tree) known() (pids []int) {
	if !t.members[t.command.Pid] && t.command.Signal(syscall.Signal(0)) == nil {
		pids = append(pids, t.command.Pid) // not every system lists its processes
	}
	for pid := range t.members {
		if pid != t.spared {
			pids = append(pids, pid)
		}
	}
	return pids
}

// kill starts with the known processes, since there may be no time to look
// first. It then looks again, since one may start another just before it dies.
func (t *tree) kill() {
	killAll(t.known())
	for deadline := time.Now().Add(killLimit); killAll(t.look()) && time.Now().Before(deadline); {
		time.Sleep(pollInterval)
	}
}

// killAll reports whether there was anything to kill.
func killAll(pids []int) bool {
	for _, pid := range pids {
		_ = unix.Kill(pid, unix.SIGKILL) // it fails if the process has just ended
	}
	return len(pids) > 0
}

// addDescendants drops the dead from known, and adds the descendants of the rest
// and of this process, but not through strangers. They have to be remembered,
// since only on Linux does an orphan remain our descendant.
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
