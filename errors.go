package locker

import (
	"errors"
	"fmt"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
	"github.com/locker/locker/internal/engine/wait"
	"github.com/locker/locker/internal/process"
)

var (
	// ErrBusy means that others hold the key or are ahead in its queue. The
	// error is a [*BusyError].
	ErrBusy = wait.ErrBusy

	// ErrLost means that a lease did not last: it lapsed, was deleted or
	// broken, or reached its maximum hold. Others may have held the key since.
	ErrLost = backend.ErrLost

	// ErrUnavailable means that the store failed, or did not answer, in a way
	// that may pass. The error wraps the store's own, or a [*DelayError].
	ErrUnavailable = rpc.ErrUnavailable

	// ErrInvalid means that a call cannot work as it was made. The error says
	// what is wrong.
	ErrInvalid = backend.ErrInvalid

	// ErrRefused means that the store will go on refusing, as for a wrong
	// password or a missing permission. The error wraps the store's own. If the
	// client has logged in before, a failed login also matches ErrUnavailable, and
	// does not end a call that was waiting already.
	ErrRefused = backend.ErrRefused

	// ErrMismatch means that the work of [Client.Once] was done with another
	// fingerprint; see [WithFingerprint]. The error names the key.
	ErrMismatch = errors.New("locker: fingerprint mismatch")

	// ErrClosed means that the [Client] was closed, or is shutting down.
	ErrClosed = rpc.ErrClosed
)

var (
	errNilFunc   = invalid("the function is nil")
	errNilOption = invalid("an option is nil")
)

// BusyError is the error for a key that is taken. It matches [ErrBusy].
type BusyError struct {
	Key string
	// Holder describes the holder, or one of them, as far as the store said. Its Metadata is
	// empty if the holder gave none.
	Holder Holder
}

// Error names the key, and the holder if it gave metadata.
func (e *BusyError) Error() string {
	switch {
	case e.Holder.Metadata != "":
		return fmt.Sprintf("%v: %.100q is held by %.100q", ErrBusy, e.Key, e.Holder.Metadata)
	case e.Holder.TTL < 0:
		return fmt.Sprintf("%v: %.100q has no expiry, so it looks like data and not a lock; use another key or a prefix", ErrBusy, e.Key)
	}
	return fmt.Sprintf("%v: %.100q", ErrBusy, e.Key)
}

// Unwrap returns [ErrBusy].
func (e *BusyError) Unwrap() error { return ErrBusy }

// DelayError says that a lock delay is in force: the store may have forgotten a lease,
// and grants nothing new until its holder has stopped. Its field Cause is "restart",
// "failover" or "startup", and Left is the time until the delay ends. It comes as a
// *DelayError, wrapped in an error that matches [ErrUnavailable].
//
// A call that waits gets its key after the delay. So does any call of a client
// that has only just met the server, unless its context ends first.
type DelayError = backend.DelayError

// busy returns a [*BusyError]. It leaves out the process of an anonymous holder, since
// errors reach end users.
func busy(key string, holder Holder) error {
	if process.IsAnonymous(holder.Metadata) {
		holder.Metadata = ""
	}
	return &BusyError{Key: key, Holder: holder}
}

func invalid(reason string) error { return fmt.Errorf("%w: %s", ErrInvalid, reason) }

func unsupported(feature string) error {
	return fmt.Errorf("locker: %w: the backend lacks %s", errors.ErrUnsupported, feature)
}

func errUnlocked(key string) error { return rpc.Lost(key, "was unlocked or detached") }
