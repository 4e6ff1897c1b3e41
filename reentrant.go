package locker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/lease"
	"github.com/locker/locker/internal/engine/rpc"
)

// Reentrant returns middleware that lets a holder lock its keys again. A call
// whose context comes from [Lock.Context], or from [Client.Do], gets a nested
// hold with the same fence, without a request to the store. The key is
// released when all its holds are unlocked, in any order.
//
// A hold admits one nested hold at a time, or any number of [Shared] ones, so goroutines
// that share a context still exclude each other. They wait in order and without [Retry],
// for as long as the context and [WithWait] allow. A call does not re-enter if its
// context is that of a hold that was unlocked, or of another [Client]'s lock.
//
// An exclusive holder may re-enter in any mode, and other holders only in
// their own: a reader that asks to write gets [ErrInvalid]. So does a call
// that holds only some of its keys. Re-entering a lost lock is [ErrLost].
func Reentrant() Middleware {
	return func(next Locker) Locker { return &reentrant{next} }
}

type reentrant struct{ next Locker }

func (r *reentrant) Acquire(ctx context.Context, req Request) (*Lock, error) {
	if inner := FromContext(ctx); inner != nil && !req.Any && !req.resume.redeemedBy(req.Keys) && !req.resume.rehearses(req.Keys) {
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
		var outers []*hold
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
		if lock, err := r.nest(ctx, req, outers); !errors.Is(err, errOuterUnlocked) {
			return lock, err
		}
	}
	return nil, nil
}

// holder returns the innermost hold through which the caller has key.
func (r *reentrant) holder(lock *Lock, key string) *hold {
	for ; lock != nil; lock = lock.outer {
		if h := lock.hold(key); h != nil && lock.owner == r && !lock.retired() {
			return h
		}
	}
	return nil
}

// nest makes a lock whose holds are nested in outers.
func (r *reentrant) nest(ctx context.Context, req *Request, outers []*hold) (*Lock, error) {
	lock := newLock(ctx, len(outers))
	lock.owner = r
	for i, outer := range outers {
		if err := outer.enter(ctx, req, lock.addHold(outer.grant, req)); err != nil {
			lock.holds = lock.holds[:i]
			if i > 0 {
				// Undo the holds made so far, in the background. One may have become the last hold on its
				// key, and the caller must not be kept waiting for that release.
				unlocked := make(chan struct{})
				lock.client().life.Go(func() {
					defer close(unlocked)
					_ = lock.Unlock()
				})
				lease.AwaitBriefly(unlocked)
			}
			return nil, err
		}
	}
	lock.noteFence(req)
	lock.followOuter()
	return lock, nil
}

// errOuterUnlocked means that a hold was unlocked while a nested one was asked for.
var errOuterUnlocked = errors.New("the enclosing hold was unlocked")

// nest is the holds that are directly inside another, or wait to be.
type nest struct {
	inside  []*hold // one, or any number of readers
	waiting []entrant
}

type entrant struct {
	hold     *hold
	admitted chan struct{}
}

func (h *hold) nested() bool { return h.nest != nil && len(h.nest.inside) > 0 }

// enter nests inner in h, once it is inner's turn.
func (h *hold) enter(ctx context.Context, req *Request, inner *hold) error {
	g := h.grant
	_ = g.loss() // sets g.cause if the lease has run out, even if its timer has not fired
	admitted := make(chan struct{})
	g.mu.Lock()
	defer g.mu.Unlock()
	if err := cmp.Or(h.openLocked(), h.allowsLocked(ctx, req)); err != nil {
		return err
	}
	if h.nest == nil {
		h.nest = new(nest)
	}
	h.nest.waiting = append(h.nest.waiting, entrant{inner, admitted})
	h.admitLocked()
	if inner.parent == nil && !req.NoWait {
		h.markNestedLocked()
		g.mu.Unlock()
		select {
		case <-admitted:
		case <-ctx.Done():
		case <-h.lock.Context().Done():
		}
		g.mu.Lock()
	}
	if inner.parent != nil {
		return nil
	}

	h.nest.waiting = slices.DeleteFunc(h.nest.waiting, func(e entrant) bool { return e.hold == inner })
	h.admitLocked()
	taken := busy(h.key(), Holder{Fence: g.Fence})
	switch err := h.openLocked(); {
	case err != nil && (ctx.Err() == nil || !errors.Is(err, errOuterUnlocked)):
		return err
	case ctx.Err() != nil:
		return rpc.WaitEnded(ctx, taken)
	}
	return taken
}

// openLocked returns why nothing more can be nested in h, if that is so.
func (h *hold) openLocked() error {
	g := h.grant
	switch cause := cmp.Or(g.cause, h.lock.interruption()); {
	case cause != nil:
		return cause
	case g.client.life.Open.Err() != nil:
		return ErrClosed
	case h.unlocked || g.detached || h.lock.retired():
		return errOuterUnlocked
	}
	return nil
}

// allowsLocked returns why the request cannot be nested in h, if that is so.
func (h *hold) allowsLocked(ctx context.Context, req *Request) error {
	switch {
	case req.once:
		return invalid(fmt.Sprintf("Once on %.100q, which the caller holds", h.key()))
	case h.mode() != backend.Mode{} && h.mode() != req.mode():
		return invalid(fmt.Sprintf("the caller holds %.100q with %s, and would wait for itself with %s",
			h.key(), optionName(h.mode()), optionName(req.mode())))
	case h.permits > 0 && req.Weight > int(h.weight):
		return invalid(fmt.Sprintf("the caller holds %d permits of %.100q, and cannot re-enter with %d", h.weight, h.key(), req.Weight))
	case ctx.Err() != nil:
		return rpc.WaitEnded(ctx, nil)
	}
	return nil
}

// admitLocked lets in those who wait to be nested in h, in order, while there is room.
func (h *hold) admitLocked() {
	for n := h.nest; len(n.waiting) > 0 && h.openLocked() == nil; n.waiting = n.waiting[1:] {
		next := n.waiting[0]
		if len(n.inside) > 0 && (!n.inside[0].shared || !next.hold.shared) {
			return
		}
		n.inside, next.hold.parent = append(n.inside, next.hold), h
		close(next.admitted)
	}
}
