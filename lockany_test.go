package locker_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
)

func queueAny(ctx context.Context, c *locker.Client, keys []string) *pending[*locker.Lock] {
	return start(func() (*locker.Lock, error) { return c.LockAny(ctx, keys) })
}

func TestLockAnyTakesExactlyTheFirstFreeKey(t *testing.T) {
	simulateEach(t, map[string][]locker.LockOption{
		"waiting": nil, "one attempt": options(locker.WithWait(0)), "minimum hold": options(locker.WithMinHold(time.Hour)),
	}, func(t *testing.T, w *world, opts []locker.LockOption) {
		w.occupy("c")
		lock := w.must(w.locks.LockAny(w.ctx, []string{"c", "b", "a", "b"}, opts...))
		assert.Equal(t, []string{"b"}, lock.Keys())
		assert.Equal(t, w.info("b").Holders[0].Fence, lock.Fence())
		assert.Zero(t, w.info("c").Waiters)
		w.assertFree("a")
	})
}

func TestLockAnyWaitsInEveryQueueAndLeavesThemAll(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		keys := numberedKeys(64)
		var holders []*locker.Lock
		for _, key := range keys {
			holders = append(holders, w.occupy(key))
		}
		standby, behind := queueAny(w.ctx, w.locks, keys), queue(w.ctx, w.rival, keys[9])
		pass(time.Minute)
		w.unlock(holders[9])
		assert.Equal(t, []bool{true, false}, served(standby, behind))
		assert.Equal(t, keys[9:10], w.must(standby.wait()).Keys())
		assert.Zero(t, w.info(keys[0]).Waiters)
	})
}

// batchCounter counts the calls that reach a store which batches.
type batchCounter struct {
	*link
	mu    sync.Mutex
	calls int
}

func (b *batchCounter) Features() backend.Features {
	f := b.link.Features()
	inner := *f.Batch
	f.Batch = &backend.Batch{Of: b, Extend: inner.Extend}
	f.Batch.Acquire = func(ctx context.Context, reqs []backend.AcquireRequest, done func(int, backend.AcquireResult, error)) {
		b.mu.Lock()
		b.calls++
		b.mu.Unlock()
		inner.Acquire(ctx, reqs, done)
	}
	return f
}

func (b *batchCounter) requests() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.calls + len(b.sent(opAcquire))
}

func TestLockAnyCostsAboutOneRequestASecond(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		keys, store := numberedKeys(64), &batchCounter{link: w.link}
		for _, key := range keys {
			w.occupy(key)
			pass(37 * time.Millisecond)
		}
		queueAny(w.ctx, w.client(store), keys)
		before := store.requests()
		pass(time.Minute)
		assert.InDelta(t, 60, store.requests()-before+len(w.link.sent(opQueueHeartbeat)), 5)
	})
}

func TestLockAllAsksForFreeKeysTogether(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		keys, store := numberedKeys(1024), &batchCounter{link: w.link}
		w.unlock(w.must(w.client(store).LockAll(w.ctx, keys)))
		assert.Equal(t, 2, store.requests())

		w.link.always(delayReply(time.Millisecond))
		assert.Equal(t, 2*time.Millisecond, timed(func() { w.assertFences(w.must(w.locks.LockAll(w.ctx, keys)), keys...) }))
	})
}

func TestLockAllAmongManyBusyKeysAsksForEachAFewTimes(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		keys := slices.Sorted(slices.Values(numberedKeys(300)))
		for i := 1; i < len(keys); i += 3 {
			w.occupy(keys[i], locker.WithoutRenewal(), locker.WithTTL(time.Duration(10+i)*10*time.Millisecond))
		}
		w.assertFences(w.must(w.locks.LockAll(w.ctx, keys)), keys...)
		assert.Less(t, len(w.link.sent(opAcquire)), 5*len(keys))
	})
}

func TestLockAnyWorkersShareTheKeysAndStrandNone(t *testing.T) {
	simulateEach(t, storeKinds, func(t *testing.T, w *world, kind func(backend.Backend) backend.Backend) {
		w.link.always(delayReply(time.Millisecond))
		keys := numberedKeys(16)
		for _, wait := range []time.Duration{0, time.Minute} {
			locks := make([]*locker.Lock, len(keys))
			var wg sync.WaitGroup
			for i := range locks {
				wg.Go(func() { locks[i] = w.must(w.client(kind(w.link)).LockAny(w.ctx, keys, locker.WithWait(wait))) })
			}
			wg.Wait()
			var held []string
			for _, lock := range locks {
				held = append(held, lock.Keys()...)
			}
			assert.ElementsMatch(t, keys, held)
			w.unlock(locks...)
			w.assertFree(keys...)
		}
	})
}

func TestLockAnyLeavesOutWhatTheContextHolds(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		a := w.hold("a")
		b := w.must(w.locks.LockAny(a.Context(), []string{"a", "b"}))
		assert.Equal(t, []string{"b"}, b.Keys())
		sent := w.link.sent()
		assertInvalid(t, errOf(w.locks.LockAny(b.Context(), []string{"a", "b"})), "holds all")
		assertInvalid(t, errOf(w.locks.LockAny(w.ctx, nil)), "1 to 1024")
		assertInvalid(t, errOf(w.locks.LockAny(w.ctx, numberedKeys(1025))), "1 to 1024")
		assert.Equal(t, sent, w.link.sent())
	})
}

func TestLockAnyThatGivesUpLeavesNothing(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.link.always(swallowReply, opAcquire)
		assertMatches(t, errOf(w.locks.LockAny(w.cancelledAfter(time.Second), []string{"a", "b"})), context.Canceled)
		w.assertFree("a", "b")
	})
}

// frozenKey never answers a request for "z", as a node does that hangs.
type frozenKey struct{ backend.Backend }

func (f frozenKey) Acquire(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	if req.Key == "z" {
		return backend.AcquireResult{}, swallow(ctx, nil)
	}
	return f.Backend.Acquire(ctx, req)
}

func TestLockAnyIsNotHeldUpByANodeThatHangs(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		locks, keys := w.client(frozenKey{w.link}), []string{"z", "a"}
		var first *locker.Lock
		assert.LessOrEqual(t, timed(func() { first = w.must(locks.LockAny(w.ctx, keys, locker.WithTTL(time.Second))) }), promptly)

		standby := queueAny(w.ctx, locks, keys)
		pass(time.Minute)
		w.unlock(first)
		assert.Equal(t, []bool{true}, served(standby))
	})
}

func TestLockAnyKeepsItsPlacesWhenTheContextsLockIsUnlocked(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		own, holder := w.hold("a"), w.occupy("b")
		standby, behind := queueAny(outliving(own), w.locks, []string{"a", "b"}), queue(w.ctx, w.rival, "b")
		queue(w.ctx, w.rival, "a")
		w.unlock(own)
		pass(time.Minute)
		w.unlock(holder)
		assert.Equal(t, []bool{true, false}, served(standby, behind))
	})
}

// seat makes calls of LockAny on each client, all at once, and returns the keys that they got.
func (w *world) seat(clients []*locker.Client, calls int, keys []string) []string {
	seated := make([]string, len(clients)*calls)
	var wg sync.WaitGroup
	for i := range seated {
		wg.Go(func() { seated[i] = w.must(clients[i%len(clients)].LockAny(w.ctx, keys)).Keys()[0] })
	}
	wg.Wait()
	return seated
}

func (w *world) clients(n int, store backend.Backend) (clients []*locker.Client) {
	for range n {
		clients = append(clients, w.client(store))
	}
	return clients
}

func TestLockAnySeatsAFleetOnFreeKeysWithinASecond(t *testing.T) {
	simulateEach(t, storeKinds, func(t *testing.T, w *world, kind func(backend.Backend) backend.Backend) {
		const clients, calls = 20, 8
		w.link.always(delayReply(time.Millisecond))
		keys := numberedKeys(clients * calls)
		assert.Less(t, timed(func() { assert.ElementsMatch(t, keys, w.seat(w.clients(clients, kind(w.link)), calls, keys)) }), time.Second)
		assert.Less(t, len(w.link.sent()), 4*clients*len(keys))
	})
}

func TestLockAnyCallsOfOneClientAskOnceForEachKey(t *testing.T) {
	keys := numberedKeys(1024)
	simulateEach(t, map[string]func(*world) []string{
		"together": func(w *world) []string { return w.seat([]*locker.Client{w.locks}, len(keys), keys) },
		"one after another": func(w *world) (seated []string) {
			for range keys {
				seated = append(seated, w.seat([]*locker.Client{w.locks}, 1, keys)...)
			}
			return seated
		},
	}, func(t *testing.T, w *world, seat func(*world) []string) {
		w.link.always(delayReply(time.Millisecond))
		assert.Equal(t, slices.Sorted(slices.Values(keys)), slices.Sorted(slices.Values(seat(w))))
		assert.Len(t, w.link.sent(), len(keys))
	})
}

func TestLockAnyPrefersAKeyThatItsClientHasJustUnlocked(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		keys := []string{"a", "b", "c"}
		first := w.must(w.locks.LockAny(w.ctx, keys))
		w.must(w.locks.LockAny(w.ctx, keys))
		w.unlock(first)
		assert.Equal(t, []string{"a"}, w.must(w.locks.LockAny(w.ctx, keys)).Keys())
	})
}

func TestLockAnyStandbysShareTheirPlacesAndAHandOffSeatsOne(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		keys := numberedKeys(32)
		var holders []*locker.Lock
		for _, key := range keys {
			holders = append(holders, w.occupy(key))
		}
		ctx, giveUp := context.WithCancel(w.ctx)
		standbys := []*pending[*locker.Lock]{queueAny(ctx, w.locks, keys)}
		for range 3 {
			standbys = append(standbys, queueAny(w.ctx, w.locks, keys))
		}
		giveUp()
		assertMatches(t, errOf(standbys[0].wait()), locker.ErrBusy, context.Canceled)
		assert.Equal(t, 1, w.info(keys[0]).Waiters)

		before := len(w.link.sent(opAcquire))
		w.unlock(holders[7])
		assert.Equal(t, []bool{true, false, false}, served(standbys[1:]...))
		assert.Len(t, w.link.sent(opAcquire), before+1, "the others queue for that key too")
		assert.Empty(t, w.link.sent(opRelease))

		w.unlock(w.must(standbys[1].wait()))
		assert.Equal(t, keys[7:8], w.must(standbys[2].wait()).Keys())
	})
}

func TestLockAnyOnAnEndedContextSendsNothing(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		assertMatches(t, errOf(w.locks.LockAny(w.within(0), []string{"a", "b"})), context.DeadlineExceeded)
		pass(time.Second)
		assert.Empty(t, w.link.sent())
	})
}

func TestLockAnyReportsAStoreThatDoesNotAnswer(t *testing.T) {
	simulateEach(t, storeKinds, func(t *testing.T, w *world, kind func(backend.Backend) backend.Backend) {
		w.link.always(swallow)
		locks := w.client(kind(w.link))
		for _, wait := range []time.Duration{time.Second, time.Minute} {
			assertMatches(t, errOf(locks.LockAny(w.within(wait), numberedKeys(8))), locker.ErrUnavailable, context.DeadlineExceeded)
		}
	})
}

func TestLockAnyWithPermitsSeatsSeveralCallsOnOneKey(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		var seated []string
		for range 4 {
			seated = append(seated, w.must(w.locks.LockAny(w.ctx, []string{"a", "b"}, locker.WithPermits(2))).Keys()...)
		}
		assert.Equal(t, []string{"a", "a", "b", "b"}, seated)
	})
}
