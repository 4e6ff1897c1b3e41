package main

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

// tieToParent makes cmd die with lockctl, and its orphans become lockctl's
// children, where they can be found. The caller must be the goroutine that
// starts cmd, and must last as long as the process.
func tieToParent(cmd *exec.Cmd) {
	// The signal is sent when the starting thread ends, not the process. No
	// other goroutine can end a thread that is locked to this one.
	runtime.LockOSThread()
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // if refused, only orphans are missed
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
