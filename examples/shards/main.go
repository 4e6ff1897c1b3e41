// Shards spreads six shards over worker processes. The shards rebalance when a worker joins
// and when one is killed. Each write checks its fence, which would expose a shard that had
// two workers.
//
//	go run ./examples/shards
package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/locker/locker/examples/internal/demo"
)

var keys = []string{"lock:shard:a", "lock:shard:b", "lock:shard:c", "lock:shard:d", "lock:shard:e", "lock:shard:f"}

func main() {
	demo.Child(worker)
	demo.Main(run)
}

func run(ctx context.Context, env *demo.Env) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)

	kill := map[string]func(){} // for each worker that is alive
	defer func() {
		for _, kill := range kill {
			kill()
		}
	}()
	for _, step := range []struct{ worker, event string }{
		{"north", "joins"}, {"east", "joins"}, {"west", "joins"}, {"north", "is killed"},
	} {
		start := time.Now()
		if step.event == "joins" {
			stop, err := spawn(ctx, env, step.worker, fail)
			if err != nil {
				return err
			}
			kill[step.worker] = stop
		} else {
			kill[step.worker]()
			delete(kill, step.worker)
		}
		workers := slices.Sorted(maps.Keys(kill))
		if err := awaitBalance(ctx, env, workers); err != nil {
			return err
		}
		fmt.Printf("%s %s: after %v, %d shards each for %v\n",
			step.worker, step.event, time.Since(start).Round(time.Millisecond), len(keys)/len(workers), workers)
	}
	fmt.Println("No write was refused under a lease that lasted.")
	return nil
}

// spawn starts a worker, and calls fail if it ends before it is killed.
func spawn(ctx context.Context, env *demo.Env, name string, fail func(error)) (kill func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	process, err := env.Spawn(ctx, name)
	if err != nil {
		cancel()
		return nil, err
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		if err := process.Wait(); ctx.Err() == nil {
			fail(fmt.Errorf("%s ended: %w", name, err))
		}
	}()
	return func() { cancel(); <-ended }, nil
}

// awaitBalance returns once each of the workers is the last to have written to
// an equal part of the shards.
func awaitBalance(ctx context.Context, env *demo.Env, workers []string) error {
	want := map[string]int{}
	for _, name := range workers {
		want[name] = len(keys) / len(workers)
	}
	for {
		writers, err := env.Redis.HVals(ctx, env.Key("writers")).Result()
		if ctx.Err() != nil {
			return context.Cause(ctx)
		} else if err != nil {
			return err
		}
		got := map[string]int{}
		for _, name := range writers {
			got[name]++
		}
		if maps.Equal(got, want) {
			return nil
		}
		time.Sleep(20 * time.Millisecond)
	}
}
