package locker

import "context"

// Retry returns middleware that repeats an attempt that failed with [ErrBusy]
// or [ErrUnavailable], until the policy, the request's wait or the context
// runs out.
//
// Where the backend has a queue, the call keeps one place in it throughout,
// however long the policy's delays, and a release that reaches that place cuts
// the delay short.
func Retry(policy Backoff) Middleware {
	policy = orDefault(policy)
	return func(next Locker) Locker { return &retrier{next, policy} }
}

type retrier struct {
	next   Locker
	policy Backoff
}

func (r *retrier) Acquire(ctx context.Context, req Request) (lock *Lock, err error) {
	if req.NoWait {
		return r.next.Acquire(ctx, req)
	}
	ctx, cancel := req.bound(ctx)
	defer cancel()
	c := &call{patient: true}
	req.call = c
	defer c.end()

	waiting := false
	defer func() {
		if waiting {
			c.reportWaitEnd(ctx, lock, err)
		}
	}()
	for attempts := 1; ; attempts++ {
		lock, err = r.next.Acquire(ctx, req)
		if err == nil || !retryable(err) {
			return lock, err
		}
		if ctx.Err() != nil {
			return nil, waitEnded(ctx, err)
		}
		delay, ok := r.policy(attempts)
		if !ok {
			return nil, err
		}
		if !waiting {
			waiting = c.report(ctx, Event{Kind: EventWait, Err: err})
		}
		if stop := c.pause(ctx, &req, delay, err); stop != nil {
			return nil, stop
		}
		c.report(ctx, Event{Kind: EventRetry, Err: err})
	}
}

// reportWaitEnd unlocks what the wait won if a hook panics, since the caller
// will never get it.
func (c *call) reportWaitEnd(ctx context.Context, won *Lock, err error) {
	defer func() {
		if won != nil {
			_ = won.Unlock()
		}
	}()
	c.report(ctx, Event{Kind: EventWaitEnd, Err: withoutDone(err)})
	won = nil
}
