package locker

import (
	"context"
	"errors"
	"fmt"

	"github.com/locker/locker/backend"
)

var (
	// ErrBusy means that others hold the key or are ahead in its queue. The
	// error is a [*BusyError].
	ErrBusy = errors.New("locker: lock is busy")

	// ErrLost means that a lease did not last: it lapsed, was deleted or
	// broken, or reached its maximum hold. Others may have held the key since.
	ErrLost = backend.ErrLost

	// ErrUnavailable means that the store failed, or did not answer, in a way
	// that may pass. The error wraps the store's own.
	ErrUnavailable = errors.New("locker: store unavailable")

	// ErrInvalid means that a call cannot work as it was made. The error says
	// what is wrong.
	ErrInvalid = backend.ErrInvalid

	// ErrRefused means that the store will go on refusing, as for a wrong
	// password or a missing permission. The error wraps the store's own.
	ErrRefused = backend.ErrRefused

	// ErrClosed means that the [Client] was closed.
	ErrClosed = errors.New("locker: client is closed")
)

// BusyError is the error for a key that is taken. It matches [ErrBusy].
type BusyError struct {
	Key string
	// Holder is what the store told of the holder, or of one of them.
	Holder Holder
}

// Error names the key, and the holder if it gave metadata.
func (e *BusyError) Error() string {
	if e.Holder.Metadata == "" {
		return fmt.Sprintf("%v: %.100q", ErrBusy, e.Key)
	}
	return fmt.Sprintf("%v: %.100q is held by %.100q", ErrBusy, e.Key, e.Holder.Metadata)
}

// Unwrap returns [ErrBusy].
func (e *BusyError) Unwrap() error { return ErrBusy }

// retryable reports whether another attempt could end differently.
func retryable(err error) bool {
	return errors.Is(err, ErrBusy) || errors.Is(err, ErrUnavailable)
}

func invalid(reason string) error { return fmt.Errorf("%w: %s", ErrInvalid, reason) }

func lost(key, reason string) error { return fmt.Errorf("%w: %.100q %s", ErrLost, key, reason) }

func unavailable(err error) error { return fmt.Errorf("%w: %w", ErrUnavailable, err) }

func unsupported(feature string) error {
	return fmt.Errorf("locker: %w: the backend lacks %s", errors.ErrUnsupported, feature)
}

// waitEnded is the error for a wait that ctx ended, after the failure last.
func waitEnded(ctx context.Context, last error) error {
	switch {
	case last == nil:
		return fmt.Errorf("locker: %w", ctx.Err())
	case errors.Is(last, ctx.Err()):
		return last
	}
	return fmt.Errorf("%w: %w", last, ctx.Err())
}
