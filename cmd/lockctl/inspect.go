package main

import (
	"context"

	"github.com/locker/locker"
)

type inspectCommand struct {
	JSON bool   `help:"Print a JSON object and not a table."`
	Key  string `arg:"" help:"The lock's name."`
}

func (c *inspectCommand) Run(server *serverFlags) error {
	if err := refuseAddress(c.Key); err != nil {
		return err
	}
	locks, err := server.connect()
	if err != nil {
		return err
	}
	defer locks.Close()

	info, err := locks.Inspect(context.Background(), c.Key)
	if err != nil {
		return err
	}
	if c.JSON {
		return printJSON(newRecord(c.Key, info))
	}
	return printTable(map[string]locker.Info{c.Key: info})
}
