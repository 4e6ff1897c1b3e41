// Points pays each reward once, though a queue delivers it to several workers at
// the same time, and then again later.
//
// Once forgets a reward if a worker crashes just after paying it, or if Redis
// loses the record. Where money is at stake, also make the reward's id unique
// in the ledger.
//
//	go run ./examples/points
package main

import (
	"context"
	"fmt"
	"time"

	"github.com/locker/locker/examples/internal/demo"
)

const (
	rewards = 10
	points  = 50 // for each reward
	workers = 4
	rounds  = 2
)

func main() { demo.Main(run) }

func run(ctx context.Context, env *demo.Env) error {
	balance := env.Key("balance")

	err := demo.Together(ctx, workers, func(ctx context.Context, worker int) error {
		locks := env.NewLocks()
		defer locks.Close()

		for delivery := range rounds * rewards {
			reward := fmt.Sprint("reward:", delivery%rewards)
			paid, err := locks.Once(ctx, "lock:"+reward, time.Hour, func(ctx context.Context) error {
				return env.Redis.IncrBy(ctx, balance, points).Err()
			})
			if err != nil {
				return err
			}
			if paid {
				fmt.Printf("worker %d paid %s\n", worker, reward)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}

	total, err := env.Redis.Get(ctx, balance).Int()
	if err != nil {
		return err
	}
	if total != rewards*points {
		return fmt.Errorf("paid %d points, not %d", total, rewards*points)
	}
	fmt.Printf("%d deliveries of %d rewards paid %d points.\n", workers*rounds*rewards, rewards, total)
	return nil
}
