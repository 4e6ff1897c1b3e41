package locker

import (
	"context"
	"errors"
	"strconv"
	"time"
)

// Hook observes a client; see [WithHook]. It is called concurrently, on the
// goroutine where the event happens, which may be one of the client's own. It
// must be quick, and must neither panic nor call the client or its locks.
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
)

// String returns the kind's name in lower case, such as "grant" or "wait_end".
func (k EventKind) String() string {
	names := [...]string{"attempt", "wait", "retry", "wait_end", "fail", "grant", "renew", "release", "loss", "detach"}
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
	// EventAttempt, EventWait, EventRetry and EventWaitEnd.
	Attempt int
	// Wait is the time from the start of the call until now, or until the
	// grant if there was one.
	Wait time.Duration
	// Hold is the time since the grant.
	Hold time.Duration
	// Fence is set from the grant on.
	Fence int64
	Err   error
}

// Outcome sums up Err in a word that is fit for a metric's label: "ok", "busy",
// "unavailable", "closed", "lost", "invalid", "unsupported", "refused",
// "canceled", "timeout" or "error". The first of these that applies is used,
// so a wait that timed out on a held key is "busy".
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
	{ErrUnavailable, "unavailable"},
	{ErrClosed, "closed"},
	{ErrLost, "lost"},
	{ErrInvalid, "invalid"},
	{errors.ErrUnsupported, "unsupported"},
	{ErrRefused, "refused"},
	{context.Canceled, "canceled"},
	{context.DeadlineExceeded, "timeout"},
}

// origin is what the events of a lease tell of the call that won it.
type origin struct {
	ctx     context.Context
	grant   Event
	granted time.Time
}

func (c *Client) emit(ctx context.Context, e Event) {
	for _, hook := range c.hooks {
		hook(ctx, e)
	}
}

func (c *Client) emitCall(ctx context.Context, req *Request, e Event) {
	if len(req.Keys) > 0 {
		e.Key = req.Keys[0]
	}
	e.ID, e.Metadata, e.Wait = req.id, req.Metadata, time.Since(req.start)
	c.emit(ctx, e)
}

// emitGrant returns nil if the client has no hooks.
func (c *Client) emitGrant(ctx context.Context, l *lease, req *Request) *origin {
	if len(c.hooks) == 0 {
		return nil
	}
	now := time.Now()
	from := &origin{ctx: ctx, granted: now, grant: Event{
		Kind: EventGrant, ID: req.id, Key: l.key, Metadata: req.Metadata, Wait: now.Sub(req.start), Fence: l.fence,
	}}
	c.emit(ctx, from.grant)
	return from
}

func (l *lease) emit(from *origin, kind EventKind, err error) {
	if from == nil {
		return
	}
	e := from.grant
	e.Kind, e.Hold, e.Err = kind, time.Since(from.granted), err
	l.client.emit(from.ctx, e)
}
