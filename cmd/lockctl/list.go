package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/cmd/lockctl/internal/exit"
	"github.com/locker/locker/internal/address"
)

type listCommand struct {
	JSON    bool   `help:"Print a JSON array and not a table."`
	Waiters bool   `xor:"what" help:"Show who waits and for how long, with the keys that have waiters first."`
	Once    bool   `xor:"what" aliases:"records" help:"Show the records that --once and the library's Once have left, and not the locks. Also --records."`
	Pattern string `arg:"" default:"*" help:"A Redis glob for the locks' names, such as 'lock:*'. The default is all."`
}

func (c *listCommand) Run(server *serverFlags) error {
	locks, err := server.connectFor(c.Pattern)
	if err != nil {
		return err
	}
	defer locks.Close()

	switch {
	case locks.Quorum && c.Waiters:
		say("a quorum has no queue, so only the holders are shown")
	case locks.Quorum && c.Once:
		return usagef("a quorum has no --once, and so no records")
	}

	// Inspect any key first. That finds a wrong option or a dead server sooner than inCluster would.
	ctx := context.Background()
	_, inspectErr := locks.Inspect(ctx, "lockctl")
	if exit.Code(inspectErr) == exit.Usage || errors.Is(inspectErr, locker.ErrUnavailable) {
		return inspectErr
	}
	if !locks.Sharding && !locks.Quorum && slices.ContainsFunc(locks.Clients, inCluster) {
		return usagef("the server is one node of a Cluster, so use --cluster")
	}

	found, err := c.find(ctx, locks.Client)
	if errors.Is(err, locker.ErrRefused) && inspectErr == nil && locks.Kind == address.Redis {
		return fmt.Errorf("%w; list needs SCAN, which an ACL allows with +scan", err)
	}
	if err == nil {
		err = findWaiters(ctx, locks, found, c.Waiters)
	}
	if err != nil {
		return err
	}
	slices.SortFunc(found, func(a, b *lockInfo) int {
		return cmp.Or(cmp.Compare(b.longestWait(), a.longestWait()), strings.Compare(a.Key, b.Key))
	})
	return c.print(found)
}

// find returns the locks, or the records, whose names match.
func (c *listCommand) find(ctx context.Context, locks *locker.Client) (found []*lockInfo, _ error) {
	pattern, list := parseGlob(c.Pattern), locks.List
	if strings.HasPrefix(pattern.prefix(), backend.ReservedPrefix) {
		return nil, nil // no lock has such a name, and the library would call it a mistake
	}
	if c.Once {
		list = locks.ListRecords
	}
	for info, err := range list(ctx, pattern.prefix()) {
		if err != nil {
			return nil, err
		}
		if pattern.matches(info.Key) {
			found = append(found, &lockInfo{Info: info})
		}
	}
	return found, nil
}

func (c *listCommand) print(found []*lockInfo) error {
	switch {
	case c.JSON:
		records := []record{}
		for _, l := range found {
			records = append(records, newRecord(l))
		}
		return printJSON(records)
	case c.Once:
		return write(table(recordsHeader, found, recordRows))
	case c.Waiters:
		return write(table(contentionHeader, found, contentionRows))
	}
	return write(table(holdersHeader, found, holderRows))
}

// inCluster reports whether client talks to a Cluster's node as if it were alone.
// A list would then lack the other nodes' locks.
func inCluster(client redis.UniversalClient) bool {
	_, plain := client.(*redis.Client)
	return plain && strings.Contains(client.Info(context.Background(), "cluster").Val(), "cluster_enabled:1")
}
