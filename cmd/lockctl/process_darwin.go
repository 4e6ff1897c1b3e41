package main

import (
	"os/exec"

	"golang.org/x/sys/unix"
)

// tieToParent does nothing, since macOS cannot end a process with its parent.
func tieToParent(*exec.Cmd) {}

// parents maps each process that can be seen to its parent.
func parents() map[int]int {
	processes, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	parentOf := make(map[int]int, len(processes))
	for i := range processes {
		parentOf[int(processes[i].Proc.P_pid)] = int(processes[i].Eproc.Ppid)
	}
	return parentOf
}
