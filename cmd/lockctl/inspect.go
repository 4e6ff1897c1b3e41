package main

import (
	"context"
	"fmt"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/cmd/lockctl/internal/reach"
)

// maxWaiters is the most places that a store describes.
const maxWaiters = 1000

type inspectCommand struct {
	JSON    bool   `help:"Print a JSON object and not a table."`
	Waiters bool   `help:"Show the first 1,000 waiters too, in order."`
	Key     string `arg:"" help:"The lock's name."`
}

func (c *inspectCommand) Run(server *serverFlags) error {
	locks, err := server.connectFor(c.Key)
	if err != nil {
		return err
	}
	defer locks.Close()
	waiters := locks.Store.Features().Waiters
	if c.Waiters && waiters == nil {
		return usagef("a quorum has no queue, and so no --waiters")
	}

	ctx := context.Background()
	info, err := locks.Inspect(ctx, c.Key)
	if err != nil {
		return err
	}
	shown := map[string]locker.Info{c.Key: info}
	findWaiters(ctx, locks, shown)
	var queue []backend.Waiter
	if c.Waiters {
		err := reach.Send(ctx, func(ctx context.Context) (err error) {
			queue, err = waiters(ctx, backend.WaitersRequest{Key: c.Key, Limit: maxWaiters})
			return err
		})
		if err != nil {
			return err
		}
	}

	if c.JSON {
		r := newRecord(c.Key, shown[c.Key])
		if c.Waiters {
			r.Queue = newQueue(queue)
		}
		return printJSON(r)
	}
	text := table(shown)
	if len(queue) > 0 {
		text = append(append(text, '\n'), queueTable(queue)...)
	}
	if info.Remembered > 0 {
		text = fmt.Appendf(text, "\n%s is remembered as done for another %v\n", escapeCell(c.Key), rounded(info.Remembered))
	}
	return write(text)
}
