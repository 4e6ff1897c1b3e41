package locker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/locker/locker/backend"
)

// resendPauses precede the resends of a request that failed in transit. They
// cover a cut or stale connection; an outage is for Retry and the janitor.
var resendPauses = [...]time.Duration{0, 5 * time.Millisecond, 20 * time.Millisecond}

// send runs one exchange with the backend within the operation timeout,
// resending it after a transient failure. If that persists, the error is
// ErrUnavailable; if ctx ended, it matches the context's error too. Close cuts
// the exchange short, to leave time for cleaning up after it.
func (c *Client) send(ctx context.Context, request func(context.Context) error) error {
	if ctx.Err() != nil {
		return waitEnded(ctx, nil)
	}
	op := &limited{caller: ctx, limit: c.untilClose.begin()}
	defer op.release()
	return c.sendWithin(ctx, op, request)
}

// sendDetached is send for a request that nobody can cancel.
func (c *Client) sendDetached(request func(context.Context) error) error {
	return c.sendWithin(context.Background(), c.detached.begin(), request)
}

// sendWithin is send with op as ctx bounded by the operation timeout.
func (c *Client) sendWithin(ctx, op context.Context, request func(context.Context) error) error {
	for i := 0; ; i++ {
		err := request(op)
		if err == nil || final(err) {
			return err
		}
		if i == len(resendPauses) || !sleep(op, resendPauses[i]) {
			return c.failed(ctx, op, err)
		}
	}
}

// failed is the error for an exchange that ends with the transient failure err.
func (c *Client) failed(ctx, op context.Context, err error) error {
	interrupted := errors.Is(op.Err(), context.Canceled) // first, since ctx may end at any moment
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		return waitEnded(ctx, nil) // no fault of the store's
	case ctx.Err() != nil:
		return waitEnded(ctx, unavailable(err))
	case interrupted:
		return ErrClosed
	}
	if end, _ := op.Deadline(); time.Until(end) <= 0 && errors.Is(err, context.DeadlineExceeded) {
		// The caller must not take our deadline for its own.
		err = fmt.Errorf("no answer within %v", c.timeout)
	}
	return unavailable(err)
}

// final reports whether a backend's error is an answer that a resend would
// only repeat.
func final(err error) bool {
	return errors.Is(err, ErrLost) || errors.Is(err, ErrInvalid) ||
		errors.Is(err, ErrRefused) || errors.Is(err, errors.ErrUnsupported)
}

// inDoubt reports whether a request that ended with err may have run, or may
// yet run.
func inDoubt(err error) bool {
	return err != nil && !final(err) && !errors.Is(err, backend.ErrNotApplied)
}

// sleep reports whether ctx lasted for d.
func sleep(ctx context.Context, d time.Duration) bool {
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

// each calls fn for all items at once, so that they share one timeout and the
// backend can batch them. It returns the first loss, or else the first error.
func each[T any](items []T, fn func(T) error) error {
	if len(items) == 1 {
		return fn(items[0])
	}
	errs := make([]error, len(items))
	var wg sync.WaitGroup
	for i, item := range items {
		wg.Go(func() { errs[i] = fn(item) })
	}
	wg.Wait()

	var first error
	for _, err := range errs {
		if errors.Is(err, ErrLost) {
			return err
		}
		if first == nil {
			first = err
		}
	}
	return first
}
