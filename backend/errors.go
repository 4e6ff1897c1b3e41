package backend

import "errors"

// A backend's error is taken to be transient, and its request to have perhaps
// run, unless it wraps one of these or [errors.ErrUnsupported]. A transient
// failure is sent again, and cleaned up after.
var (
	// ErrLost means that the token does not hold the key.
	ErrLost = errors.New("locker: lock lost")

	// ErrInvalid means that the request, or the way in which the backend was
	// set up, is wrong. It is not sent again.
	ErrInvalid = errors.New("locker: invalid request")

	// ErrRefused means that the store will go on refusing the request, as for
	// a wrong password or a missing permission. It is not sent again.
	ErrRefused = errors.New("locker: store refused the request")

	// ErrNotApplied marks a transient failure whose request certainly did not
	// run and never will, such as a refused connection. It saves the clean-up.
	ErrNotApplied = errors.New("request not applied")
)
