package rpc

import (
	"context"
	"errors"
	"fmt"

	"github.com/locker/locker/backend"
)

// The errors that the engine shares with the locker package, which documents them.
var (
	ErrUnavailable = errors.New("locker: store unavailable")
	ErrClosed      = errors.New("locker: client is closed")
)

// ErrSilent is a store's failure for a request whose connection does not answer, though
// another one does. The request may have run, and a resend is likely to work.
var ErrSilent = errors.New("the connection has gone silent")

// Final reports whether a backend's error is an answer that a resend would only
// repeat.
func Final(err error) bool {
	if errors.Is(err, backend.ErrRefused) {
		_, passing := errors.AsType[passingError](err)
		return !passing
	}
	return errors.Is(err, backend.ErrLost) || errors.Is(err, backend.ErrInvalid) || errors.Is(err, errors.ErrUnsupported)
}

// Refused marks err as one that the store will go on giving, and says what to do about it.
func Refused(err error, cure string) error {
	return fmt.Errorf("%w: %w; %w", backend.ErrRefused, err, CureError(cure))
}

// CureError is the part of a refusal that says what to do about it.
type CureError string

func (c CureError) Error() string { return string(c) }

// RefusedForNow marks the refusal of a login that has worked before, as while a password
// is being changed. It still matches [backend.ErrRefused], so a new call fails at once.
// Waits, releases and heartbeats that are already under way treat it as an outage.
func RefusedForNow(refusal error) error { return passingError{refusal} }

type passingError struct{ error }

func (e passingError) Unwrap() error { return e.error }

// InDoubt reports whether a request that ended with err may have run, or may
// yet run.
func InDoubt(err error) bool {
	return err != nil && !Final(err) && !errors.Is(err, backend.ErrNotApplied) && !errors.Is(err, backend.ErrRefused)
}

// Unavailable marks err as a failure of the store that may pass.
func Unavailable(err error) error { return fmt.Errorf("%w: %w", ErrUnavailable, err) }

// Lost is the error for a lease on key that did not last.
func Lost(key, reason string) error { return fmt.Errorf("%w: %.100q %s", backend.ErrLost, key, reason) }

// WaitEnded is the error for a wait that ctx ended, after the failure last.
func WaitEnded(ctx context.Context, last error) error {
	switch {
	case last == nil:
		return fmt.Errorf("locker: %w", ctx.Err())
	case errors.Is(last, ctx.Err()):
		return last
	}
	return fmt.Errorf("%w: %w", last, ctx.Err())
}
