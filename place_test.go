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

// alsoLock is middleware that first takes the key "audit", with the request that
// derive makes of the call's. It leaves that lock in got.
func alsoLock(derive func(locker.Request) locker.Request, got **locker.Lock) locker.Middleware {
	return func(next locker.Locker) locker.Locker {
		return locker.Func(func(ctx context.Context, req locker.Request) (lock *locker.Lock, err error) {
			audit := derive(req)
			audit.Keys = []string{"audit"}
			if *got, err = next.Acquire(ctx, audit); err != nil {
				return nil, err
			}
			return next.Acquire(ctx, req)
		})
	}
}

func TestMiddlewareMayTakeASecondKeyForResumeWithANewRequest(t *testing.T) {
	var audit *locker.Lock
	fresh := func(req locker.Request) locker.Request { return locker.Request{TTL: req.TTL} }
	simulate(t, func(t *testing.T, w *world) {
		detached := w.occupy("k")
		lock := w.must(w.locks.Resume(w.ctx, w.detach(detached)))
		assert.Equal(t, detached.Fence(), lock.Fence())
		assert.Equal(t, []string{"audit"}, audit.Keys())
	}, locker.WithMiddleware(alsoLock(fresh, &audit)))
}

func TestMiddlewareThatCopiesTheRequestOfResumeIsRefused(t *testing.T) {
	var audit *locker.Lock
	same := func(req locker.Request) locker.Request { return req }
	simulate(t, func(t *testing.T, w *world) {
		assertInvalid(t, errOf(w.locks.Resume(w.ctx, w.detach(w.occupy("k")))), "make a new Request")
		assert.Empty(t, w.link.sent(opAcquire))
	}, locker.WithMiddleware(alsoLock(same, &audit)))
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
