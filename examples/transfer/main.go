// Transfer moves money between accounts in opposite directions at once. Locking
// the payer and then the payee would deadlock; LockAll does not.
//
//	go run ./examples/transfer
package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/locker/locker"
	"github.com/locker/locker/examples/internal/demo"
)

const (
	opening = 1000 // each account's first balance
	repeats = 20
)

var accounts = []string{"ann", "bob", "eve"}

// Each order has a teller of its own, who carries it out again and again.
var orders = []order{
	{"ann", "bob", 7}, {"bob", "ann", 3},
	{"bob", "eve", 5}, {"eve", "bob", 11},
	{"eve", "ann", 2}, {"ann", "eve", 13},
}

type order struct {
	from, to string
	amount   int
}

func main() { demo.Main(run) }

func transfer(ctx context.Context, env *demo.Env, locks *locker.Client, o order) (err error) {
	lock, err := locks.LockAll(ctx, []string{"account:" + o.from, "account:" + o.to})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lock.Unlock()) }()
	ctx = lock.Context() // ends if either key is lost

	from, errFrom := env.Redis.Get(ctx, env.Key(o.from)).Int()
	to, errTo := env.Redis.Get(ctx, env.Key(o.to)).Int()
	if err := errors.Join(errFrom, errTo); err != nil {
		return err
	}
	time.Sleep(time.Millisecond) // the fraud check
	return env.Redis.MSet(ctx, env.Key(o.from), from-o.amount, env.Key(o.to), to+o.amount).Err()
}

func run(ctx context.Context, env *demo.Env) error {
	for _, account := range accounts {
		if err := env.Redis.Set(ctx, env.Key(account), opening, 0).Err(); err != nil {
			return err
		}
	}

	err := demo.Together(ctx, len(orders), func(ctx context.Context, teller int) error {
		locks := env.NewLocks()
		defer locks.Close()
		for range repeats {
			if err := transfer(ctx, env, locks, orders[teller]); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}

	total := 0
	for _, account := range accounts {
		balance, err := env.Redis.Get(ctx, env.Key(account)).Int()
		if err != nil {
			return err
		}
		fmt.Printf("%s has %d\n", account, balance)
		total += balance
	}
	if want := opening * len(accounts); total != want {
		return fmt.Errorf("the total went from %d to %d", want, total)
	}
	fmt.Printf("After %d transfers the total is still %d.\n", repeats*len(orders), total)
	return nil
}
