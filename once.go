package locker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/guard"
	"github.com/locker/locker/internal/engine/wait"
)

// Once runs fn on one of all the callers that give key, under an exclusive
// lock as [Client.Do] does, while the others wait. If fn returns nil, the store
// remembers that for remember, from 10 ms to a year: the waiters return
// (false, nil) together, and so does every later caller. If fn fails or panics,
// or its process dies, the next caller runs it. With WithWait(0), a caller
// that finds fn running gets [ErrBusy]. [WithFingerprint] catches a key that is
// used again for other work.
//
// ran reports whether this call ran fn. If fn succeeded but that could not be
// recorded, Once returns true with the error.
//
// fn can therefore run again: after such a failure, after a crash between its
// return and the record, or if the store evicts or loses the record. Work that
// must never be repeated needs a check in the resource that it changes. If that is
// the store's own database, the store's Record writes the record in fn's transaction.
func (c *Client) Once(ctx context.Context, key string, remember time.Duration, fn func(context.Context) error, opts ...LockOption) (ran bool, err error) {
	if fn == nil {
		return false, errNilFunc
	}
	_, ran, err = c.once(ctx, c.request([]string{key}, opts), remember, func(ctx context.Context) ([]byte, error) { return nil, fn(ctx) })
	return ran, err
}

// OnceValue is [Client.Once] for work that has a result. The store keeps the
// result with the record, and callers who do not run fn get a copy.
//
// A result has up to 1 MiB. If fn returns more, the work still counts as done, and its
// caller gets the value, true and [ErrInvalid]. The record then has no value. Later
// callers get (nil, false, nil) if the record has no value, if the value is empty, or if
// Once wrote the record.
func (c *Client) OnceValue(ctx context.Context, key string, remember time.Duration,
	fn func(context.Context) ([]byte, error), opts ...LockOption,
) (value []byte, ran bool, err error) {
	if fn == nil {
		return nil, false, errNilFunc
	}
	req := c.request([]string{key}, opts)
	req.wantValue = true
	return c.once(ctx, req, remember, fn)
}

func (c *Client) once(ctx context.Context, req Request, remember time.Duration,
	fn func(context.Context) ([]byte, error),
) (value []byte, ran bool, err error) {
	if err := validateTTL("time to remember", remember); err != nil {
		return nil, false, err
	}
	req.once = true
	req.force(backend.Mode{}, "Once")
	lock, err := c.acquire(ctx, req)
	if done, ok := errors.AsType[*wait.DoneError](err); ok {
		value, err = req.answerFrom(done)
		return value, false, err
	}
	if err != nil {
		return nil, false, err
	}

	defer func() { err = lock.finish(err) }()
	h := &lock.holds[0]
	if !h.grant.once || len(lock.holds) > 1 {
		return nil, false, invalid("middleware replaced the request of Once, or added keys to it")
	}
	rec := record{remember: remember, fingerprint: req.fingerprint}
	h.planRecord(rec)
	if value, err = fn(lock.attach(ctx)); err != nil {
		return value, true, err
	}
	rec.done = true
	var tooLarge error
	if len(value) > guard.MaxValueBytes {
		tooLarge = invalid(fmt.Sprintf("result of %d bytes; the limit is %d, so the work is remembered without it", len(value), guard.MaxValueBytes))
	} else {
		rec.value = string(value)
	}
	if err := h.setRecord(rec); err != nil {
		return value, true, cmp.Or(lock.interruption(), err)
	}
	return value, true, cmp.Or(lock.Unlock(), tooLarge)
}

// answerFrom returns what a call of Once gets from the record of work that is done.
func (r *Request) answerFrom(done *wait.DoneError) ([]byte, error) {
	if r.fingerprint != "" && done.Fingerprint != "" && r.fingerprint != done.Fingerprint {
		return nil, fmt.Errorf("%w: the work of %.100q was done with another; use a new key for new work", ErrMismatch, r.Keys[0])
	}
	return valueBytes(done.Value), nil
}

// valueBytes returns a copy of a record's value, or nil if it has none.
func valueBytes(value string) []byte {
	if value == "" {
		return nil
	}
	return []byte(value)
}

// record is what a release is to say of the work of Once.
type record struct {
	remember    time.Duration
	value       string
	fingerprint string
	done        bool // the work has succeeded
}

// planRecord notes how the work is to be remembered, for a store's Record.
func (h *hold) planRecord(r record) {
	h.grant.mu.Lock()
	defer h.grant.mu.Unlock()
	h.grant.record = &r
}

// setRecord makes the key's release write r. It returns an error if the hold's own Unlock
// will not be what releases the key.
func (h *hold) setRecord(r record) error {
	g := h.grant
	g.mu.Lock()
	defer g.mu.Unlock()
	g.record = &r
	switch {
	case g.root == nil:
		return invalid("the function of Once unlocked its own lock, so nothing is remembered")
	case h.nested():
		return invalid("the function of Once left a nested hold locked, so nothing is remembered until its Unlock")
	}
	return nil
}

// Result reads the record that [Client.Once] or [Client.OnceValue] left for key.
// It takes no lock, runs nothing, and does not wait for a call that is at work.
//
// done is false if there is no record: the work has not begun, is under way, has
// failed, or is no longer remembered. The value is nil if the record has none.
// Result compares no fingerprint.
func (c *Client) Result(ctx context.Context, key string) (value []byte, done bool, err error) {
	if err := cmp.Or(c.invalid, validateKey(key)); err != nil {
		return nil, false, err
	}
	if c.features.Result == nil {
		return nil, false, unsupported("Result")
	}
	var res backend.Result
	if err := c.operate(ctx, func(ctx context.Context) (err error) {
		res, err = c.features.Result(ctx, backend.ResultRequest{Key: key})
		return err
	}); err != nil {
		return nil, false, err
	}
	return valueBytes(res.Value), res.Done, nil
}

// Forget deletes the record that [Client.Once] or [Client.OnceValue] left for
// key, so that the next caller does the work again. It does nothing if there is
// none, and leaves alone a call that is at work.
func (c *Client) Forget(ctx context.Context, key string) error {
	seen, err := c.inspect(ctx, key, "Forget", c.features.Forget != nil)
	if err != nil || seen.Record == "" {
		return err
	}
	// The request names the record, so that a late resend cannot delete a newer one.
	return c.operate(ctx, func(ctx context.Context) error {
		return c.features.Forget(ctx, backend.ForgetRequest{Key: key, Record: seen.Record})
	})
}

// withoutDone returns nil for the error that says that the work is remembered.
func withoutDone(err error) error {
	if _, done := errors.AsType[*wait.DoneError](err); done {
		return nil
	}
	return err
}
