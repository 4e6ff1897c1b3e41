// Inventory has six processes, two on each Redis client, sell from one stock:
// first without a lock, which oversells, and then with one.
//
//	go run ./examples/inventory
//
// In a flash sale, each process has a crowd of buyers who have paid already, so the lock
// itself sets the pace. That sale runs twice, without and with [locker.WithLocalHandOff].
//
//	go run ./examples/inventory -flash
package main

import (
	"context"
	"flag"
	"fmt"
	"time"

	"github.com/locker/locker"
	"github.com/locker/locker/examples/internal/demo"
)

// sellers names the Redis client of each process.
var sellers = []string{"go-redis", "go-redis", "rueidis", "rueidis", "redigo", "redigo"}

// The modes of a sale.
const (
	unlocked  = "without the lock"
	locked    = "with the lock"
	queued    = "in strict order"
	handedOff = "local hand-off"
)

// plan is how a sale is held.
type plan struct {
	items   int
	buyers  int           // at once, in each process
	payment time.Duration // how long a buyer takes, under the lock
	options []locker.Option
}

var plans = map[string]plan{
	unlocked:  {items: 100, buyers: 1, payment: 3 * time.Millisecond},
	locked:    {items: 100, buyers: 1, payment: 3 * time.Millisecond},
	queued:    {items: 300, buyers: 8},
	handedOff: {items: 300, buyers: 8, options: []locker.Option{locker.WithLocalHandOff(20 * time.Millisecond)}},
}

func main() {
	demo.Child(seller)
	flash := flag.Bool("flash", false, "hold a flash sale, with and without local hand-off")
	flag.Parse()
	if *flash {
		demo.Main(flashSale)
	} else {
		demo.Main(plainSale)
	}
}

func plainSale(ctx context.Context, env *demo.Env) error {
	fmt.Printf("%d processes sell %d items.\n", len(sellers), plans[locked].items)
	if _, err := sale(ctx, env, unlocked); err != nil {
		return err
	}
	_, err := sale(ctx, env, locked)
	return err
}

func flashSale(ctx context.Context, env *demo.Env) error {
	plan := plans[queued]
	fmt.Printf("%d processes, with %d buyers each, sell %d items.\n", len(sellers), plan.buyers, plan.items)
	strict, err := sale(ctx, env, queued)
	if err != nil {
		return err
	}
	local, err := sale(ctx, env, handedOff)
	if err != nil {
		return err
	}
	fmt.Printf("Sold out after %v in strict order, and after %v with local hand-off: %.1f times the speed.\n",
		strict.Round(time.Millisecond), local.Round(time.Millisecond), strict.Seconds()/local.Seconds())
	return nil
}

// sale fills a stock, has the sellers empty it, and reports what they sold.
// Under a lock, anything but the exact stock is an error.
func sale(ctx context.Context, env *demo.Env, mode string) (took time.Duration, err error) {
	items := plans[mode].items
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
	sold := sales.GoRedis + sales.Rueidis + sales.Redigo
	verdict := "exact"
	if sold > items {
		verdict = fmt.Sprintf("oversold by %d", sold-items)
	} else if sold < items {
		verdict = fmt.Sprintf("%d missing", items-sold)
	}
	fmt.Printf("%-17s sold %d (go-redis %d, rueidis %d, redigo %d): %s\n",
		mode+":", sold, sales.GoRedis, sales.Rueidis, sales.Redigo, verdict)
	if mode != unlocked && sold != items {
		return 0, fmt.Errorf("sold %d of %d items under the lock", sold, items)
	}
	return stock.soldOutAfter(ctx)
}
