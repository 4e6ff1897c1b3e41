package main

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/term"

	"github.com/locker/locker"
)

const (
	// longWait is when a person at a terminal starts to wonder.
	longWait = time.Second
	// longOutage outlasts a failover.
	longOutage = time.Minute
)

// waiter follows the wait for a lock. It explains a long one, and ends one that
// an unreachable server would make endless.
type waiter struct {
	ctx    context.Context
	giveUp context.CancelCauseFunc
	limit  *duration // how long to keep trying, if the user has said
	tell   func(string)

	attempts int
	waited   bool      // the first attempt failed
	answered time.Time // when the server last said that the lock is busy
	told     string
}

func newWaiter(limit *duration) *waiter {
	w := &waiter{limit: limit, tell: func(string) {}}
	w.ctx, w.giveUp = context.WithCancelCause(context.Background())
	if term.IsTerminal(int(os.Stderr.Fd())) {
		w.tell = say
	}
	return w
}

// lock waits for key, or for a signal.
func (w *waiter) lock(locks *locker.Client, key string, options []locker.LockOption, signals <-chan os.Signal) (*locker.Lock, error) {
	caught := make(chan os.Signal, 1)
	go func() {
		defer close(caught)
		select {
		case sig := <-signals:
			caught <- sig
			w.giveUp(nil)
		case <-w.ctx.Done():
		}
	}()
	lock, err := w.acquire(locks, key, options)
	w.giveUp(err)

	if sig, ok := <-caught; ok {
		if err == nil { // it came with the grant
			_ = lock.Unlock()
		}
		return nil, interrupted(sig)
	}
	if err != nil {
		return nil, context.Cause(w.ctx)
	}
	return lock, nil
}

// acquire lets the first attempt finish whatever the limit. Otherwise a limit
// shorter than connecting takes would make a sound server look unreachable.
func (w *waiter) acquire(locks *locker.Client, key string, options []locker.LockOption) (*locker.Lock, error) {
	start := time.Now()
	lock, first := locks.TryLock(w.ctx, key, options...)
	if !errors.Is(first, locker.ErrBusy) && !errors.Is(first, locker.ErrUnavailable) || w.ctx.Err() != nil {
		return lock, first
	}
	if w.limit != nil {
		left := time.Duration(*w.limit) - time.Since(start)
		if left <= 0 {
			return nil, first
		}
		options = append(options, locker.WithWait(left))
	}
	w.waited = true
	lock, err := locks.Lock(w.ctx, key, options...)
	if errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, locker.ErrBusy) && w.attempts <= 2 {
		return nil, first // the second may have been cut short
	}
	return lock, err
}

// observe is the client's hook. Attempts come one at a time.
func (w *waiter) observe(_ context.Context, e locker.Event) {
	if e.Kind != locker.EventAttempt {
		return
	}
	w.attempts++
	switch {
	case errors.Is(e.Err, locker.ErrBusy):
		w.answered = time.Now()
	case !errors.Is(e.Err, locker.ErrUnavailable):
		return
	case w.limit == nil && (w.answered.IsZero() || time.Since(w.answered) >= longOutage):
		w.giveUp(e.Err)
		return
	}
	if reason := explain(e.Err); e.Wait >= longWait && reason != w.told {
		w.told = reason
		w.tell("waiting: " + reason)
	}
}
