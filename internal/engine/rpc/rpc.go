// Package rpc runs exchanges with a store. It owns the operation timeout, the
// resends of a request that failed in transit, and the classes of error.
package rpc

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"time"
)

// ResendPauses precede the resends of a request that failed in transit. They are enough
// for a cut or stale connection. In a longer outage the request fails, and its caller may
// retry.
var ResendPauses = [...]time.Duration{0, 5 * time.Millisecond, 20 * time.Millisecond}

// Sender runs the exchanges of one client.
type Sender struct {
	Timeout time.Duration

	untilClose, detached sharedTimeout
}

// NewSender returns a sender whose exchanges take at most timeout. The end of
// open cuts them short, to leave time for cleaning up after them.
func NewSender(open context.Context, timeout time.Duration) *Sender {
	return &Sender{
		Timeout:    timeout,
		untilClose: sharedTimeout{parent: open, length: timeout},
		detached:   sharedTimeout{parent: context.Background(), length: timeout},
	}
}

// Send runs request within the timeout, and again after a transient failure.
// If that persists, the error is ErrUnavailable; if ctx ended, it matches the
// context's error too.
func (s *Sender) Send(ctx context.Context, request func(context.Context) error) error {
	return s.send(ctx, ResendPauses[:], request)
}

// SendOnce is Send without the resends.
func (s *Sender) SendOnce(ctx context.Context, request func(context.Context) error) error {
	return s.send(ctx, nil, request)
}

// SendDetached is Send for a request that nobody can cancel.
func (s *Sender) SendDetached(request func(context.Context) error) error {
	return s.exchange(context.Background(), s.detached.begin(), ResendPauses[:], request)
}

func (s *Sender) send(ctx context.Context, pauses []time.Duration, request func(context.Context) error) error {
	if ctx.Err() != nil {
		return WaitEnded(ctx, nil)
	}
	op := &limited{caller: ctx, limit: s.untilClose.begin()}
	defer op.release()
	return s.exchange(ctx, op, pauses, request)
}

// exchange runs request under op, which is ctx bounded by the timeout.
func (s *Sender) exchange(ctx, op context.Context, pauses []time.Duration, request func(context.Context) error) error {
	for i := 0; ; i++ {
		err := request(op)
		if err == nil || Final(err) {
			return err
		}
		if i == len(pauses) || !Sleep(op, pauses[i]) {
			return s.Failed(ctx, op, err)
		}
	}
}

// Failed is the error for an exchange that ends with the transient failure err.
// The caller's context is ctx, and the request's is op.
func (s *Sender) Failed(ctx, op context.Context, err error) error {
	interrupted := errors.Is(op.Err(), context.Canceled) // read before ctx, or a caller's cancel in between would look like Close
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		return WaitEnded(ctx, nil) // no fault of the store's
	case ctx.Err() != nil:
		return WaitEnded(ctx, Unavailable(err))
	case interrupted:
		return ErrClosed
	}
	return Unavailable(TimedOut(op, s.Timeout, err))
}

// TimedOut returns err, unless err is the expiry of op, a context with the given timeout.
// It then returns an error that does not match context.DeadlineExceeded, so that a caller
// cannot take our deadline for its own. What else err says, such as the store's last
// error, is kept as text.
func TimedOut(op context.Context, timeout time.Duration, err error) error {
	if end, ok := op.Deadline(); !ok || time.Until(end) > 0 || !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	deadline, silence := context.DeadlineExceeded.Error(), "no answer within "+timeout.String()
	if text := err.Error(); strings.Contains(text, deadline) {
		return errors.New(strings.Replace(text, deadline, silence, 1))
	}
	return errors.New(silence)
}

// Jitter returns a random time from half of d to d, so that a fleet does not act at once.
func Jitter(d time.Duration) time.Duration { return d - rand.N(d/2+1) }

// Patience returns how long a store waits for a reply before it looks for another way to the
// server. That leaves the request most of the time until its deadline. Renewals and heartbeats
// pass the zero deadline, since a lease may end long before their timeout does.
func Patience(deadline time.Time) time.Duration {
	return Jitter(max(600*time.Millisecond, time.Until(deadline)/4))
}

// Sleep reports whether ctx lasted for d.
func Sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		t := time.NewTimer(d)
		defer t.Stop()
		select {
		case <-t.C:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
