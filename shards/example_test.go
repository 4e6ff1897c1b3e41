package shards_test

import (
	"context"
	"fmt"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/memory"
	"github.com/locker/locker/shards"
)

func ExampleRun() {
	locks := locker.New(memory.New())
	defer locks.Close()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	keys := []string{"lock:orders:0", "lock:orders:1", "lock:orders:2"}
	started := make(chan string)
	go func() {
		defer stop()
		for range keys {
			fmt.Println("serving", <-started)
		}
	}()

	// This worker is alone, so it gets them all.
	err := shards.Run(ctx, locks, "lock:orders", keys, func(ctx context.Context, key string) error {
		started <- key
		<-ctx.Done() // consume the shard until now
		return nil
	})
	fmt.Println(err)
	// Unordered output:
	// serving lock:orders:0
	// serving lock:orders:1
	// serving lock:orders:2
	// context canceled
}
