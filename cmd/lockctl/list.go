package main

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/locker/locker"
)

// scanCount is about how many keys are looked at in one step.
const scanCount = 500

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

type listCommand struct {
	JSON    bool   `help:"Print a JSON array and not a table."`
	Pattern string `arg:"" default:"*" help:"A Redis glob for the locks' names, such as 'job:*'. The default is all."`
}

func (c *listCommand) Run(server *serverFlags) error {
	if err := refuseAddress(c.Pattern); err != nil {
		return err
	}
	locks, err := server.connect()
	if err != nil {
		return err
	}
	defer locks.Close()

	// This finds a dead server soon, and a wrong option even if no key
	// matches. A later ErrInvalid can then only be about a key.
	ctx := context.Background()
	if _, err := locks.Inspect(ctx, "lockctl"); errors.Is(err, locker.ErrInvalid) || errors.Is(err, locker.ErrUnavailable) {
		return err
	}

	s := &survey{locks: locks.Client, flags: server, pattern: c.Pattern, held: map[string]locker.Info{}}
	if err := s.scanAll(ctx, locks.clients); err != nil {
		return err
	}

	if !c.JSON {
		return printTable(s.held)
	}
	records := []record{}
	for _, key := range slices.Sorted(maps.Keys(s.held)) {
		records = append(records, newRecord(key, s.held[key]))
	}
	return printJSON(records)
}

// survey collects the locks that are held, from any number of servers at once.
type survey struct {
	locks   *locker.Client
	flags   *serverFlags
	pattern string

	mu   sync.Mutex
	held map[string]locker.Info // SCAN may return a key twice
}

// scanAll scans each of a connection's clients. A majority of a quorum is
// enough, since it includes a server of every lock that is held.
func (s *survey) scanAll(ctx context.Context, clients []redis.UniversalClient) error {
	results := make(chan error, len(clients))
	for _, client := range clients {
		go func() { results <- s.scanClient(ctx, client) }()
	}
	var failures []error
	for range clients {
		if err := <-results; err != nil {
			failures = append(failures, err)
		}
	}
	if 2*len(failures) >= len(clients) {
		return failures[0]
	}
	return nil
}

func (s *survey) scanClient(ctx context.Context, client redis.UniversalClient) error {
	if cluster, ok := client.(*redis.ClusterClient); ok {
		return cluster.ForEachMaster(ctx, func(ctx context.Context, master *redis.Client) error { return s.scan(ctx, master) })
	}
	if !s.flags.Sharding && strings.Contains(client.Info(ctx, "cluster").Val(), "cluster_enabled:1") {
		return usagef("the server is one node of a Cluster, so use --cluster")
	}
	return s.scan(ctx, client)
}

func (s *survey) scan(ctx context.Context, server redis.Cmdable) error {
	for cursor := uint64(0); ; {
		names, next, err := server.Scan(ctx, cursor, globEscaper.Replace(s.flags.Prefix)+s.pattern, scanCount).Result()
		if err != nil {
			return err
		}
		if err := s.inspect(ctx, expiring(ctx, server, names)); err != nil || next == 0 {
			return err
		}
		cursor = next
	}
}

// expiring drops the keys that have no expiry, as every lock has. That spares
// the server a script for most of its data.
func expiring(ctx context.Context, server redis.Cmdable, names []string) []string {
	pipe := server.Pipeline()
	ttls := make(map[string]*redis.DurationCmd, len(names))
	for _, name := range names {
		ttls[name] = pipe.PTTL(ctx, name)
	}
	_, _ = pipe.Exec(ctx) // a key whose PTTL failed is kept, for Inspect to judge
	return slices.DeleteFunc(names, func(name string) bool { return ttls[name].Val() == -1 })
}

// inspect asks about all the keys at once, so that they share round trips.
func (s *survey) inspect(ctx context.Context, names []string) (failure error) {
	var calls sync.WaitGroup
	for _, name := range names {
		calls.Go(func() {
			key := strings.TrimPrefix(name, s.flags.Prefix)
			info, err := s.locks.Inspect(ctx, key)
			s.mu.Lock()
			defer s.mu.Unlock()
			switch {
			case errors.Is(err, locker.ErrInvalid): // reserved, or no lock's name
			case err != nil:
				failure = err
			case info.Kind != locker.KindFree && info.Kind != locker.KindForeign:
				s.held[key] = info
			}
		})
	}
	calls.Wait()
	return failure
}
