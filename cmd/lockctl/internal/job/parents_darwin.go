package job

import "golang.org/x/sys/unix"

// parents maps each process that can be seen to its parent.
func parents() map[int]int {
	processes, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	parentOf := make(map[int]int, len(processes))
	for i := range processes {
		parentOf[int(processes[i].Proc.P_pid)] = int(processes[i].Eproc.Ppid)
	}
	return parentOf
}
