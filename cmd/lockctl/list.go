package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/locker/locker"
	"github.com/locker/locker/cmd/lockctl/internal/exit"
	"github.com/locker/locker/internal/address"
)

type listCommand struct {
	JSON    bool   `help:"Print a JSON array and not a table."`
	Pattern string `arg:"" default:"*" help:"A Redis glob for the locks' names, such as 'lock:*'. The default is all."`
}

func (c *listCommand) Run(server *serverFlags) error {
	locks, err := server.connectFor(c.Pattern)
	if err != nil {
		return err
	}
	defer locks.Close()

	// This finds a wrong option or a dead server before INFO, which would wait longer.
	ctx := context.Background()
	_, inspectErr := locks.Inspect(ctx, "lockctl")
	if exit.Code(inspectErr) == exit.Usage || errors.Is(inspectErr, locker.ErrUnavailable) {
		return inspectErr
	}
	if !locks.Sharding && !locks.Quorum && slices.ContainsFunc(locks.Clients, inCluster) {
		return usagef("the server is one node of a Cluster, so use --cluster")
	}

	pattern := parseGlob(c.Pattern)
	held := map[string]locker.Info{}
	for info, err := range locks.List(ctx, pattern.prefix()) {
		switch {
		case errors.Is(err, locker.ErrRefused) && inspectErr == nil && locks.Kind == address.Redis:
			return fmt.Errorf("%w; list needs SCAN, which an ACL allows with +scan", err)
		case err != nil:
			return err
		case pattern.matches(info.Key):
			held[info.Key] = info
		}
	}
	findWaiters(ctx, locks, held)

	if !c.JSON {
		return write(table(held))
	}
	records := []record{}
	for _, key := range slices.Sorted(maps.Keys(held)) {
		records = append(records, newRecord(key, held[key]))
	}
	return printJSON(records)
}

// inCluster reports whether client talks to a Cluster's node as if it were alone.
// A list would then lack the other nodes' locks.
func inCluster(client redis.UniversalClient) bool {
	_, plain := client.(*redis.Client)
	return plain && strings.Contains(client.Info(context.Background(), "cluster").Val(), "cluster_enabled:1")
}
