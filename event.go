package locker

import (
	"context"
	"errors"
	"strconv"
	"time"
)

// Hook observes a client; see [WithHook]. It is called concurrently. It must be
// quick, and must neither panic nor call the client or its locks.
//
// The events of a call reach the hook on the caller's goroutine. Renewals and losses
// reach it on a separate goroutine of the client, so that no hook holds up a renewal. If
// hooks fall behind, they miss successful renewals, and hear only the latest failed one
// of each key. They have heard of a loss before Unlock returns.
//
// ctx has the values of the context that the lock was asked for with. It may
// have ended.
type Hook func(ctx context.Context, e Event)

// EventKind says what happened. Later releases may add kinds.
type EventKind int

// The kinds of event. A call that re-enters a lock has none, unless it fails.
const (
	// EventAttempt follows each attempt. Err is nil if no other is needed.
	EventAttempt EventKind = iota + 1
	// EventWait is the start of a call's wait, and Err is its reason. One
	// EventWaitEnd follows.
	EventWait
	// EventRetry precedes each attempt but the first. Err is why the one
	// before it failed.
	EventRetry
	// EventWaitEnd is the end of a call's wait. Err is set if it was abandoned.
	EventWaitEnd
	// EventFail is a call that returns Err, whether or not it waited.
	EventFail

	// EventGrant is a key that was given to the caller. One EventRelease,
	// EventLoss or EventDetach follows for it.
	EventGrant
	// EventRenew is a renewal or an extension. Err is set if it failed.
	EventRenew
	// EventRelease is the last Unlock of a key. Err is set if the release
	// failed, and was left to the background.
	EventRelease
	// EventLoss is a lease that did not last. Err is the cause.
	EventLoss
	// EventDetach is a lock that became a ticket.
	EventDetach

	// EventDelay is a call that a lock delay holds back. Err wraps a [*DelayError].
	// A call has at most one, however long it waits.
	EventDelay
)

// String returns the kind's name in lower case, such as "grant" or "wait_end".
func (k EventKind) String() string {
	names := [...]string{"attempt", "wait", "retry", "wait_end", "fail", "grant", "renew", "release", "loss", "detach", "delay"}
	if k < EventAttempt || int(k) > len(names) {
		return "EventKind(" + strconv.Itoa(int(k)) + ")"
	}
	return names[k-EventAttempt]
}

// Event is something that happened to a call or to a key that it was granted.
// It never includes a token.
type Event struct {
	Kind EventKind
	// ID is the same for all events of one call, and unique within a client.
	ID uint64
	// Key is the key concerned, or the first key for an event of a whole call.
	Key      string
	Metadata string
	// Attempt is how many attempts the call has made. It is set for
	// EventAttempt, EventWait, EventRetry, EventWaitEnd and EventDelay.
	Attempt int
	// Wait is the time from the start of the call until now, or until the
	// grant if there was one.
	Wait time.Duration
	// Hold is the time since the grant.
	Hold time.Duration
	// Fence is set from the grant on.
	Fence int64
	// Late is set in the EventRenew of an automatic renewal. It is the time from when the
	// renewal fell due until it succeeded or failed. That is one round trip while all is
	// well.
	Late time.Duration
	Err  error
}

// Outcome sums up Err in a word that is fit for a metric's label: "ok", "busy",
// "refused", "unavailable", "closed", "lost", "invalid", "unsupported", "canceled",
// "timeout" or "error". The first of these that applies is used, so a wait that timed out
// on a held key is "busy".
func (e Event) Outcome() string {
	if e.Err == nil {
		return "ok"
	}
	for _, o := range outcomes {
		if errors.Is(e.Err, o.err) {
			return o.name
		}
	}
	return "error"
}

var outcomes = [...]struct {
	err  error
	name string
}{
	{ErrBusy, "busy"},
	{ErrRefused, "refused"},
	{ErrUnavailable, "unavailable"},
	{ErrClosed, "closed"},
	{ErrLost, "lost"},
	{ErrInvalid, "invalid"},
	{errors.ErrUnsupported, "unsupported"},
	{context.Canceled, "canceled"},
	{context.DeadlineExceeded, "timeout"},
}
