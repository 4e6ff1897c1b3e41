//go:build linux || darwin

package faults

import (
	"time"

	"golang.org/x/sys/unix"
)

// now reads a clock that all processes share. Go's own monotonic readings count
// from the start of each process.
func now() time.Duration {
	var ts unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &ts); err != nil {
		panic(err)
	}
	return time.Duration(ts.Nano())
}
