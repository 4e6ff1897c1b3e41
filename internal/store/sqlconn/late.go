package sqlconn

import (
	"context"
	"time"
)

// graceTime is how long a driver has to return once its context has ended.
const graceTime = 250 * time.Millisecond

// bounded runs a call to the driver, and reports whether it returned in time. If not, it
// is written off, and cleanUp runs whenever it does return.
//
// A driver may outlast its context. lib/pq asks the server to cancel and then reads on, so
// on a silent connection it returns only when the operating system gives up.
func bounded[T any](ctx context.Context, call func() T, cleanUp func(T)) (zero T, inTime bool) {
	result, writtenOff := make(chan T), make(chan struct{})
	go func() {
		value := call()
		select {
		case result <- value:
		case <-writtenOff:
			cleanUp(value)
		}
	}()
	select {
	case value := <-result:
		return value, true
	case <-ctx.Done():
	}
	select {
	case value := <-result:
		return value, true
	case <-time.After(graceTime):
		close(writtenOff)
		return zero, false
	}
}
