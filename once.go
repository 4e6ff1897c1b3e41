package locker

import (
	"context"
	"errors"
	"time"

	"github.com/locker/locker/backend"
)

// errDone carries "the work is remembered" up the chain to Once.
var errDone = errors.New("locker: the work is already done")

func withoutDone(err error) error {
	if errors.Is(err, errDone) {
		return nil
	}
	return err
}

// Once runs fn on one of all the callers that give key, under an exclusive
// lock as [Client.Do] does, while the others wait. If fn returns nil, the store
// remembers that for remember, from 10 ms to a year: the waiters return
// (false, nil) together, and so does every later caller. If fn fails or panics,
// or its process dies, the next caller runs it. With WithWait(0), a caller
// that finds fn running gets [ErrBusy].
//
// ran reports whether this call ran fn. If fn succeeded but that could not be
// recorded, Once returns true with the error.
//
// fn can therefore run again: after such a failure, after a crash between its
// return and the record, or if the store evicts or loses the record. Work that
// must never be repeated needs a check in the resource that it changes.
func (c *Client) Once(ctx context.Context, key string, remember time.Duration, fn func(context.Context) error, opts ...LockOption) (ran bool, err error) {
	if fn == nil {
		return false, errNilFunc
	}
	if err := validateTTL("time to remember", remember); err != nil {
		return false, err
	}
	req := c.request([]string{key}, opts)
	req.once = true
	req.force(backend.Mode{}, "Once")
	lock, err := c.acquire(ctx, req)
	if err != nil {
		return false, withoutDone(err)
	}

	defer func() { err = joinLoss(err, lock.Unlock()) }()
	held := lock.leases[0]
	if !held.once || len(lock.leases) > 1 {
		return false, invalid("middleware replaced the request of Once, or added keys to it")
	}
	if err := fn(lock.attach(ctx)); err != nil {
		return true, err
	}
	if err := held.rememberFor(remember); err != nil {
		return true, err
	}
	return true, lock.Unlock()
}

// rememberFor makes the release record that the work is done. It returns an
// error unless the next Unlock is that release.
func (l *lease) rememberFor(d time.Duration) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.remember = d
	switch {
	case len(l.holds) == 0:
		return invalid("the function of Once unlocked its own lock, so nothing is remembered")
	case len(l.holds) > 1:
		return invalid("the function of Once left a nested hold locked, so nothing is remembered until its Unlock")
	}
	return nil
}
