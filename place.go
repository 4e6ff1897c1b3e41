package locker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/locker/locker/internal/engine/rpc"
	"github.com/locker/locker/internal/engine/wait"
)

// Place is a call's place in the queue, kept from one attempt to the next. It is for
// middleware that retries, as [Retry] does. Without a Place, each attempt arrives as a
// new caller, and so never gets a key that others are waiting for.
//
// While a call has a place in a queue, its attempts send nothing: they repeat the
// store's last answer until the key is the call's.
type Place struct {
	// mu is held during an attempt or a wait. It matters only if middleware makes
	// attempts concurrently.
	mu sync.Mutex

	patient bool    // further attempts may follow
	closer  *Client // whose Close ends a wait; nil in middleware that wraps a Client from outside

	// These are set by the first attempt.
	client *Client
	keys   []string
	call   *wait.Call
	origin *origin // nil without hooks

	attempts int
	delayed  bool            // an attempt has met a lock delay
	reached  bool            // an attempt has reached the client since the last wait
	waiting  context.Context // that of the first wait, if hooks have heard of it
	won      *Lock
	left     bool
}

// origin is what the events of a call have in common.
type origin struct {
	event Event
	start time.Time
}

// KeepPlace makes the attempts that are made with r, or with copies of it, share
// one place. The caller must call [Place.Leave] after the last of them.
//
// An attempt whose keys or options differ from the first one's does not use the place,
// and arrives as a new caller.
func (r *Request) KeepPlace() *Place {
	r.place = &Place{patient: true, closer: r.client}
	return r.place
}

// claim locks the place for an attempt, and reports whether it did. It refuses if the
// place is nil, in use or finished, or if req differs from the first attempt's.
func (p *Place) claim(c *Client, req *Request) bool {
	if p == nil || !p.mu.TryLock() {
		return false
	}
	if !p.left && p.won == nil && (p.client == nil || p.client == c && *p.call.Terms() == req.terms(true) && slices.Equal(p.keys, req.Keys)) {
		return true
	}
	p.mu.Unlock()
	return false
}

// attempt tries once for the keys that are still missing.
func (p *Place) attempt(ctx context.Context, c *Client, req *Request) (*Lock, error) {
	if p.client == nil {
		var keys []string
		if !req.Any {
			keys = sortedKeys(req.Keys)
		} else if keys = c.notHeld(ctx, req.Keys); len(keys) == 0 {
			return nil, invalid("the caller holds all the keys of LockAny")
		}
		if !c.life.Enter(c.life.Accepting) {
			return nil, ErrClosed
		}
		c.life.Owed.Add()
		p.client, p.keys, p.call = c, req.Keys, c.waiters.Start(keys, req.terms(p.patient))
		if len(c.hooks) > 0 {
			p.origin = &origin{Event{ID: req.id, Key: req.Keys[0], Metadata: req.Metadata}, req.start}
		}
	}
	p.attempts++
	p.reached = true

	grants, err := p.attemptPastDelay(ctx)
	p.emit(ctx, EventAttempt, err)
	if err != nil {
		return nil, err
	}
	lock := c.handOver(ctx, req, p.call.Terms(), grants)
	// This comes after handOver, so that the call still gives the leases back if a hook
	// panics there.
	p.call.HandedOver()
	p.won = lock
	return lock, nil
}

// minHoldPoll spares a server that has just come back a flood of requests from calls
// whose minimum holds are tiny.
const minHoldPoll = 100 * time.Millisecond

// attemptPastDelay makes one attempt. If a server that the store has only just met
// is under a lock delay, the attempt lasts until that is over or the key is taken.
func (p *Place) attemptPastDelay(ctx context.Context) ([]wait.Grant, error) {
	for {
		grants, err := p.call.Attempt(ctx)
		delay, delayed := errors.AsType[*DelayError](err)
		if !delayed {
			return grants, err
		}
		if !p.delayed {
			p.delayed = true
			p.emit(ctx, EventDelay, err)
		}
		if !delay.FirstContact || ctx.Err() != nil {
			return nil, err
		}
		if !p.patient {
			p.call.GiveUp() // it has no place to keep, and must not sit on some of its keys
		}
		// Another client's delay may end sooner, and it may then take the key. Ask again before
		// its minimum hold could be over, or a job that should run once would run twice.
		pause := delay.Left
		if hold := p.call.Terms().MinHold; hold > 0 {
			pause = min(pause, max(hold/2, minHoldPoll))
		}
		if err := p.call.Pause(ctx, p.client.life.Accepting.Done(), max(pause, minDelay), err); err != nil {
			return nil, err
		}
	}
}

// sortedKeys puts keys in the order in which every call takes them.
func sortedKeys(keys []string) []string {
	if len(keys) == 1 {
		return keys
	}
	return slices.Compact(slices.Sorted(slices.Values(keys)))
}

// Wait pauses for d after an attempt that failed with last, and keeps the place
// meanwhile. It returns nil early if the next attempt will settle the call, as
// when the key has been handed to it.
//
// An error means that the wait is over. It is [ErrClosed], or it matches both the
// context's error and the latest of last and the store's own answers.
//
// If the failed attempt did not reach the client, as when a circuit breaker turned it
// away, Wait gives up the place, and the next attempt takes a new one.
func (p *Place) Wait(ctx context.Context, d time.Duration, last error) error {
	if ctx.Err() != nil {
		return rpc.WaitEnded(ctx, last)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.waiting == nil && p.emit(ctx, EventWait, last) {
		p.waiting = ctx
	}
	if !p.reached && p.call != nil {
		p.call.GiveUp() // a key that was won now might never be collected
	}
	p.reached = false

	var closing <-chan struct{}
	if c := cmp.Or(p.client, p.closer); c != nil {
		closing = c.life.Accepting.Done()
	}
	call := p.call
	if call == nil {
		call = new(wait.Call)
	}
	if err := call.Pause(ctx, closing, d, last); err != nil {
		return err
	}
	p.emit(ctx, EventRetry, last)
	return nil
}

// Leave gives up the place, and whatever the call has won but not returned. The
// error is the call's result, for the hooks. Later calls do nothing.
func (p *Place) Leave(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.left {
		return
	}
	p.left = true
	if p.client == nil {
		return
	}
	defer p.client.life.Tasks.Done()
	defer p.client.life.Owed.Done()
	defer p.call.End()
	p.call = nil

	if p.waiting != nil {
		// If a hook panics, the caller will never get its lock.
		won := p.won
		defer func() {
			if won != nil {
				_ = won.Unlock()
			}
		}()
		p.emit(p.waiting, EventWaitEnd, err)
		won = nil
	}
}

// emit reports an event of the call, and whether there was a hook to hear it.
func (p *Place) emit(ctx context.Context, kind EventKind, err error) bool {
	if p.origin == nil {
		return false
	}
	e := p.origin.event
	e.Kind, e.Attempt, e.Wait, e.Err = kind, p.attempts, time.Since(p.origin.start), withoutDone(err)
	p.client.emit(ctx, e)
	return true
}
