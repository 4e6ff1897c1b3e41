package main

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/locker/locker"
)

// The first six are from sysexits.h, and the rest are the shell's.
const (
	exitUsage       = 64
	exitUnavailable = 69
	exitLost        = 70
	exitOutput      = 74
	exitBusy        = 75
	exitUnsafe      = 78
	exitCannotRun   = 126
	exitNotFound    = 127
	exitSignal      = 128 // plus the signal's number
)

// exitError is an error that names its exit code. With no cause it is silent.
type exitError struct {
	code   int
	cause  error
	signal os.Signal // what ended the command or the wait, if a signal did
	// unfinished marks a status of 0 that must not count as success for --once.
	unfinished bool
}

func (e *exitError) Error() string {
	if e.cause == nil {
		return ""
	}
	return e.cause.Error()
}

func usagef(format string, args ...any) error {
	return &exitError{code: exitUsage, cause: fmt.Errorf(format, args...)}
}

func interrupted(sig os.Signal) *exitError {
	return &exitError{code: exitSignal + int(sig.(syscall.Signal)), signal: sig}
}

func exitCode(err error) int {
	if exit, ok := errors.AsType[*exitError](err); ok {
		return exit.code
	}
	switch {
	case err == nil:
		return 0
	case errors.Is(err, locker.ErrLost):
		return exitLost
	case errors.Is(err, locker.ErrBusy):
		return exitBusy
	case errors.Is(err, locker.ErrInvalid), errors.Is(err, errors.ErrUnsupported):
		return exitUsage
	}
	return exitUnavailable
}

// succeeded reports whether a job with this outcome has done its work.
func succeeded(outcome error) bool {
	exit, _ := errors.AsType[*exitError](outcome)
	return exit != nil && exit.code == 0 && !exit.unfinished
}
