package locker

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/clock"
	"github.com/locker/locker/internal/engine/features"
	"github.com/locker/locker/internal/engine/lease"
	"github.com/locker/locker/internal/engine/lifecycle"
	"github.com/locker/locker/internal/engine/rpc"
	"github.com/locker/locker/internal/engine/wait"
	"github.com/locker/locker/internal/process"
)

// Client takes locks in one backend. It is safe for concurrent use, and a
// program usually has one.
type Client struct {
	config
	features backend.Features
	chain    Locker

	life    *lifecycle.Lifecycle
	leases  *lease.Keeper
	waiters *wait.Table
	sender  *rpc.Sender // for requests about keys that the client does not hold
	reports reportQueue
	queues  queueWatches
	lastID  atomic.Uint64

	closing sync.Once
	closed  chan struct{}
}

// New returns a client for b. It sends nothing and starts no goroutine until
// it is used. Several clients may share a backend.
func New(b backend.Backend, opts ...Option) *Client {
	c := &Client{config: config{
		defaults:  Request{TTL: defaultTTL},
		timeout:   defaultTimeout,
		reentrant: Reentrant(),
		retry:     Retry(nil),
		machine:   clock.ThisMachine(),
	}}
	for _, opt := range opts {
		if opt == nil {
			c.invalid = errNilOption
		} else {
			opt(&c.config)
		}
	}
	if b == nil {
		c.invalid = invalid("the backend is nil")
	} else {
		c.features = features.Usable(b)
	}
	c.life = lifecycle.New()
	c.sender = rpc.NewSender(c.life.Accepting, c.timeout)
	c.leases = lease.NewKeeper(b, c.features, c.life, clock.New(c.machine), c.timeout)
	waiting := wait.Config{Store: b, Features: c.features, Life: c.life, Keeper: c.leases, Timeout: c.timeout, Turn: c.turn, Busy: busy}
	if c.features.Metadata {
		waiting.Anonymous = process.Anonymous()
	}
	c.waiters = wait.NewTable(waiting)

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
// it or wait for it. It never waits for the key, but a client's first calls may
// wait for a lock delay; see [DelayError].
func (c *Client) TryLock(ctx context.Context, key string, opts ...LockOption) (*Lock, error) {
	req := c.request([]string{key}, opts)
	req.NoWait = true
	return c.acquire(ctx, req)
}

// LockAll is like [Client.Lock] for up to 1,024 keys, and returns holding all
// of them or none. Order and duplicates do not matter. Losing any key ends the
// lock's context.
//
// It asks for free keys together. While it waits for one, it keeps only those
// that sort before it, so two calls cannot deadlock with each other.
func (c *Client) LockAll(ctx context.Context, keys []string, opts ...LockOption) (*Lock, error) {
	return c.acquire(ctx, c.request(keys, opts))
}

// LockAny is like [Client.Lock] for whichever of up to 1,024 keys it can get
// first, and returns holding exactly one; see [Lock.Keys]. Of keys that are free,
// it prefers the earliest given. If none is, it waits in every key's queue. A client's
// calls for an exclusive lock that have the same keys and options share those places,
// and are served in order.
//
// It never re-enters a lock: it leaves out the keys that ctx holds, and returns
// [ErrInvalid] if that is all of them. With WithWait(0) it asks for one key
// after another.
func (c *Client) LockAny(ctx context.Context, keys []string, opts ...LockOption) (*Lock, error) {
	req := c.request(keys, opts)
	req.Any = true
	return c.acquire(ctx, req)
}

// Do locks key as [Client.Lock] does, calls fn, and unlocks when fn returns or
// panics. The context that fn gets ends with ctx or when the lock is lost, and
// carries the lock; see [Fence].
//
// Do returns fn's error, joined with [ErrLost] if the lease did not last. If fn gave up
// because [Client.Close] or the loss of an enclosing lock ended its context, the error is
// joined with that cause. If the lease lasted and only the release failed, the work
// stands, so Do leaves that to the background clean-up and the hooks. An [ErrBusy] or
// [ErrUnavailable] that did not come from fn therefore means that fn was not called.
func (c *Client) Do(ctx context.Context, key string, fn func(context.Context) error, opts ...LockOption) (err error) {
	if fn == nil {
		return errNilFunc
	}
	lock, err := c.Lock(ctx, key, opts...)
	if err != nil {
		return err
	}
	defer func() { err = lock.finish(err) }()
	return fn(lock.attach(ctx))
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
	if req.Permits > 0 {
		req.Weight, req.Resizable = cmp.Or(req.Weight, d.Weight), req.Resizable || d.Resizable
	}
	return c.acquire(ctx, req)
}

// request returns a call's request: the client's defaults, with opts applied.
func (c *Client) request(keys []string, opts []LockOption) Request {
	req := c.defaults
	req.Keys = keys
	if len(opts) == 0 {
		return req // calling req.with would move it to the heap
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
	if withoutDone(err) != nil {
		c.emitFail(ctx, &req, err)
	}
	return lock, err
}

// attempt is the end of the chain: one try for the request's keys.
func (c *Client) attempt(ctx context.Context, req Request) (*Lock, error) {
	switch {
	case req.resume.rehearses(req.Keys):
		return req.resume.rehearse(ctx, req.Keys)
	case req.resume.redeemedBy(req.Keys):
		req.Keys = []string{req.resume.Key}
	default:
		req.resume = nil
	}
	if err := c.admit(&req); err != nil {
		return nil, err
	}
	if place := req.place; place.claim(c, &req) {
		defer place.mu.Unlock()
		return place.attempt(ctx, c, &req)
	}
	ctx, cancel := req.bound(ctx)
	defer cancel()
	place := new(Place)
	defer place.Leave(nil)
	return place.attempt(ctx, c, &req)
}

// notHeld returns the keys that ctx does not hold, in order and without duplicates.
func (c *Client) notHeld(ctx context.Context, keys []string) (rest []string) {
	skip := make(map[string]bool, len(keys))
	for lock := FromContext(ctx); lock != nil; lock = lock.outer {
		if lock.client() == c && !lock.retired() {
			for _, key := range lock.Keys() {
				skip[key] = true
			}
		}
	}
	for _, key := range keys {
		if !skip[key] {
			rest, skip[key] = append(rest, key), true
		}
	}
	return rest
}
