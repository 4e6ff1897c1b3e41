package main

import (
	"context"
	"errors"
	"time"

	"github.com/locker/locker"
	"github.com/locker/locker/examples/internal/demo"
)

var errSoldOut = errors.New("sold out")

// seller is one process, which sells until the stock is gone.
func seller(ctx context.Context, env *demo.Env, args []string) error {
	mode, client := args[0], args[1]
	store, disconnect, err := dial(env, client)
	if err != nil {
		return err
	}
	defer disconnect()
	locks := locker.New(store)
	defer locks.Close()

	stock := newStock(env, mode)
	if err := stock.awaitSellers(ctx, len(sellers)); err != nil {
		return err
	}
	for {
		if mode == locked {
			err = locks.Do(ctx, "stock", func(ctx context.Context) error {
				return sellOne(ctx, stock, client, locker.FromContext(ctx).Fence())
			})
		} else {
			err = sellOne(ctx, stock, client, 0)
		}
		switch {
		case errors.Is(err, errSoldOut):
			return nil
		case errors.Is(err, locker.ErrLost):
			// This process stalled past its lease. The fence kept the stock right.
		case err != nil: // even errStaleFence: if the lease lasted, two held the lock
			return err
		}
	}
}

// sellOne reads, works and writes, which is wrong if two do it at once.
func sellOne(ctx context.Context, stock stock, client string, fence int64) error {
	left, err := stock.read(ctx, fence)
	if err != nil {
		return err
	}
	if left == 0 {
		return errSoldOut
	}
	time.Sleep(3 * time.Millisecond) // the customer pays
	return stock.recordSale(ctx, fence, left-1, client)
}
