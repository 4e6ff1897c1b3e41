package election_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/memory"
	"github.com/locker/locker/election"
)

func Example() {
	locks := locker.New(memory.New()) // Redis or PostgreSQL, in a real fleet
	defer locks.Close()

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	scheduler := election.New(locks, "lock:scheduler", "web-1")
	done := make(chan error)
	go func() {
		done <- scheduler.Run(ctx, func(ctx context.Context) error {
			<-ctx.Done() // lead until then
			return nil
		})
	}()

	for name, err := range scheduler.Observe(ctx) {
		if err != nil {
			log.Print(err)
		} else if name != "" {
			fmt.Println(name, "leads")
			break
		}
	}
	stop()
	fmt.Println(errors.Is(<-done, context.Canceled), scheduler.Leading())
	// Output:
	// web-1 leads
	// true false
}
