package main

import (
	"context"
	"fmt"
)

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
	if c.Waiters && locks.Quorum {
		return usagef("a quorum has no queue, and so no --waiters")
	}

	ctx := context.Background()
	info, err := locks.Inspect(ctx, c.Key)
	if err != nil {
		return err
	}
	info.Key = c.Key
	lock := &lockInfo{Info: info}
	if err := findWaiters(ctx, locks, []*lockInfo{lock}, c.Waiters); err != nil {
		return err
	}

	if c.JSON {
		return printJSON(newRecord(lock))
	}
	text := table(holdersHeader, []*lockInfo{lock}, holderRows)
	if len(lock.queue) > 0 {
		text = append(append(text, '\n'), queueTable(lock.queue)...)
	}
	if info.Remembered > 0 {
		text = fmt.Appendf(text, "\n%s is remembered as done for another %v\n", escapeCell(c.Key), rounded(info.Remembered))
	}
	return write(text)
}
