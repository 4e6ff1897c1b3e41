// Package exit has lockctl's exit statuses, and the errors that carry them.
package exit

import (
	"errors"
	"os"
	"syscall"

	"github.com/locker/locker"
)

// The first six are from sysexits.h, and the rest are the shell's.
const (
	Usage       = 64
	Unavailable = 69
	Lost        = 70
	Output      = 74
	Busy        = 75
	Unsafe      = 78
	CannotRun   = 126
	NotFound    = 127
	Signal      = 128 // plus the signal's number
)

// Error is an error that names its exit code. With no cause it is silent.
type Error struct {
	Code   int
	Cause  error
	Signal os.Signal // what ended the command or the wait, if a signal did
	// Unfinished marks a status of 0 that must not count as success for --once.
	Unfinished bool
}

func (e *Error) Error() string {
	if e.Cause == nil {
		return ""
	}
	return e.Cause.Error()
}

// Interrupted returns the error for a command or a wait that sig has ended.
func Interrupted(sig os.Signal) *Error {
	return &Error{Code: Signal + int(sig.(syscall.Signal)), Signal: sig}
}

// Code returns the status with which lockctl exits after err.
func Code(err error) int {
	if exit, ok := errors.AsType[*Error](err); ok {
		return exit.Code
	}
	switch {
	case err == nil:
		return 0
	case errors.Is(err, locker.ErrLost):
		return Lost
	case errors.Is(err, locker.ErrBusy):
		return Busy
	case errors.Is(err, locker.ErrInvalid), errors.Is(err, errors.ErrUnsupported):
		return Usage
	}
	return Unavailable
}

// Succeeded reports whether a job with this outcome has done its work.
func Succeeded(outcome error) bool {
	exit, _ := errors.AsType[*Error](outcome)
	return exit != nil && exit.Code == 0 && !exit.Unfinished
}
