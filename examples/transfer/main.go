// Transfer moves money between accounts in opposite directions at once. Locking
// the payer and then the payee would deadlock; LockAll does not.
//
//	go run ./examples/transfer
//
// With DATABASE_URL set, the accounts and their locks are in PostgreSQL, and each
// transaction is guarded, so that it commits only under its locks.
//
//	DATABASE_URL=postgres://localhost/test go run ./examples/transfer
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/locker/locker"
	"github.com/locker/locker/examples/internal/demo"
)

const (
	opening = 1000 // each account's first balance
	repeats = 20
)

var accounts = []string{"ann", "bob", "eve"}

// Each order is carried out again and again by a goroutine of its own, its teller.
var orders = []order{
	{"ann", "bob", 7}, {"bob", "ann", 3},
	{"bob", "eve", 5}, {"eve", "bob", 11},
	{"eve", "ann", 2}, {"ann", "eve", 13},
}

type order struct {
	from, to string
	amount   int
}

func (o order) keys() []string { return []string{"lock:account:" + o.from, "lock:account:" + o.to} }

// bank keeps the accounts and their locks.
type bank interface {
	newLocks() *locker.Client
	open(ctx context.Context, account string) error
	balance(ctx context.Context, account string) (int, error)
	// move reads both balances and then writes them, so it needs their locks.
	move(ctx context.Context, o order) error
}

func main() {
	url := strings.TrimSpace(os.Getenv("DATABASE_URL"))
	if url == "" {
		demo.Main(func(ctx context.Context, env *demo.Env) error { return run(ctx, redisBank{env}) })
		return
	}
	if err := runOnPostgres(url); err != nil {
		fmt.Fprintln(os.Stderr, "FAILED:", err)
		os.Exit(1)
	}
}

func transfer(ctx context.Context, b bank, locks *locker.Client, o order) (err error) {
	lock, err := locks.LockAll(ctx, o.keys())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lock.Unlock()) }()
	return b.move(lock.Context(), o) // which ends if either key is lost
}

// checkForFraud gives other tellers time to get between a read and its write.
func checkForFraud() { time.Sleep(time.Millisecond) }

func run(ctx context.Context, b bank) error {
	for _, account := range accounts {
		if err := b.open(ctx, account); err != nil {
			return err
		}
	}

	err := demo.Together(ctx, len(orders), func(ctx context.Context, teller int) error {
		locks := b.newLocks()
		defer locks.Close()
		for range repeats {
			if err := transfer(ctx, b, locks, orders[teller]); err != nil {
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
		balance, err := b.balance(ctx, account)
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
