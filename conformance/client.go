package conformance

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/locker/locker"
)

// clientRules check the backend end to end. Each client stands for a process.
var clientRules = []rule{
	{"ClientKeepsPlace", "With a queue, a Client keeps its place for as long as it waits.", func(t *trial) {
		t.needs(t.Listen != nil, "Listen")
		holder := t.actor("holder").takes()
		won := make(chan *locker.Lock, 1)
		t.presume(placeLife)
		t.enqueue(func(c *locker.Client) { won <- t.lock(c) })
		rival := t.lineUp(1)[0]
		for start := time.Now(); time.Since(start) < lapseTime; {
			t.presume(placeLife)
			t.sleep(min(rival.waits(), quickBeat))
		}
		t.disturb() // the case cannot see whether the client's own requests stalled
		holder.releases()
		rival.waits()
		t.unlock(receive(t, "the Client to get the lock", won))
	}},
	{"ClientExcludes", "Through a Client, one caller at a time holds a key, every caller gets its turn, and fences rise.", func(t *trial) {
		t.crowd(1, t.fencesRise())
	}},
	{"ClientRenews", "A Client keeps a lock beyond its TTL, until Unlock.", func(t *trial) {
		ttl, rival := 3*t.short, t.client()
		t.presume(ttl / 2)
		lock := t.lock(t.client(), locker.WithTTL(ttl))
		for start := time.Now(); time.Since(start) < ttl+ttl/2; t.sleep(t.short / 2) {
			t.presume(ttl / 2) // a stall that long may hold up a renewal too
			t.isBusy(rival)
		}
		t.unlock(lock)
		t.unlock(t.lock(rival))
	}},
	{"ClientWaitEnds", "A wait that ends matches both the context's error and ErrBusy, and does not keep the key from others.", func(t *trial) {
		holder := t.lock(t.client())
		ctx, cancel := context.WithCancel(t.ctx)
		defer cancel()
		_, err := t.client(onRefusal(cancel)).Lock(ctx, t.key)
		t.expect("Lock", err, locker.ErrBusy)
		t.expect("Lock", err, context.Canceled)
		t.unlock(holder)
		t.unlock(t.lock(t.client()))
	}},
	{"ClientIsFair", "With a queue, Clients get a lock in order of arrival.", func(t *trial) {
		t.needs(t.Listen != nil, "Listen")
		holder := t.lock(t.client())
		t.presume(placeLife)
		turns := make(chan int, contenders/2)
		for i := range cap(turns) {
			// Later callers try more often, and would win if that counted.
			eager := locker.WithRetry(locker.ConstantBackoff(time.Second >> (2 * i)))
			t.enqueue(func(c *locker.Client) {
				lock := t.lock(c)
				turns <- i
				t.unlock(lock)
			}, eager)
		}
		t.sleep(t.short / 10) // until the requests that a new subscription prompts are over
		t.unlock(holder)
		for want := range cap(turns) {
			got := receive(t, "the next waiter's turn", turns)
			t.require(got == want, "waiter %d went before waiter %d", got+1, want+1)
		}
		t.background.Wait()
	}},
	{"ClientLockAll", "LockAll holds all of its keys or none, and calls that name them in any order do not deadlock.", func(t *trial) {
		keys := []string{t.key + "a", t.key + "b", t.key + "c"}
		var inside atomic.Int32
		t.presume(placeLife)
		t.together(len(keys), func(i int) {
			lock, err := t.client().LockAll(t.ctx, slices.Concat(keys[i:], keys[:i]))
			t.expect("LockAll", err, nil)
			t.require(inside.Add(1) == 1, "two callers hold the keys")
			t.actor("rival", onKey(keys[i])).isRefused()
			inside.Add(-1)
			t.unlock(lock)
		})
		t.actor("holder of the last key", onKey(keys[2])).takes()
		_, err := t.client().LockAll(t.ctx, keys, locker.WithWait(0))
		t.expect("LockAll", err, locker.ErrBusy)
		t.actor("successor on the first key", onKey(keys[0])).awaits()
	}},
	{"ClientShared", "Through a Client, readers hold a key together, and a writer gets it after the last.", func(t *trial) {
		t.needs(t.Shared, "Shared")
		writer := t.client()
		for _, reader := range []*locker.Lock{t.lock(t.client(), locker.Shared()), t.lock(t.client(), locker.Shared())} {
			t.isBusy(writer)
			t.unlock(reader)
		}
		t.unlock(t.lock(writer))
	}},
	{"ClientPermits", "Through a Client, no more callers hold a key than it has permits, and every caller gets its turn.", func(t *trial) {
		t.needs(t.Permits, "Permits")
		t.crowd(2, func(*locker.Lock) {}, locker.WithPermits(2))
	}},
	{"ClientMinHold", "After Unlock, a key stays taken until the end of its minimum hold.", func(t *trial) {
		t.needs(t.Linger, "Linger")
		start := time.Now()
		t.unlock(t.lock(t.client(), locker.WithMinHold(t.short)))
		next := t.lock(t.client())
		t.lasted("a minimum hold", start, t.short)
		t.unlock(next)
	}},
	{"ClientOnce", "Of all the callers of Once, one runs the function, and the others return when it has.", func(t *trial) {
		t.needs(t.Once, "Once")
		var runs atomic.Int32
		t.together(contenders, func(int) {
			_, err := t.client().Once(t.ctx, t.key, long, func(context.Context) error {
				time.Sleep(t.short / 10)
				runs.Add(1)
				return nil
			})
			t.expect("Once", err, nil)
			t.require(runs.Load() == 1, "Once returned after %d runs", runs.Load())
		})
	}},
	{"ClientDetach", "A ticket keeps the key taken, and gives the lock and its fence to one other Client.", func(t *trial) {
		t.needs(t.Transfer != nil, "Transfer")
		lock, heir := t.lock(t.client()), t.client()
		ticket, err := lock.Detach(t.ctx, long)
		t.expect("Detach", err, nil)
		t.isBusy(heir)
		resumed, err := heir.Resume(t.ctx, ticket)
		t.expect("Resume", err, nil)
		t.require(resumed.Fence() == lock.Fence(), "the fence went from %d to %d", lock.Fence(), resumed.Fence())
		_, err = t.client().Resume(t.ctx, ticket)
		t.expect("a second Resume", err, locker.ErrLost)
		t.unlock(resumed)
	}},
	{"ClientBreak", "A Client sees a held key with Inspect. After Break the next waiter proceeds, and the holder finds its lock lost.", func(t *trial) {
		t.needs(t.Break != nil && t.Inspect != nil, "Break")
		lock, operator := t.lock(t.client()), t.client()
		info, err := operator.Inspect(t.ctx, t.key)
		t.expect("Inspect", err, nil)
		t.require(info.Kind == locker.KindExclusive && len(info.Holders) == 1, "a held key is shown as %+v", info)
		t.enqueue(func(c *locker.Client) { t.unlock(t.lock(c)) })
		t.expect("Break", operator.Break(t.ctx, t.key), nil)
		t.background.Wait()
		t.expect("Extend", lock.Extend(t.ctx, long), locker.ErrLost)
		t.expect("Unlock", lock.Unlock(), locker.ErrLost)
	}},
	{"ClientRefusesUndeclared", "A Client refuses what the backend does not declare with errors.ErrUnsupported.", func(t *trial) {
		c := t.client()
		do := func(opts ...locker.LockOption) error { return c.Do(t.ctx, newKey(), nothing, opts...) }
		check := func(feature string, declared bool, err error) {
			if declared {
				t.expect(feature, err, nil)
			} else {
				t.expect(feature, err, errors.ErrUnsupported)
			}
		}
		check("Shared", t.Shared, do(locker.Shared()))
		check("WithPermits", t.Permits, do(locker.WithPermits(2)))
		check("WithMinHold", t.Linger, do(locker.WithMinHold(t.short)))
		check("WithMetadata", t.Metadata, do(locker.WithMetadata("metadata")))
		_, err := c.Once(t.ctx, newKey(), t.short, nothing)
		check("Once", t.Once, err)
		_, err = c.Inspect(t.ctx, t.key)
		check("Inspect", t.Inspect != nil, err)
		check("Break", t.Break != nil, c.Break(t.ctx, t.key))
		lock := t.lock(c)
		_, err = lock.Detach(t.ctx, long)
		check("Detach", t.Transfer != nil, err)
		t.unlock(lock)
		t.key = newKey()
		t.refusesUndeclaredCalls(c)
	}},
}

// client returns a Client that lasts as long as the trial.
func (t *trial) client(opts ...locker.Option) *locker.Client {
	c := locker.New(t.nextBackend(), append([]locker.Option{
		locker.WithDefaults(locker.WithTTL(long), locker.WithWait(2*patience)),
		locker.WithRetry(locker.ExponentialBackoff(10*time.Millisecond, 200*time.Millisecond)),
		locker.WithOperationTimeout(patience / 2),
	}, opts...)...)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.clients = append(t.clients, c)
	return c
}

// onRefusal calls fn when the client first finds a key busy.
func onRefusal(fn func()) locker.Option {
	first := sync.OnceFunc(fn)
	return locker.WithHook(func(_ context.Context, e locker.Event) {
		if e.Kind == locker.EventAttempt && errors.Is(e.Err, locker.ErrBusy) {
			first()
		}
	})
}

// enqueue starts a caller with a client of its own, and returns once it waits.
func (t *trial) enqueue(caller func(*locker.Client), opts ...locker.Option) {
	refused := make(chan struct{})
	c := t.client(append(opts, onRefusal(func() { close(refused) }))...)
	t.background.Go(func() { caller(c) })
	receive(t, "a caller to find the key busy", refused)
}

func (t *trial) lock(c *locker.Client, opts ...locker.LockOption) *locker.Lock {
	lock, err := c.Lock(t.ctx, t.key, opts...)
	t.expect("Lock", err, nil)
	return lock
}

func (t *trial) isBusy(c *locker.Client, opts ...locker.LockOption) {
	_, err := c.TryLock(t.ctx, t.key, opts...)
	t.expect("TryLock", err, locker.ErrBusy)
}

func (t *trial) unlock(lock *locker.Lock) {
	err := lock.Unlock()
	if err != nil && time.Since(t.start) > placeLife {
		t.disturb() // the lease may have been a claim, which a stall can outlast
	}
	t.expect("Unlock", err, nil)
}

// crowd has several clients take turns at the key, and calls hold during each turn. It
// requires that at most room of them hold the key together.
func (t *trial) crowd(room int32, hold func(*locker.Lock), opts ...locker.LockOption) {
	clients := make([]*locker.Client, contenders/2)
	for i := range clients {
		clients[i] = t.client()
	}
	t.crowdOf(clients, room, hold, opts...)
}

// crowdOf is crowd with a caller for each element of clients.
func (t *trial) crowdOf(clients []*locker.Client, room int32, hold func(*locker.Lock), opts ...locker.LockOption) {
	var inside atomic.Int32
	t.presume(placeLife)
	t.together(len(clients), func(i int) {
		c := clients[i]
		for range rounds / 2 {
			lock := t.lock(c, opts...)
			n := inside.Add(1)
			t.require(n <= room, "%d callers hold the key", n)
			hold(lock)
			t.sleep(time.Millisecond)
			inside.Add(-1)
			t.unlock(lock)
		}
	})
}

// fencesRise returns a check for each of a series of exclusive holds.
func (t *trial) fencesRise() func(*locker.Lock) {
	var last atomic.Int64
	return func(lock *locker.Lock) {
		before := last.Swap(lock.Fence())
		t.require(!t.Fences || before < lock.Fence(), "fence %d followed %d", lock.Fence(), before)
	}
}
