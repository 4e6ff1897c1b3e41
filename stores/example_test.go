package stores_test

import (
	"context"
	"fmt"
	"log"

	"github.com/locker/locker"
	"github.com/locker/locker/stores"
)

func ExampleOpen() {
	ctx := context.Background()
	store, err := stores.Open(ctx, "memory:") // or "mysql://app:password@db/shop", from your configuration
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()
	locks := locker.New(store)
	defer locks.Close()

	if err := store.Migrate(ctx); err != nil {
		log.Print(err)
		return
	}
	fmt.Println(locks.Do(ctx, "lock:report", func(context.Context) error {
		fmt.Println("working")
		return nil
	}))
	// Output:
	// working
	// <nil>
}
