// Package election chooses one leader among the processes that stand for a key.
//
// The leader is whoever holds the key's exclusive lock, so it has a lock's
// guarantees and limits. Where the store has a queue, candidates take over in
// the order in which they stood.
//
// A leader's context ends before its lease can lapse, and one that dies is
// replaced after the TTL. After a restart or a failover of the store, the lock
// delay keeps the next leader waiting until the old one has been told. A leader
// that was paused can still act late: where that would do harm, have the resource
// check [locker.Fence].
package election

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/locker/locker"
)

const (
	// standAgainAfter paces a candidate whose client's retry policy gives up.
	standAgainAfter = time.Second
	// A term that lasts for goodTerm ends a run of failures.
	goodTerm = time.Minute
)

var errNilLead = fmt.Errorf("%w: the function for the leader is nil", locker.ErrInvalid)

// Election is one candidate's part in the election for a key. It is safe for
// concurrent use.
type Election struct {
	locks     *locker.Client
	key, name string
	opts      []locker.LockOption
	term      atomic.Pointer[context.Context] // of the latest call of a lead function
}

// New returns the candidate called name, which is what [Election.Observe] yields
// while it leads. It sends nothing until it is used.
//
// The lock is exclusive, renewed and waited for without limit, whatever the
// client's defaults, and its metadata is name. The options may set its TTL,
// limit a term with [locker.WithMaxHold], or limit each wait for one with
// [locker.WithWait].
func New(locks *locker.Client, key, name string, opts ...locker.LockOption) *Election {
	return &Election{locks: locks, key: key, name: name, opts: slices.Clone(opts)}
}

// Run waits until this candidate is elected, and then calls lead. The context
// that lead gets carries the lock, and ends with ctx or when the lock is lost.
// The key is not given up before lead returns.
//
// If the lock was lost, Run discards lead's result and stands again. It waits
// through outages of the store too, and through failed logins once one has worked.
// The client's logger and hooks tell of these.
//
// If lead returns while it still leads, Run resigns and returns lead's result.
// Otherwise Run returns an error that matches ctx's once ctx has ended, or one
// that waiting cannot cure, such as [locker.ErrInvalid], [locker.ErrRefused] or
// [locker.ErrClosed]. To stand again after lead fails, use [Election.RunWithRetry].
func (e *Election) Run(ctx context.Context, lead func(context.Context) error) error {
	_, err := e.run(ctx, lead)
	return err
}

// RunWithRetry is [Election.Run] for a leader that must outlive its errors. If lead
// returns an error while it still leads, the candidate resigns so that another can take
// over, waits for the policy's delay, and stands again. That error is not reported, so
// log it in lead. An error of the client's middleware, such as a circuit breaker, is
// treated in the same way. Only the end of ctx cuts a delay short.
//
// The policy is given the number of terms in a row that have failed, and the count starts
// again with any term that lasts a minute. If the policy gives up, RunWithRetry returns the
// last term's error. A nil policy is ExponentialBackoff(time.Second, 30*time.Second).
func (e *Election) RunWithRetry(ctx context.Context, policy locker.Backoff, lead func(context.Context) error) error {
	if policy == nil {
		policy = locker.ExponentialBackoff(time.Second, 30*time.Second)
	}
	if lead == nil {
		return errNilLead
	}
	failures := 0
	timed := func(term context.Context) error {
		began := time.Now()
		err := lead(term)
		if time.Since(began) >= goodTerm {
			failures = 0
		}
		return err
	}
	for {
		failed, err := e.run(ctx, timed)
		if !failed {
			return err
		}
		failures++
		delay, again := policy(failures)
		if !again {
			return err
		}
		if !sleep(ctx, delay) {
			return also(err, ctx.Err())
		}
	}
}

// run is Run. It also reports whether it failed in a way that may pass: lead returned an
// error before its context had ended, or middleware returned one of its own.
func (e *Election) run(ctx context.Context, lead func(context.Context) error) (failed bool, _ error) {
	asked, err := e.check(lead)
	if err != nil {
		return false, err
	}
	patient := !asked.NoWait && asked.Wait == 0
	opts := slices.Concat(
		[]locker.LockOption{locker.Exclusive(), locker.WithRenewal(), locker.WithWait(math.MaxInt64)},
		e.opts,
		[]locker.LockOption{locker.WithMetadata(e.name)},
	)
	for {
		// Don't return lead's error through Do. It may be the ErrLost of some other lock, and
		// would be taken for a loss of this one.
		var led bool
		var result error
		err := e.locks.Do(ctx, e.key, func(term context.Context) error {
			led = true
			failed, result = e.serve(term, lead)
			return nil
		}, opts...)

		switch {
		case led && !errors.Is(err, locker.ErrLost):
			return failed, also(result, err)
		case ctx.Err() != nil:
			return false, also(err, ctx.Err())
		case led: // the lock was lost, so stand again
		case patient && (errors.Is(err, locker.ErrBusy) || errors.Is(err, locker.ErrUnavailable)):
			if !sleep(ctx, standAgainAfter) {
				return false, also(err, ctx.Err())
			}
		default:
			return patient && !incurable(err), err
		}
	}
}

// incurable reports whether waiting cannot cure err. The caller has already dealt with
// ErrUnavailable, and so with a failed login that may pass.
func incurable(err error) bool {
	return errors.Is(err, locker.ErrInvalid) || errors.Is(err, locker.ErrRefused) || errors.Is(err, locker.ErrClosed) ||
		errors.Is(err, errors.ErrUnsupported)
}

// check returns what the options ask for, if an election can be run with that.
func (e *Election) check(lead func(context.Context) error) (asked locker.Request, err error) {
	for _, opt := range e.opts {
		if opt != nil { // the client reports a nil option
			opt(&asked)
		}
	}
	switch {
	case lead == nil:
		err = errNilLead
	case e.name == "":
		err = fmt.Errorf("%w: a candidate needs a name, since an empty one means that nobody leads", locker.ErrInvalid)
	case asked.Shared || asked.Permits != 0:
		err = fmt.Errorf("%w: Shared and WithPermits would elect several leaders", locker.ErrInvalid)
	}
	return asked, err
}

// serve calls lead for one term. failed reports that lead returned an error before the
// term ended. If the term did end first, the error also says why.
func (e *Election) serve(term context.Context, lead func(context.Context) error) (failed bool, _ error) {
	e.term.Store(&term)
	defer e.term.CompareAndSwap(&term, nil)
	err := lead(term)
	ended := term.Err()
	if cause := context.Cause(term); errors.Is(cause, locker.ErrClosed) {
		ended = cause
	}
	return err != nil && ended == nil, also(err, ended)
}

// sleep reports whether ctx lasted for d.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// also returns an error that matches both a and b, either of which may be nil.
func also(a, b error) error {
	switch {
	case a == nil:
		return b
	case b == nil || errors.Is(a, b):
		return a
	}
	return errors.Join(a, b)
}

// Leading reports whether [Election.Run] is in a call of lead whose context has
// not ended. It sends no request. The answer may be out of date at once, so
// work that needs the lock belongs in lead.
func (e *Election) Leading() bool {
	term := e.term.Load()
	if term == nil {
		return false
	}
	// Fence reads the clock. After a pause, the timer that ends the context may
	// not have run yet, though another candidate leads by now.
	_, err := locker.Fence(*term, locker.FromContext(*term).Keys()[0])
	return !errors.Is(err, locker.ErrLost) && (*term).Err() == nil
}

// Observe yields the leader's name, and then each change of it. The name is "" while
// nobody leads. An observer need not be a candidate. If it is not, its own name may be
// empty.
//
// It follows [locker.Client.Watch]: a slow reader sees the latest name, an
// outage is one error after which the loop may go on, and any other error is the
// last element, as the context's is.
func (e *Election) Observe(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		last, known := "", false
		for info, err := range e.locks.Watch(ctx, e.key) {
			name := leader(info)
			if err == nil && known && name == last {
				continue
			}
			last, known = name, err == nil
			if !yield(name, err) {
				return
			}
		}
	}
}

// leader returns the name of the key's holder. A holder that has unlocked does not lead,
// and nor does a waiter that has only a claim, since it may be dead.
func leader(info locker.Info) string {
	if info.Kind != locker.KindExclusive || len(info.Holders) == 0 || info.Holders[0].Released || info.Holders[0].Claimed {
		return ""
	}
	return info.Holders[0].Metadata
}
