package alarm

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// An Alarm can sleep for less than a millisecond, which time.Sleep rounds up in an idle
// process. It uses a timerfd, which wakes the runtime's poller on time and costs neither a
// thread nor a spinning core.
type Alarm struct {
	fd   int
	file *os.File
}

// Sleep returns after d.
func (a *Alarm) Sleep(d time.Duration) error {
	if a.file == nil {
		fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
		if err != nil {
			return os.NewSyscallError("timerfd_create", err)
		}
		a.fd, a.file = fd, os.NewFile(uintptr(fd), "timerfd")
	}
	if err := unix.TimerfdSettime(a.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil); err != nil {
		return os.NewSyscallError("timerfd_settime", err)
	}
	var expirations [8]byte
	_, err := a.file.Read(expirations[:])
	return err
}

// Close frees what Sleep has set up.
func (a *Alarm) Close() {
	if a.file != nil {
		_ = a.file.Close()
	}
}
