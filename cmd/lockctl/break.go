package main

import (
	"context"
	"fmt"

	"github.com/locker/locker"
)

type breakCommand struct {
	Key string `arg:"" help:"The lock's name."`
}

func (*breakCommand) Help() string {
	return `The next waiter starts at once, and the old holder stops at its next renewal, so for a moment both may be at work. A key with no expiry is refused, since it is probably data.`
}

func (c *breakCommand) Run(server *serverFlags) error {
	if err := refuseAddress(c.Key); err != nil {
		return err
	}
	if server.Quorum {
		return usagef("a quorum cannot be broken in one step; break the key on each server, without --quorum")
	}
	locks, err := server.connect()
	if err != nil {
		return err
	}
	defer locks.Close()

	ctx := context.Background()
	info, err := locks.Inspect(ctx, c.Key)
	if err != nil {
		return err
	}
	if info.Kind == locker.KindFree {
		return write(fmt.Appendf(nil, "%s is not held\n", escapeCell(c.Key)))
	}
	if err := locks.Break(ctx, c.Key); err != nil {
		return err
	}
	return write(fmt.Appendf(nil, "broke %s\n", escapeCell(c.Key)))
}
