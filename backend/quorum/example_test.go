package quorum_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/memory"
	"github.com/locker/locker/backend/quorum"
)

func Example() {
	// In production each node is an adapter on a server of its own, such as
	// redisv9.New(rdb).
	a, b, c := memory.New(), memory.New(), memory.New()
	nodes, err := quorum.New([]backend.Backend{a, b, c})
	if err != nil {
		log.Fatal(err)
	}
	locks := locker.New(nodes)
	defer locks.Close()
	ctx := context.Background()

	a.SetError(errors.New("connection refused"))
	err = locks.Do(ctx, "lock:stock:42", func(context.Context) error {
		fmt.Println("one node down: locked")
		return nil
	})
	if err != nil {
		fmt.Println(err)
	}

	b.SetError(errors.New("connection refused"))
	if _, err := locks.TryLock(ctx, "lock:stock:42"); errors.Is(err, locker.ErrUnavailable) {
		fmt.Println("two nodes down: unavailable")
	}
	b.SetError(nil) // so that Close need not wait to clean up
	// Output:
	// one node down: locked
	// two nodes down: unavailable
}
