package locker_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
)

// whileBusy waits for a key that is busy, but not for a store that is down.
func whileBusy(next locker.Locker) locker.Locker {
	return locker.Func(func(ctx context.Context, req locker.Request) (lock *locker.Lock, err error) {
		if req.NoWait {
			return next.Acquire(ctx, req)
		}
		place := req.KeepPlace()
		defer func() { place.Leave(err) }()
		for {
			if lock, err = next.Acquire(ctx, req); !errors.Is(err, locker.ErrBusy) {
				return lock, err
			}
			if err := place.Wait(ctx, time.Second, err); err != nil {
				return nil, err
			}
		}
	})
}

func TestPlaceKeepsAUsersRetryLoopInTheQueue(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		j := w.observe(locker.WithoutRetry(), locker.WithMiddleware(whileBusy))
		holder := w.occupy("k")
		ahead, own, behind := queue(w.ctx, w.rival, "k"), queue(w.ctx, w.locks, "k"), queue(w.ctx, w.rival, "k")
		pass(1500 * time.Millisecond)
		w.unlock(holder)
		w.unlock(w.must(ahead.wait()))
		assert.Equal(t, []bool{true, false}, served(own, behind))
		assert.Equal(t, "attempt:busy wait:busy retry:busy attempt:busy retry:busy attempt grant wait_end", j.story())
	})
}

func TestPlaceIsKeptByALoopThatSleepsInItsOwnWay(t *testing.T) {
	poll := func(next locker.Locker) locker.Locker {
		return locker.Func(func(ctx context.Context, req locker.Request) (lock *locker.Lock, err error) {
			defer req.KeepPlace().Leave(nil)
			for lock, err = next.Acquire(ctx, req); errors.Is(err, locker.ErrBusy); lock, err = next.Acquire(ctx, req) {
				time.Sleep(promptly)
			}
			return lock, err
		})
	}
	simulate(t, func(t *testing.T, w *world) {
		holder := w.occupy("k")
		own, behind := queue(w.ctx, w.locks, "k"), queue(w.ctx, w.rival, "k")
		pass(time.Minute)
		w.unlock(holder)
		pass(2 * promptly)
		assert.Equal(t, []bool{true, false}, served(own, behind))
	}, locker.WithoutRetry(), locker.WithMiddleware(poll))
}

func TestPlaceShowsAnOutageToABreakerAndThenSendsNothing(t *testing.T) {
	var open atomic.Bool
	breaker := func(next locker.Locker) locker.Locker {
		return locker.Func(func(ctx context.Context, req locker.Request) (*locker.Lock, error) {
			if open.Load() {
				return nil, locker.ErrUnavailable
			}
			lock, err := next.Acquire(ctx, req)
			open.Store(errors.Is(err, locker.ErrUnavailable))
			return lock, err
		})
	}
	simulate(t, func(t *testing.T, w *world) {
		w.occupy("k")
		queue(w.ctx, w.locks, "k")
		w.link.always(failWith(errCut))
		pass(5 * time.Second)
		require.True(t, open.Load())
		sent := w.link.sent(opAcquire)
		pass(time.Minute)
		assert.Equal(t, sent, w.link.sent(opAcquire))
	}, insideRetry(breaker)...)
}

// alsoLock is middleware that takes a second key with each call, before or after
// the first. It leaves the second lock in got.
func alsoLock(name func(key string) string, first bool, got **locker.Lock) locker.Middleware {
	return func(next locker.Locker) locker.Locker {
		return locker.Func(func(ctx context.Context, req locker.Request) (lock *locker.Lock, err error) {
			second := req
			second.Keys = []string{name(req.Keys[0])}
			if !first {
				if lock, err = next.Acquire(ctx, req); err != nil {
					return nil, err
				}
			}
			if *got, err = next.Acquire(ctx, second); err != nil || !first {
				return lock, err
			}
			return next.Acquire(ctx, req)
		})
	}
}

func TestMiddlewareThatTakesASecondKeyDoesNotSpendATicketOnIt(t *testing.T) {
	names := map[string]func(string) string{
		"a fixed key": func(string) string { return "audit" },
		"a prefix":    func(key string) string { return "audit:" + key },
		"a suffix":    func(key string) string { return key + ":audit" },
	}
	simulateEach(t, names, func(t *testing.T, w *world, name func(string) string) {
		for _, first := range []bool{true, false} {
			var second *locker.Lock
			locks := w.client(w.link, locker.WithMiddleware(alsoLock(name, first, &second)))
			detached := w.occupy("k")
			lock := w.must(locks.Resume(w.ctx, w.detach(detached)))
			assert.Equal(t, detached.Fence(), lock.Fence())
			assert.Equal(t, []string{name("k")}, second.Keys())
			w.unlock(lock, second)
		}
	})
}

func TestResumeLocksOnlyTheTicketsKeyUnderMiddlewareThatRewritesKeys(t *testing.T) {
	simulateEach(t, map[string]func(string) []string{
		"encoded":        func(key string) []string { return []string{fmt.Sprintf("%x", key)} },
		"another tenant": func(key string) []string { return []string{"tenant:" + key} },
		"a further key":  func(key string) []string { return []string{"audit", key + ":v2"} },
	}, func(t *testing.T, w *world, rewrite func(string) []string) {
		locks := w.client(w.link, locker.WithMiddleware(before(func(req *locker.Request) { req.Keys = rewrite(req.Keys[0]) })))
		detached := w.occupy("k")
		unrelated := w.occupy(rewrite("k")[0])
		resumed := w.must(locks.Resume(w.within(time.Second), w.detach(detached)))
		assert.Equal(t, []string{"k"}, resumed.Keys())
		assert.Equal(t, detached.Fence(), resumed.Fence())
		assert.Empty(t, w.link.sent(opAcquire))
		w.unlock(resumed, unrelated)
	})
}

func TestMiddlewareThatGivesUpAFurtherKeyLeavesATicketAlone(t *testing.T) {
	errLater := errors.New("try later")
	simulateEach(t, map[string]error{"and goes on": nil, "and fails": errLater}, func(t *testing.T, w *world, failure error) {
		locks := w.client(w.link, locker.WithMiddleware(func(next locker.Locker) locker.Locker {
			return locker.Func(func(ctx context.Context, req locker.Request) (*locker.Lock, error) {
				further := req
				further.Keys = []string{"gate"}
				gate, err := next.Acquire(ctx, further)
				if err != nil {
					return nil, err
				}
				if err := errors.Join(gate.Unlock(), failure); err != nil {
					return nil, err
				}
				return next.Acquire(ctx, req)
			})
		}))
		detached := w.occupy("k")
		ticket := w.detach(detached)
		lock, err := locks.Resume(w.ctx, ticket)
		if failure != nil {
			require.ErrorIs(t, err, failure)
			lock, err = w.locks.Resume(w.ctx, ticket)
		}
		require.NoError(t, err)
		assert.Equal(t, detached.Fence(), lock.Fence())
		w.unlock(lock)
	})
}
