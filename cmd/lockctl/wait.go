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
	ctx     context.Context
	giveUp  context.CancelCauseFunc
	limited bool // the user has said how long to keep trying
	tell    func(string)

	answered time.Time // when the server last said that the lock is busy
	told     string
}

func newWaiter(limited bool) *waiter {
	w := &waiter{limited: limited, tell: func(string) {}}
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
	lock, err := locks.Lock(w.ctx, key, options...)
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

// observe is the client's hook. Attempts come one at a time.
func (w *waiter) observe(_ context.Context, e locker.Event) {
	switch {
	case e.Kind != locker.EventAttempt:
		return
	case errors.Is(e.Err, locker.ErrBusy):
		w.answered = time.Now()
	case !errors.Is(e.Err, locker.ErrUnavailable):
		return
	case !w.limited && (w.answered.IsZero() || time.Since(w.answered) >= longOutage):
		w.giveUp(e.Err)
		return
	}
	if reason := explain(e.Err); e.Wait >= longWait && reason != w.told {
		w.told = reason
		w.tell("waiting: " + reason)
	}
}
