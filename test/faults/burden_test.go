package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/locker/locker"
)

const (
	// burdenTTL is the default. docs/ttl.md says that such a lease outlasts a pause of 5.6
	// s.
	burdenTTL = 10 * time.Second
	// burdenWaiters is how many calls wait for one of the locks.
	burdenWaiters = 60
)

// carryBurden takes many locks, has a crowd wait for one of them, and holds them
// until every one has needed a renewal.
func (w *worker) carryBurden() {
	ctx := context.Background()
	opts := []locker.LockOption{locker.WithTTL(burdenTTL), locker.WithWait(patience)}
	locks := w.takeBurden(opts)

	var (
		mu    sync.Mutex
		b     = burden{Locks: len(locks), Waiters: burdenWaiters}
		crowd sync.WaitGroup
	)
	emit(event{Burden: &b})
	for range burdenWaiters {
		crowd.Go(func() {
			t := w.ask(mode{}, locks[0].Keys()...)
			defer t.end()
			lock, err := w.locks.LockAll(ctx, locks[0].Keys(), opts...)
			if err == nil {
				t.begin(lock).record()
				_ = lock.Unlock()
			}
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				b.Served++
			} else {
				b.Cause = err.Error()
			}
		})
	}

	time.Sleep(burdenTTL)
	inParallel(len(locks), func(i int) {
		if err := locks[i].Unlock(); errors.Is(err, locker.ErrLost) {
			mu.Lock()
			defer mu.Unlock()
			b.Lost, b.Cause = b.Lost+1, err.Error()
		}
	})
	crowd.Wait()
	emit(event{Burden: &b})
}

// takeBurden takes no more locks than this machine can in a second. It can then
// renew them in a second too, so that a busy machine is no reason to lose one.
func (w *worker) takeBurden(opts []locker.LockOption) []*locker.Lock {
	began, locks := now(), make([]*locker.Lock, w.Burden)
	inParallel(len(locks), func(i int) {
		if i < width || now() < began+time.Second {
			locks[i] = must(w.locks.Lock(context.Background(), fmt.Sprint("burden:", began, ":", i), opts...))
		}
	})
	return slices.DeleteFunc(locks, func(l *locker.Lock) bool { return l == nil })
}

// width is enough goroutines to fill a batch.
const width = 64

// inParallel calls do for each number below n.
func inParallel(n int, do func(i int)) {
	var wg sync.WaitGroup
	for first := range width {
		wg.Go(func() {
			for i := first; i < n; i += width {
				do(i)
			}
		})
	}
	wg.Wait()
}
