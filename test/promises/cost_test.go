package promises

import (
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/testkit/adapters"
)

func TestAnUncontendedCycleIsTwoRoundTrips(t *testing.T) {
	const cycles = 50
	// A client's greeting on a new connection is no part of a cycle, and nor is
	// its keep-alive.
	overhead := []string{"HELLO", "CLIENT", "PING"}
	onEachCase(t, modes, func(t *testing.T, s *scene, mode locker.LockOption) {
		locks := s.client()
		s.proxy.ResetCounts()
		scripts := s.count(scriptsButHeartbeats)
		for range cycles {
			require.NoError(t, locks.Do(t.Context(), key, noWork, mode))
		}
		require.NoError(t, locks.Close()) // waits for anything in the background

		assert.EqualValues(t, 2*cycles, scripts.Load())
		assert.Equal(t, s.proxy.Count("EVALSHA"), s.proxy.Count()-s.proxy.Count(overhead...))
		assert.NotContains(t, s.commandStats(), "publish", "nobody waits")
	})
}

func TestNoQueueOperationScansTheQueue(t *testing.T) {
	slow(t)
	const short, long = 5, 500
	// The queue's expiry is put off only now and then.
	const occasional = 4
	play(t, anyAdapter(t), func(t *testing.T, s *scene) {
		few, many := s.queueCosts(short), s.queueCosts(long)
		t.Logf("commands with %d waiters: %v; with %d: %v", short, few, long, many)
		for name := range few {
			assert.Positive(t, few[name], name)
			assert.InDelta(t, few[name], many[name], occasional, name)
		}
	})
}

// queueCosts counts the commands, within scripts too, that Redis runs for each
// operation on a key with so many waiters. They are put there through the store,
// because real ones would add requests of their own to the count.
func (s *scene) queueCosts(waiters int) map[string]int {
	t, ctx := s.t, s.t.Context()
	// A subscribed holder would answer a break with requests too.
	store := s.adapter.Open(t, adapters.Config{Addr: s.server.Addr}, redisstore.WithPolling())
	wait := func(i int) error {
		return errorOf(store.Acquire(ctx, backend.AcquireRequest{
			Key: key, Token: "waiter" + strconv.Itoa(i), TTL: longTTL, Place: backend.Place{Address: "nowhere", Attempt: 1},
		}))
	}
	locks := s.clientOn(store)
	var holder *locker.Lock
	operations := map[string]func(){
		"TryLock":                       func() { s.requireBusy(locks) },
		"Inspect":                       func() { require.NoError(t, errorOf(locks.Inspect(ctx, key))) },
		"Extend":                        func() { require.NoError(t, holder.Extend(ctx, longTTL)) },
		"Unlock":                        func() { require.NoError(t, holder.Unlock()) },
		"Break":                         func() { require.NoError(t, locks.Break(ctx, key)) },
		"keeping a place in the middle": func() { require.NoError(t, wait(waiters/2)) },
		"joining and leaving": func() {
			impatient := s.clientOn(store, locker.WithRetry(locker.LimitAttempts(1, nil)))
			require.ErrorIs(t, impatient.Do(ctx, key, noWork), locker.ErrBusy)
			require.NoError(t, impatient.Close())
		},
	}

	cost := func(operation func()) (commands int) {
		s.server.Do("FLUSHALL")
		holder = s.hold(locks)
		require.NoError(t, together(waiters, wait))
		require.Equal(t, waiters, s.inspect().Waiters)

		s.server.Do("CONFIG", "RESETSTAT")
		operation()
		for command, calls := range s.commandStats() {
			if !connectionCommand.MatchString(command) {
				commands += calls
			}
		}
		return commands
	}
	// Time that passes can add upkeep to one try. A scan would be in them all.
	costs := map[string]int{}
	for name, operation := range operations {
		costs[name] = min(cost(operation), cost(operation), cost(operation))
	}
	return costs
}

var (
	commandStat       = regexp.MustCompile(`cmdstat_(\S+):calls=(\d+)`)
	connectionCommand = regexp.MustCompile(`^(hello|client|ping|config|info|(un)?subscribe)`)
)

// commandStats returns how often the server has run each command.
func (s *scene) commandStats() map[string]int {
	s.t.Helper()
	info, err := s.server.Do("INFO", "commandstats").Text()
	require.NoError(s.t, err)
	stats := map[string]int{}
	for _, row := range commandStat.FindAllStringSubmatch(info, -1) {
		stats[row[1]], err = strconv.Atoi(row[2])
		require.NoError(s.t, err)
	}
	return stats
}
