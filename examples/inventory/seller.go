package main

import (
	"context"
	"errors"
	"time"

	"github.com/locker/locker"
	"github.com/locker/locker/examples/internal/demo"
)

const stockLock = "lock:stock"

var errSoldOut = errors.New("sold out")

// seller is one process, which sells until the stock is gone.
func seller(ctx context.Context, env *demo.Env, args []string) error {
	mode, client := args[0], args[1]
	plan := plans[mode]
	store, disconnect, err := dial(env, client)
	if err != nil {
		return err
	}
	defer disconnect()
	locks := locker.New(store, plan.options...)
	defer locks.Close()

	stock := newStock(env, mode)
	if err := stock.awaitSellers(ctx, len(sellers)); err != nil {
		return err
	}
	opened := time.Now()

	sell := func(ctx context.Context) error { return sellOne(ctx, stock, client, 0, plan.payment) }
	if mode != unlocked {
		sell = func(ctx context.Context) error {
			return locks.Do(ctx, stockLock, func(ctx context.Context) error {
				fence, err := locker.Fence(ctx, stockLock)
				if err != nil {
					return err
				}
				return sellOne(ctx, stock, client, fence, plan.payment)
			})
		}
	}
	return demo.Together(ctx, plan.buyers, func(ctx context.Context, _ int) error {
		for {
			switch err := sell(ctx); {
			case errors.Is(err, errSoldOut):
				return stock.recordSoldOut(ctx, time.Since(opened))
			case errors.Is(err, locker.ErrLost):
				// This process stalled past its lease. The fence kept the stock right.
			case err != nil:
				// This includes errStaleFence. Under a lease that lasted, that
				// means that two processes held the lock at once.
				return err
			}
		}
	})
}

// sellOne reads the stock, waits for the payment and writes the stock back. If two buyers do
// that at once, both sell the same item.
func sellOne(ctx context.Context, stock stock, client string, fence int64, payment time.Duration) error {
	left, err := stock.read(ctx, fence)
	if err != nil {
		return err
	}
	if left == 0 {
		return errSoldOut
	}
	time.Sleep(payment)
	return stock.recordSale(ctx, fence, left-1, client)
}
