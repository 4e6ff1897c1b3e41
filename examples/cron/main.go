// Cron runs a 50 ms job once for each tick, on one of three schedulers whose clocks
// disagree.
//
// A plain lock would not do: the job is over, and the lock free again, before
// the next scheduler reaches the tick. A minimum hold keeps the key taken.
//
//	go run ./examples/cron
package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/locker/locker"
	"github.com/locker/locker/examples/internal/demo"
)

const (
	ticks  = 5
	period = 300 * time.Millisecond
)

// lags is how far behind each scheduler's clock is.
var lags = []time.Duration{0, 100 * time.Millisecond, 2 * time.Second}

func main() { demo.Main(run) }

func run(ctx context.Context, env *demo.Env) error {
	var runs [ticks]atomic.Int32
	start := time.Now()

	err := demo.Together(ctx, len(lags), func(ctx context.Context, scheduler int) error {
		locks := env.NewLocks()
		defer locks.Close()

		for tick := range ticks {
			time.Sleep(time.Until(start.Add(time.Duration(tick)*period + lags[scheduler])))

			// With the tick in the key, the hold can be far longer than the
			// period, and so cover any likely skew.
			err := locks.Do(ctx, fmt.Sprint("lock:report:", tick), func(context.Context) error {
				fmt.Printf("tick %d: scheduler %d runs the job\n", tick, scheduler)
				runs[tick].Add(1)
				time.Sleep(50 * time.Millisecond)
				return nil
			}, locker.WithWait(0), locker.WithMinHold(time.Minute))

			if errors.Is(err, locker.ErrBusy) {
				fmt.Printf("tick %d: scheduler %d skips it\n", tick, scheduler)
			} else if err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}

	for tick := range runs {
		if n := runs[tick].Load(); n != 1 {
			return fmt.Errorf("the job ran %d times for tick %d", n, tick)
		}
	}
	fmt.Printf("The job ran once for each of %d ticks.\n", ticks)
	return nil
}
