package quorum_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/locker/locker"
)

func TestContendersMakeSteadyProgressOnDistantNodes(t *testing.T) {
	const contenders, seconds = 256, 5
	for _, test := range []struct {
		clients   int
		turn      time.Duration
		perSecond int64 // at least, in each
	}{
		{clients: 1, perSecond: 10},
		{clients: 4, perSecond: 5},
		{clients: 4, turn: 100 * time.Millisecond, perSecond: 50},
	} {
		t.Run(fmt.Sprintf("%d clients with turns of %v", test.clients, test.turn), func(t *testing.T) {
			inBubble(t, 3, func(t *testing.T, f *fleet) {
				f.set(fault{delay: 2 * time.Millisecond}, fault{delay: 20 * time.Millisecond}, fault{delay: 80 * time.Millisecond})
				start := time.Now()
				ctx, cancel := context.WithTimeout(t.Context(), seconds*time.Second)
				defer cancel()
				var grants [seconds + 1]atomic.Int64
				var inside, fence atomic.Int64
				work := func(ctx context.Context) error {
					assert.EqualValues(t, 1, inside.Add(1))
					defer inside.Add(-1)
					own, err := locker.Fence(context.WithoutCancel(ctx), key)
					assert.Greater(t, own, fence.Swap(own))
					grants[time.Since(start)/time.Second].Add(1)
					time.Sleep(time.Millisecond)
					return err
				}

				var wg sync.WaitGroup
				for range test.clients {
					var opts []locker.Option
					if test.turn > 0 {
						opts = append(opts, locker.WithLocalHandOff(test.turn))
					}
					locks := f.client(opts...)
					for range contenders / test.clients {
						wg.Go(func() {
							for ctx.Err() == nil {
								if err := locks.Do(ctx, key, work); err != nil {
									assert.ErrorIs(t, err, context.DeadlineExceeded)
								}
							}
						})
					}
				}
				wg.Wait()
				for second := range seconds {
					assert.GreaterOrEqual(t, grants[second].Load(), test.perSecond, "second %d", second)
				}
			})
		})
	}
}

func TestABusyClientWithLocalHandOffLetsOthersIn(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, f *fleet) {
		ctx, cancel := context.WithCancel(t.Context())
		var wg sync.WaitGroup
		defer wg.Wait()
		defer cancel()
		busy := f.client(locker.WithLocalHandOff(100 * time.Millisecond))
		for range 8 {
			wg.Go(func() {
				for ctx.Err() == nil {
					_ = busy.Do(ctx, key, func(context.Context) error { // it fails only at the end
						time.Sleep(time.Millisecond)
						return nil
					})
				}
			})
		}

		other := f.client(locker.WithRetry(locker.ConstantBackoff(37 * time.Millisecond)))
		for range 10 {
			time.Sleep(time.Second)
			assert.NoError(t, other.Do(ctx, key, func(context.Context) error { return nil }, locker.WithWait(200*time.Millisecond)))
		}
	})
}
