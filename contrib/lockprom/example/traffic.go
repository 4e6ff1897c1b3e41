package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/memory"
)

// startTraffic takes locks until the process ends. It ignores their errors,
// which are there for the metrics to count.
func startTraffic(ctx context.Context, hook locker.Hook) {
	locks := locker.New(memory.New(), locker.WithHook(hook))
	for range 6 { // brisk contention, in which some callers give up
		go forever(func() {
			key := fmt.Sprint("lock:stock:", rand.N(3))
			_ = locks.Do(ctx, key, work(rand.N(80*time.Millisecond)), locker.WithWait(100*time.Millisecond))
		})
	}
	for range 2 {
		go forever(func() { _ = locks.Do(ctx, "lock:report:daily", work(6*time.Second)) }) // slow waits
		go forever(func() { _ = locks.Do(ctx, "lock:leader", work(24*time.Hour)) })        // a hold and a wait with no end in sight
	}

	flaky := memory.New()
	billing := locker.New(flaky, locker.WithHook(hook), locker.WithDefaults(locker.WithTTL(time.Second)))
	outage := errors.New("connection refused")
	go forever(func() {
		// The store goes down in a short hold, whose release fails, and then in
		// a long one, which cannot be renewed and is lost.
		for _, hold := range []time.Duration{0, time.Minute} {
			flaky.SetError(nil)
			_ = billing.Do(ctx, "lock:billing:run", func(ctx context.Context) error {
				flaky.SetError(outage)
				return work(hold)(ctx)
			})
		}
		for _, err := range []error{outage, backend.ErrRefused} {
			flaky.SetError(err)
			_ = billing.Do(ctx, "lock:billing:run", work(0), locker.WithWait(0))
		}
	})

	// This store is down when a renewal falls due, and back in time to save the lock.
	blinking := memory.New()
	search := locker.New(blinking, locker.WithHook(hook), locker.WithDefaults(locker.WithTTL(9*time.Second)))
	go forever(func() {
		_ = search.Do(ctx, "lock:search:index", func(ctx context.Context) error {
			blinking.SetError(outage)
			time.Sleep(4500 * time.Millisecond)
			blinking.SetError(nil)
			return work(2 * time.Second)(ctx)
		})
	})

	// This store keeps restarting, and grants nothing for a second each time.
	restarting := &delayingStore{Backend: memory.New()}
	mail := locker.New(restarting, locker.WithHook(hook))
	go forever(func() {
		restarting.delay(time.Second)
		_ = mail.Do(ctx, "lock:mail:digest", work(time.Second))
	})
}

func forever(step func()) {
	for {
		step()
	}
}

func work(d time.Duration) func(context.Context) error {
	return func(ctx context.Context) error {
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
