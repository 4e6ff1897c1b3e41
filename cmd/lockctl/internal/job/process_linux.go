package job

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// adoptOrphans makes the orphans among this process's descendants its children,
// where they can be found.
func adoptOrphans() {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // if refused, only orphans are missed
}

// dieWithParent returns the attributes for a child that must not outlive this
// process. The caller must be the goroutine that starts it, and must last as
// long as the process.
func dieWithParent() *syscall.SysProcAttr {
	// The signal is sent when the starting thread ends, not the process. No
	// other goroutine can end a thread that is locked to this one.
	runtime.LockOSThread()
	return &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}
}

// ownProgram returns a path to the running program, which holds even if a deploy
// has replaced its file during the wait.
func ownProgram() string {
	const self = "/proc/self/exe"
	if _, err := os.Stat(self); err != nil { // a chroot may lack /proc
		path, _ := exec.LookPath(os.Args[0]) // the start fails without it
		return path
	}
	return self
}

// nameProcess sets the name that top shows, which would be "exe".
func nameProcess(name string) {
	_ = os.WriteFile("/proc/self/comm", []byte(name), 0) // it is only for show
}

// parents maps each process that can be seen to its parent.
func parents() map[int]int {
	entries, _ := os.ReadDir("/proc")
	parentOf := make(map[int]int, len(entries))
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat") // it may have ended since
		// The line is "pid (name) state parent ...", and the name is any text.
		var state string
		var parent int
		if _, err := fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), &state, &parent); err == nil {
			parentOf[pid] = parent
		}
	}
	return parentOf
}
