package clock

import (
	"math"
	"syscall"
	"time"
	"unsafe"
)

// The clocks of clock_gettime(2). They differ only in that the second goes on
// during a suspend.
const (
	clockMonotonic = 1
	clockBoottime  = 7
)

type linux struct {
	epoch  time.Time
	before time.Duration // how long the machine had been suspended by then
}

// ThisMachine returns the machine that the program runs on. It returns nil if
// suspends cannot be seen, as in the fake time of testing/synctest.
func ThisMachine() Machine {
	before, ok := suspendedSinceBoot()
	now := time.Now()
	if fake := now == now.Round(0); fake || !ok { //nolint:staticcheck // Equal would not show that a fake time lacks a monotonic reading
		return nil
	}
	return &linux{epoch: now, before: before}
}

func (m *linux) Read() (monotonic, wall time.Duration) {
	now := time.Now()
	return now.Sub(m.epoch), time.Duration(now.UnixNano() - m.epoch.UnixNano())
}

func (m *linux) Suspended() time.Duration {
	total, ok := suspendedSinceBoot()
	if !ok {
		return 0
	}
	return total - m.before
}

// suspendedSinceBoot compares the two clocks. The thread may be interrupted
// between its readings, so it takes several sets and uses the quickest.
func suspendedSinceBoot() (total time.Duration, ok bool) {
	quickest := time.Duration(math.MaxInt64)
	for range 3 {
		var readings [3]syscall.Timespec
		for i, id := range [...]uintptr{clockMonotonic, clockBoottime, clockMonotonic} {
			_, _, errno := syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, id, uintptr(unsafe.Pointer(&readings[i])), 0)
			if errno != 0 {
				return 0, false
			}
		}
		first, boot, last := readings[0].Nano(), readings[1].Nano(), readings[2].Nano()
		if took := time.Duration(last - first); took < quickest {
			quickest, total = took, time.Duration(boot-last)
		}
	}
	return total, true
}
