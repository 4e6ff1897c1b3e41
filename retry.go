package locker

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"
)

// Retry returns middleware that repeats an attempt that failed with [ErrBusy]
// or [ErrUnavailable], until the policy, the request's wait or the context
// runs out.
//
// Where the backend has a queue, the call keeps one place in it throughout,
// however long the policy's delays, and a release that reaches that place cuts
// the delay short. Retry uses only what any middleware can; see [Place].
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
	if req.Wait > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, req.Wait)
		defer cancel()
	}
	place := req.KeepPlace()
	defer func() { place.Leave(err) }()

	for failed := 1; ; failed++ {
		lock, err = r.next.Acquire(ctx, req)
		if err == nil || !errors.Is(err, ErrBusy) && !errors.Is(err, ErrUnavailable) {
			return lock, err
		}
		if failed == 1 && errors.Is(err, ErrRefused) {
			return nil, err // only a call that was waiting already outlasts a failed login
		}
		delay, ok := r.policy(failed)
		if !ok && ctx.Err() == nil {
			return nil, err
		}
		if err := place.Wait(ctx, delay, err); err != nil {
			return nil, err
		}
	}
}

// Backoff is a policy for [Retry]. Given how many attempts have failed, from
// 1, it returns the delay before the next, or false to give up.
//
// Calls share a policy, so it must keep no state of its own. A nil policy is
// the default; see [WithRetry].
type Backoff func(failed int) (delay time.Duration, ok bool)

const (
	minDelay = time.Millisecond
	maxSpins = 100
)

func orDefault(policy Backoff) Backoff {
	if policy == nil {
		return ExponentialBackoff(100*time.Millisecond, time.Second)
	}
	return policy
}

// ConstantBackoff waits for d, or a millisecond if that is longer, after every
// attempt.
func ConstantBackoff(d time.Duration) Backoff {
	d = max(d, minDelay)
	return func(int) (time.Duration, bool) { return d, true }
}

// ExponentialBackoff waits for up to first, and up to twice as long after each
// further attempt, but never longer than limit. Each delay is drawn from the
// upper half of its range, so that callers drift apart. Either argument counts
// as a millisecond if it is less.
func ExponentialBackoff(first, limit time.Duration) Backoff {
	first, limit = max(first, minDelay), max(limit, minDelay)
	return func(failed int) (time.Duration, bool) {
		d := limit
		if doublings := max(failed, 1) - 1; first <= limit>>doublings {
			d = first << doublings
		}
		return d - rand.N(d/2), true
	}
}

// Spin repeats the first attempt n times, at most 100, without delay, and then
// follows policy from its start. It suits very short holds on a backend that
// has no queue.
func Spin(n int, policy Backoff) Backoff {
	n, policy = min(max(n, 0), maxSpins), orDefault(policy)
	return func(failed int) (time.Duration, bool) {
		if failed <= n {
			return 0, true
		}
		return policy(failed - n)
	}
}

// LimitAttempts follows policy and gives up after n attempts in all. The first
// attempt is made whatever n is.
func LimitAttempts(n int, policy Backoff) Backoff {
	policy = orDefault(policy)
	return func(failed int) (time.Duration, bool) {
		if failed >= n {
			return 0, false
		}
		return policy(failed)
	}
}
