package main

import (
	"context"
	"fmt"
)

type forgetCommand struct {
	Key string `arg:"" help:"The lock's name."`
}

func (*forgetCommand) Help() string {
	return `It deletes the record that run --once or the library's Once has left. It does not touch the lock.`
}

func (c *forgetCommand) Run(server *serverFlags) error {
	locks, err := server.connectFor(c.Key)
	if err != nil {
		return err
	}
	defer locks.Close()
	if locks.Quorum {
		return usagef("a quorum has no --once, and so nothing to forget")
	}

	ctx := context.Background()
	info, err := locks.Inspect(ctx, c.Key)
	if err != nil {
		return err
	}
	if info.Remembered == 0 {
		return write(fmt.Appendf(nil, "%s is not remembered\n", escapeCell(c.Key)))
	}
	if err := locks.Forget(ctx, c.Key); err != nil {
		return err
	}
	return write(fmt.Appendf(nil, "forgot %s\n", escapeCell(c.Key)))
}
