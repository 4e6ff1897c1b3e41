package main

import (
	"cmp"
	"context"
	"errors"
	"math"
	"os"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/locker/locker"
	"github.com/locker/locker/cmd/lockctl/internal/exit"
)

const (
	// longWait is when a person at a terminal starts to wonder.
	longWait = time.Second
	// longOutage outlasts a failover.
	longOutage = time.Minute
)

// voice is how much lockctl says about a wait.
type voice int

const (
	normal  voice = iota // a long wait is explained on a terminal, and a lock delay anywhere
	quiet                // nothing
	verbose              // any wait, anywhere
)

// waiter follows the wait for a lock. It explains a long one, and ends one that
// a signal interrupts, or that an unreachable server or somebody's data would
// make endless.
type waiter struct {
	ctx       context.Context
	giveUp    context.CancelCauseFunc
	limit     *duration // how long to keep trying, if the user has said
	quiet     bool
	tellAfter time.Duration  // how long a wait must be for lockctl to explain it
	firstBusy func()         // called if the first attempt finds the lock busy
	onlooker  *locker.Client // a second client, since a hook must not call its own

	// granted gives the signals back to the caller. It returns an error if one
	// has come by then.
	granted func() error
	won     bool

	attempts int
	waited   bool              // the first attempt failed
	answered time.Time         // when the server last said that the lock is busy or delayed
	delayed  bool              // an attempt has met a lock delay
	told     string            // the last reason for waiting that was printed
	busy     *locker.BusyError // the last holder that was named
}

func newWaiter(limit *duration, v voice) *waiter {
	w := &waiter{limit: limit, quiet: v == quiet, tellAfter: math.MaxInt64}
	w.ctx, w.giveUp = context.WithCancelCause(context.Background())
	switch {
	case v == verbose:
		w.tellAfter = 0
	case v == normal && term.IsTerminal(int(os.Stderr.Fd())):
		w.tellAfter = longWait
	}
	return w
}

// holdFunc takes a lock within the limit that its options set, calls
// waiter.granted, and returns when it has given the lock up.
type holdFunc func(ctx context.Context, limit ...locker.LockOption) error

// hold returns the error of hold, or the reason for which its wait was ended.
func (w *waiter) hold(signals <-chan os.Signal, hold holdFunc) error {
	over, caught := make(chan struct{}), make(chan error, 1)
	go func() {
		defer close(caught)
		select {
		case sig := <-signals:
			caught <- exit.Interrupted(sig)
			w.giveUp(nil)
		case <-over:
		}
	}()
	stop := sync.OnceValue(func() error {
		close(over)
		return <-caught
	})
	w.granted = func() error {
		w.won = true
		return stop()
	}

	err := w.attempt(hold)
	if w.won {
		return err
	}
	return cmp.Or(stop(), context.Cause(w.ctx), err)
}

// attempt lets the first attempt finish whatever the limit. Otherwise a limit
// shorter than connecting takes would make a sound server look unreachable. That
// attempt also waits out a lock delay, and the limit then counts from its end.
func (w *waiter) attempt(hold holdFunc) error {
	start := time.Now()
	first := hold(w.ctx, locker.WithWait(0))
	busy := errors.Is(first, locker.ErrBusy)
	if w.won || !busy && !errors.Is(first, locker.ErrUnavailable) || w.ctx.Err() != nil {
		return first
	}
	if w.delayed {
		start = time.Now()
	}
	var limit []locker.LockOption
	if w.limit != nil {
		left := time.Duration(*w.limit) - time.Since(start)
		if left <= 0 {
			return first
		}
		limit = append(limit, locker.WithWait(left))
	}
	if busy {
		// It runs beside the wait, so that it does not delay joining the queue.
		var aside sync.WaitGroup
		aside.Go(w.firstBusy)
		defer aside.Wait()
	}
	w.waited = true
	err := hold(w.ctx, limit...)
	if !w.won && errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, locker.ErrBusy) && w.attempts <= 2 {
		return first // the limit cut the second attempt short, so the first has the last answer
	}
	return err
}

// observe is the client's hook. Attempts come one at a time.
func (w *waiter) observe(_ context.Context, e locker.Event) {
	delay, _ := errors.AsType[*locker.DelayError](e.Err)
	if e.Kind == locker.EventDelay {
		w.delayed = true
		if !w.quiet {
			sayDelay(delay)
		}
	}
	if e.Kind != locker.EventAttempt {
		return
	}
	w.attempts++
	busy, _ := errors.AsType[*locker.BusyError](e.Err)
	switch {
	case busy != nil && busy.Holder.TTL < 0:
		w.giveUp(usagef("%.100q has no expiry, so it looks like data and not a lock; use another key or --prefix", busy.Key))
		return
	case delay != nil: // it is no outage, however long it lasts
		w.answered = time.Now()
		return
	case errors.Is(e.Err, locker.ErrBusy):
		w.answered = time.Now()
	case !errors.Is(e.Err, locker.ErrUnavailable):
		return
	case w.limit == nil && (w.answered.IsZero() || time.Since(w.answered) >= longOutage):
		w.giveUp(e.Err)
		return
	}
	if w.waited && e.Wait >= w.tellAfter {
		w.tell(e.Err)
	}
}

// tell says why an attempt failed, unless it has said the same before.
func (w *waiter) tell(err error) {
	if busy, ok := errors.AsType[*locker.BusyError](err); ok {
		if w.busy == nil || w.busy.Holder.Fence != busy.Holder.Fence {
			w.busy = nameHolder(w.ctx, w.onlooker, busy)
		}
		err = w.busy
	}
	if reason := explain(err); reason != w.told {
		w.told = reason
		say("waiting: " + reason)
	}
}

func sayDelay(delay *locker.DelayError) { say("waiting: " + delay.Error()) }
