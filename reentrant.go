package locker

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/locker/locker/backend"
)

// Reentrant returns middleware that lets a holder lock its keys again. A call
// whose context comes from [Lock.Context], or from [Client.Do], gets a nested
// hold with the same fence, without a request to the store. The key is
// released when all its holds are unlocked, in any order.
//
// A hold admits one nested hold at a time, so goroutines that share a context
// still exclude each other. They wait without [Retry], for as long as the context
// and [WithWait] allow. The context of a hold that was unlocked confers nothing,
// and nor does one from another [Client].
//
// An exclusive holder may re-enter in any mode, and other holders only in
// their own: a reader that asks to write gets [ErrInvalid]. So does a call
// that holds only some of its keys. Re-entering a lost lock is [ErrLost].
func Reentrant() Middleware {
	return func(next Locker) Locker { return &reentrant{next} }
}

type reentrant struct{ next Locker }

func (r *reentrant) Acquire(ctx context.Context, req Request) (*Lock, error) {
	if inner := FromContext(ctx); inner != nil && req.ticket == nil {
		// One limit covers the wait for a sibling and any wait at the store.
		var cancel context.CancelFunc
		ctx, cancel = req.bound(ctx)
		defer cancel()
		if lock, err := r.reenter(ctx, inner, &req); lock != nil || err != nil {
			return lock, err
		}
	}
	lock, err := r.next.Acquire(ctx, req)
	if lock != nil && lock.owner == nil {
		lock.owner = r
	}
	return lock, err
}

// reenter returns neither a lock nor an error if the caller holds none of the
// keys.
func (r *reentrant) reenter(ctx context.Context, inner *Lock, req *Request) (*Lock, error) {
	keys := sortedKeys(req.Keys)
	for !inner.retired() {
		var outers []*Lock
		for _, key := range keys {
			if outer := r.holder(inner, key); outer != nil {
				outers = append(outers, outer)
			}
		}
		if len(outers) == 0 {
			break
		}
		checked := *req
		if req.client == nil {
			checked.TTL = cmp.Or(req.TTL, defaultTTL) // the client has yet to fill it in
		}
		if err := checked.validate(); err != nil {
			return nil, err
		}
		if len(outers) < len(keys) {
			return nil, invalid(fmt.Sprintf("the caller holds %d of the %d keys; it must hold all or none", len(outers), len(keys)))
		}
		if lock, err := r.nest(ctx, req, keys, outers); !errors.Is(err, errUnlocked) {
			return lock, err
		}
	}
	return nil, nil
}

// holder returns the innermost lock through which the caller holds key.
func (r *reentrant) holder(lock *Lock, key string) *Lock {
	for ; lock != nil; lock = lock.outer {
		if lock.owner == r && lock.lease(key) != nil && !lock.retired() {
			return lock
		}
	}
	return nil
}

// nest makes a lock whose hold on each key is nested in that of outers.
func (r *reentrant) nest(ctx context.Context, req *Request, keys []string, outers []*Lock) (*Lock, error) {
	lock := newLock(ctx, req, nil)
	lock.owner = r
	for i, outer := range outers {
		held := outer.lease(keys[i])
		err := admitNested(ctx, req, outer, held)
		if err == nil {
			err = held.enter(outer, lock)
		}
		if err != nil {
			if i > 0 {
				// It may have become the last hold on a key, and the caller
				// cannot wait for a release.
				held.client.briefly(func() { _ = lock.Unlock() })
			}
			return nil, err
		}
		lock.leases = append(lock.leases, held)
	}
	lock.fence = lock.lease(req.Keys[0]).fence
	return lock, nil
}

// admitNested passes the door of outer's hold, if the request may.
func admitNested(ctx context.Context, req *Request, outer *Lock, held *lease) error {
	switch cause := cmp.Or(held.check(), outer.loss()); {
	case cause != nil:
		return cause
	case held.client.life.open.Err() != nil:
		return ErrClosed
	case req.once:
		return invalid(fmt.Sprintf("Once on %.100q, which the caller holds", held.key))
	case outer.mode != backend.Mode{} && outer.mode != req.mode():
		return invalid(fmt.Sprintf("the caller holds %.100q with %s, and would wait for itself with %s",
			held.key, optionName(outer.mode), optionName(req.mode())))
	case ctx.Err() != nil:
		return waitEnded(ctx, nil)
	}

	door := held.door(outer)
	if door == nil {
		return errUnlocked
	}
	select {
	case door <- struct{}{}:
		return nil
	default:
	}
	busy := &BusyError{Key: held.key, Holder: Holder{Fence: held.fence}}
	if req.NoWait {
		return busy
	}
	select {
	case door <- struct{}{}:
		return nil
	case <-ctx.Done():
	case <-outer.Context().Done():
	}
	switch cause := context.Cause(outer.Context()); {
	case errors.Is(cause, ErrLost) || errors.Is(cause, ErrClosed):
		return cause
	case ctx.Err() != nil:
		return waitEnded(ctx, busy)
	}
	return errUnlocked
}
