package locker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/locker/locker/backend"
)

// Client takes locks in one backend. It is safe for concurrent use, and a
// program usually has one.
type Client struct {
	config
	backend  backend.Backend
	features backend.Features
	chain    Locker

	life    lifecycle
	inbox   inbox
	janitor janitor
	backlog backlog
	lastID  atomic.Uint64

	untilClose, detached sharedTimeout // the operation timeout, for send and sendDetached
}

// New returns a client for b. It sends nothing and starts no goroutine until
// it is used. Several clients may share a backend.
func New(b backend.Backend, opts ...Option) *Client {
	c := &Client{backend: b, config: config{
		defaults:  Request{TTL: defaultTTL},
		timeout:   defaultTimeout,
		reentrant: Reentrant(),
		retry:     Retry(nil),
	}}
	for _, opt := range opts {
		opt(&c.config)
	}
	if b == nil {
		c.invalid = invalid("the backend is nil")
	} else {
		c.features = b.Features()
	}
	c.life.init()
	c.inbox.init()
	c.untilClose = sharedTimeout{parent: c.life.open, length: c.timeout}
	c.detached = sharedTimeout{parent: context.Background(), length: c.timeout}

	c.chain = Func(c.attempt)
	for _, wrap := range slices.Backward(append(c.middleware, c.reentrant, c.retry)) {
		if wrap != nil {
			c.chain = wrap(c.chain)
		}
	}
	return c
}

// Lock waits for key and returns the lock, which the caller must unlock.
//
// The context bounds the wait alone; the hold has [Lock.Context]. The error
// for a wait that ends matches both the context's error and the last
// [ErrBusy] or [ErrUnavailable].
func (c *Client) Lock(ctx context.Context, key string, opts ...LockOption) (*Lock, error) {
	return c.acquire(ctx, c.request([]string{key}, opts))
}

// TryLock makes one attempt to lock key, and returns [ErrBusy] if others hold
// it or wait for it.
func (c *Client) TryLock(ctx context.Context, key string, opts ...LockOption) (*Lock, error) {
	req := c.request([]string{key}, opts)
	req.NoWait = true
	return c.acquire(ctx, req)
}

// LockAll is like [Client.Lock] for up to 1,024 keys, and returns holding all
// of them or none. Order and duplicates do not matter. Losing any key ends the
// lock's context.
//
// It takes the keys one by one in sorted order, keeping those that it has
// while it waits for the next, so two calls cannot deadlock with each other.
func (c *Client) LockAll(ctx context.Context, keys []string, opts ...LockOption) (*Lock, error) {
	return c.acquire(ctx, c.request(keys, opts))
}

// Do locks key as [Client.Lock] does, calls fn, and unlocks when fn returns or
// panics. The context that fn gets ends with ctx or when the lock is lost, and
// carries the lock; see [FromContext].
//
// Do returns fn's error, joined with [ErrLost] if the lease did not last. If
// the lease lasted and only the release failed, the work stands, so Do leaves
// that to the background clean-up and the hooks. An [ErrBusy] or
// [ErrUnavailable] of Do's own therefore means that fn was not called.
func (c *Client) Do(ctx context.Context, key string, fn func(context.Context) error, opts ...LockOption) (err error) {
	if fn == nil {
		return errNilFunc
	}
	lock, err := c.Lock(ctx, key, opts...)
	if err != nil {
		return err
	}
	defer func() { err = joinLoss(err, lock.Unlock()) }()
	return fn(lock.attach(ctx))
}

var errNilFunc = invalid("the function is nil")

// joinLoss adds the result of Unlock to err if it is news of a loss.
func joinLoss(err, unlocked error) error {
	if !errors.Is(unlocked, ErrLost) || errors.Is(err, unlocked) {
		return err
	}
	return errors.Join(err, unlocked)
}

// Acquire implements [Locker]. The fields of req that are zero take the
// client's defaults.
func (c *Client) Acquire(ctx context.Context, req Request) (*Lock, error) {
	d := &c.defaults
	req.TTL = cmp.Or(req.TTL, d.TTL)
	req.NoRenewal = req.NoRenewal || d.NoRenewal
	req.MinHold = cmp.Or(req.MinHold, d.MinHold)
	req.MaxHold = cmp.Or(req.MaxHold, d.MaxHold)
	req.Metadata = cmp.Or(req.Metadata, d.Metadata)
	req.invalid = cmp.Or(req.invalid, d.invalid)
	if req.Wait == 0 && !req.NoWait {
		req.Wait, req.NoWait = d.Wait, d.NoWait
	}
	if req.mode() == (backend.Mode{}) && !req.modeSet {
		req.Shared, req.Permits = d.Shared, d.Permits
	}
	return c.acquire(ctx, req)
}

func (c *Client) request(keys []string, opts []LockOption) Request {
	req := c.defaults
	req.Keys = keys
	if len(opts) == 0 {
		return req // with would move it to the heap
	}
	return req.with(opts)
}

// acquire sends a request down the chain of middleware.
func (c *Client) acquire(ctx context.Context, req Request) (*Lock, error) {
	req.client = c
	if len(c.hooks) == 0 {
		return c.chain.Acquire(ctx, req)
	}
	req.id, req.start = c.lastID.Add(1), time.Now()
	lock, err := c.chain.Acquire(ctx, req)
	if err != nil && !errors.Is(err, errDone) {
		c.emitCall(ctx, &req, Event{Kind: EventFail, Err: err})
	}
	return lock, err
}

// attempt is the end of the chain: one try for the request's keys.
func (c *Client) attempt(ctx context.Context, req Request) (*Lock, error) {
	if req.ticket != nil {
		req.Keys = []string{req.ticket.key} // it has been through any rewriting once
	}
	if err := c.admit(&req); err != nil {
		return nil, err
	}
	if call := req.call; call.borrow(c, &req) {
		defer call.mu.Unlock()
		return call.attempt(ctx, c, &req)
	}
	ctx, cancel := req.bound(ctx)
	defer cancel()
	call := new(call)
	defer call.end()
	return call.attempt(ctx, c, &req)
}
