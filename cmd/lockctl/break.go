package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/cmd/lockctl/internal/exit"
	"github.com/locker/locker/cmd/lockctl/internal/reach"
	"github.com/locker/locker/internal/address"
	"github.com/locker/locker/internal/process"
)

type breakCommand struct {
	Fence *fence `xor:"target" placeholder:"N" help:"Evict only the holder with this fence, as inspect shows it, and never its successor."`
	Force bool   `xor:"target" help:"Also delete a key that this library did not write, if it is a string of up to 1 KiB that expires. A cached value looks the same, so be sure that it is a lock."`
	Key   string `arg:"" help:"The lock's name."`
}

func (*breakCommand) Help() string {
	return `The next waiter starts at once, so for a moment it and the old holder may both be at work. A key that another program wrote is refused without --force.`
}

func (c *breakCommand) Run(server *serverFlags) error {
	locks, err := server.connectFor(c.Key)
	if err != nil {
		return err
	}
	defer locks.Close()
	if locks.Quorum && c.Fence != nil {
		return usagef("a quorum's servers each have a fence of their own for a lock, so break the key without --fence")
	}

	ctx, name := context.Background(), escapeCell(c.Key)
	info, err := locks.Inspect(ctx, c.Key)
	var evicted []locker.Holder
	switch {
	case err != nil:
		return err
	case info.Kind == locker.KindFree && (c.Fence != nil || info.Waiters == 0):
	case c.Fence != nil:
		evicted, err = c.evictOne(ctx, locks.Client, info.Holders)
		if errors.Is(err, locker.ErrLost) {
			return write(fmt.Appendf(nil, "%s is not held with fence %d, so nothing was broken\n", name, *c.Fence))
		}
	case locks.Quorum:
		evicted, err = info.Holders, c.evictEverywhere(ctx, locks.RedisStores(locks.Prefix))
	default:
		evicted, err = c.evictAll(ctx, locks.Store.Features())
	}
	if err == nil && len(evicted) > 0 && locks.Kind != address.Redis {
		err = c.checkGone(ctx, locks.Client, evicted)
	}
	if err != nil {
		return err
	}
	if info.Kind == locker.KindFree && len(evicted) == 0 {
		return write(fmt.Appendf(nil, "%s is not held: nobody had it, so nothing was broken\n", name))
	}

	text := fmt.Appendf(nil, "broke %s\n", name)
	for _, h := range evicted {
		h.Metadata = process.Shown(h.Metadata) // evictAll has it as it is stored
		text = fmt.Appendf(text, "evicted fence %d: %s\n", h.Fence, describeHolder(h))
	}
	return write(text)
}

// checkGone fails if a guarded transaction still keeps the key for a holder whose
// lease was ended.
func (c *breakCommand) checkGone(ctx context.Context, locks *locker.Client, evicted []locker.Holder) error {
	info, err := locks.Inspect(ctx, c.Key)
	for _, h := range info.Holders {
		if slices.ContainsFunc(evicted, func(e locker.Holder) bool { return e.Fence == h.Fence }) {
			return &exit.Error{Code: exit.Busy, Cause: fmt.Errorf(
				"the lease with fence %d has ended, but a transaction that it guards keeps %.100q until that ends too", h.Fence, c.Key)}
		}
	}
	return err
}

// evictOne returns ErrLost if no holder has the fence.
func (c *breakCommand) evictOne(ctx context.Context, locks *locker.Client, holders []locker.Holder) ([]locker.Holder, error) {
	i := slices.IndexFunc(holders, func(h locker.Holder) bool { return h.Fence == int64(*c.Fence) })
	if i < 0 {
		return nil, locker.ErrLost
	}
	return holders[i : i+1], locks.BreakFence(ctx, c.Key, holders[i].Fence)
}

// evictEverywhere breaks the key on all of a quorum's servers at once, since a renewal
// would put the lease back on a server that had lost it alone. A majority is enough.
func (c *breakCommand) evictEverywhere(ctx context.Context, servers []backend.Backend) error {
	errs := reach.InParallel(servers, func(server backend.Backend) error {
		_, err := c.evictAll(ctx, server.Features())
		return err
	})
	failures := slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	if 2*len(failures) >= len(servers) {
		return failures[0]
	}
	return nil
}

// evictAll goes to the store, since Client.Break does not tell whom it saw, and
// refuses other libraries' locks. It breaks a key with no holder too, which dead
// waiters or damage may keep busy.
func (c *breakCommand) evictAll(ctx context.Context, store backend.Features) ([]locker.Holder, error) {
	var seen backend.State
	err := reach.Send(ctx, func(ctx context.Context) (err error) {
		seen, err = store.Inspect(ctx, backend.InspectRequest{Key: c.Key})
		return err
	})
	if err != nil {
		return nil, err
	}
	if seen.Kind == backend.KindForeign && !c.Force {
		return nil, usagef("%.100q was written by another program, and may be its data; if you are sure that it is a lock, give --force", c.Key)
	}
	return seen.Holders, reach.Send(ctx, func(ctx context.Context) error {
		return store.Break(ctx, backend.BreakRequest{Key: c.Key, Version: seen.Version})
	})
}
