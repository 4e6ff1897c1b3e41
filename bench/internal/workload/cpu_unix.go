//go:build unix

package workload

import (
	"syscall"
	"time"
)

// cpuTime returns how long this process has run, on all cores together.
func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for a bad argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
