//go:build unix

package job

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// lockctl and the keeper share a socket. Orders go to the keeper, and reports come
// back.

// report is a line from the keeper to lockctl.
type report struct {
	kind   reportKind
	number int
}

type reportKind string

const (
	started   reportKind = "started"   // the command's pid
	failed    reportKind = "failed"    // the errno of its start
	signalled reportKind = "signalled" // a signal that the keeper received
	settled   reportKind = "settled"   // a signal of which no other copy is on its way
	orphaned  reportKind = "orphaned"  // the command has left descendants; no number
	lapsed    reportKind = "lapsed"    // the deadline has passed, so the job is being killed; no number
	ended     reportKind = "ended"     // the command's wait status
)

func readReports(link io.Reader, reports chan<- report) {
	defer close(reports)
	for lines := bufio.NewReader(link); ; {
		var r report
		if _, err := fmt.Fscanln(lines, &r.kind, &r.number); err != nil {
			return
		}
		reports <- r
	}
}

// order is a message from lockctl to the keeper. One of its fields is set. The
// first order has a Deadline.
type order struct {
	Deadline time.Duration // when to kill the job, by systemClock
	Settle   int64         // a signal to report as settled
}

func (o order) send(link io.Writer) {
	_ = binary.Write(link, binary.NativeEndian, o) // if the keeper is gone, its reports end
}

func readOrder(link io.Reader) (o order, err error) {
	err = binary.Read(link, binary.NativeEndian, &o)
	return o, err
}

// awaitOrder reports whether link can be read by the deadline. An order that is
// already there counts even after that, since the keeper may have been paused.
func awaitOrder(link *os.File, deadline time.Duration) bool {
	for {
		left := min(max(deadline-systemClock(), 0), time.Minute)
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(link.Fd()), Events: unix.POLLIN}}, int(left.Milliseconds()))
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return false
		case ready > 0:
			return true
		case left < time.Millisecond:
			return false
		}
	}
}

// systemClock reads the monotonic clock that all processes share. A deadline by
// that clock stays right however long its order is on the way.
func systemClock() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // every system has this clock
	return time.Duration(now.Nano())
}
