package memory_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/memory"
)

// Two clients on one backend stand for two processes.
func Example() {
	ctx := context.Background()
	store := memory.New()
	web, worker := locker.New(store), locker.New(store)
	defer web.Close()
	defer worker.Close()

	lock, err := web.Lock(ctx, "lock:report")
	if err != nil {
		panic(err)
	}
	defer lock.Unlock()

	_, err = worker.TryLock(ctx, "lock:report")
	fmt.Println(err)
	// Output: locker: lock is busy: "lock:report"
}

func ExampleBackend_Lose() {
	store := memory.New()
	locks := locker.New(store)
	defer locks.Close()

	err := locks.Do(context.Background(), "lock:report", func(context.Context) error {
		store.Lose("lock:report")
		return nil
	})
	fmt.Println(errors.Is(err, locker.ErrLost))
	// Output: true
}

func ExampleBackend_SetError() {
	store := memory.New()
	locks := locker.New(store)
	defer locks.Close()

	store.SetError(errors.New("connection refused"))
	_, err := locks.TryLock(context.Background(), "lock:report")
	fmt.Println(err)
	store.SetError(nil)
	// Output: locker: store unavailable: connection refused
}
