// Inventory has six processes, two on each Redis client, sell from one stock:
// first without a lock, which oversells, and then with one.
//
//	go run ./examples/inventory
package main

import (
	"context"
	"fmt"

	"github.com/locker/locker/examples/internal/demo"
)

const items = 100

// sellers names the Redis client of each process.
var sellers = []string{"go-redis", "go-redis", "rueidis", "rueidis", "redigo", "redigo"}

const (
	unlocked = "without the lock"
	locked   = "with the lock"
)

func main() {
	demo.Child(seller)
	demo.Main(func(ctx context.Context, env *demo.Env) error {
		fmt.Printf("%d processes sell %d items.\n", len(sellers), items)
		if _, err := sale(ctx, env, unlocked); err != nil {
			return err
		}
		sold, err := sale(ctx, env, locked)
		if err == nil && sold != items {
			err = fmt.Errorf("sold %d of %d items under the lock", sold, items)
		}
		return err
	})
}

// sale fills a stock, has the sellers empty it, and reports what they sold.
func sale(ctx context.Context, env *demo.Env, mode string) (sold int, err error) {
	stock := newStock(env, mode)
	if err := stock.fill(ctx, items); err != nil {
		return 0, err
	}
	err = demo.Together(ctx, len(sellers), func(ctx context.Context, i int) error {
		process, err := env.Spawn(ctx, mode, sellers[i])
		if err != nil {
			return err
		}
		return process.Wait()
	})
	if err != nil {
		return 0, err
	}

	sales, err := stock.sales(ctx)
	if err != nil {
		return 0, err
	}
	sold = sales.GoRedis + sales.Rueidis + sales.Redigo
	verdict := "exact"
	if sold > items {
		verdict = fmt.Sprintf("oversold by %d", sold-items)
	} else if sold < items {
		verdict = fmt.Sprintf("%d missing", items-sold)
	}
	fmt.Printf("%-17s sold %d (go-redis %d, rueidis %d, redigo %d): %s\n",
		mode+":", sold, sales.GoRedis, sales.Rueidis, sales.Redigo, verdict)
	return sold, nil
}
