package redisstore_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/redistest"
)

// lockKeys returns the keys in a script call that start with "job".
func lockKeys(args []string) []string {
	n, _ := strconv.Atoi(args[2])
	return slices.DeleteFunc(slices.Clone(args[3:3+n]), func(key string) bool { return !strings.HasPrefix(key, "job") })
}

// fakeServer grants the key "jobN" the fence N, after the delay for its script.
// It needs no socket, and so works in fake time.
func fakeServer(delay func(keys []string) time.Duration) *spy {
	return &spy{intercept: func(_ context.Context, cmd *redisstore.Command) bool {
		keys := lockKeys(cmd.Args)
		time.Sleep(delay(keys)) // like the clients, it does not heed the context
		cmd.Reply = strings.ReplaceAll(strings.Join(keys, "\n"), "job", "")
		return true
	}}
}

// acquireAll asks for job1 to jobN at once, and checks that each gets its own answer.
func acquireAll(t *testing.T, store backend.Backend, n int) {
	var wg sync.WaitGroup
	for i := 1; i <= n; i++ {
		wg.Go(func() {
			res, err := store.Acquire(t.Context(), request("job"+strconv.Itoa(i), "T"))
			if assert.NoError(t, err) {
				assert.EqualValues(t, i, res.Fence)
			}
		})
	}
	wg.Wait()
}

const trip = time.Millisecond

func TestALoneOperationIsSentAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := fakeServer(func([]string) time.Duration { return trip })
		store := redisstore.New(conn)
		for range 3 {
			start := time.Now()
			acquire(t, store, request("job1", "T"), backend.Granted)
			assert.Equal(t, trip, time.Since(start))
			assert.Len(t, conn.commands(), 1)
		}
	})
}

func TestConcurrentOperationsShareScripts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const callers = 1000
		conn := fakeServer(func([]string) time.Duration { return trip })
		acquireAll(t, redisstore.New(conn), callers)

		scripts, sent := conn.commands(), 0
		assert.Less(t, len(scripts), callers/20)
		for _, args := range scripts {
			assert.LessOrEqual(t, len(lockKeys(args)), 256, "no script keeps the server for long")
			sent += len(lockKeys(args))
		}
		assert.Equal(t, callers, sent, "each is sent once")
	})
}

func TestShardedScriptsKeepToOneSlot(t *testing.T) {
	t.Parallel()
	server := redistest.StartClusterNode(t)
	store := redisstore.New(&spy{rdb: dial(t, server.Addr)}, redisstore.WithSharding())
	var wg sync.WaitGroup
	for i := range 200 {
		wg.Go(func() {
			res, err := store.Acquire(t.Context(), request("job{"+strconv.Itoa(i%5)+"}"+strconv.Itoa(i), "T"))
			if assert.NoError(t, err) {
				assert.Equal(t, backend.Granted, res.Outcome)
			}
		})
	}
	wg.Wait()
}

func TestAStuckBatchHoldsUpNoOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const stuck = "job0"
		store := redisstore.New(fakeServer(func(keys []string) time.Duration {
			if slices.Contains(keys, stuck) {
				return time.Hour
			}
			return trip
		}))
		for range 10 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			start := time.Now()
			_, err := store.Acquire(ctx, request(stuck, "T"))
			cancel()
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.NotErrorIs(t, err, backend.ErrNotApplied, "it was sent")
			assert.Equal(t, time.Second, time.Since(start))

			start = time.Now()
			acquireAll(t, store, 20)
			assert.Less(t, time.Since(start), 250*time.Millisecond)
		}
		time.Sleep(time.Hour)
	})
}

// The caller skips its clean-up for an operation that was not applied.
func TestAnOperationReportedAsNotAppliedIsNeverSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := fakeServer(func([]string) time.Duration { return time.Second })
		store := redisstore.New(conn)
		errs := make([]error, 100)
		var wg sync.WaitGroup
		for i := range errs {
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i)*trip/10)
			defer cancel()
			wg.Go(func() { _, errs[i] = store.Acquire(ctx, request("job"+strconv.Itoa(i), "T")) })
			synctest.Wait()
		}
		wg.Wait()
		time.Sleep(time.Minute)

		var sent []string
		for _, args := range conn.commands() {
			sent = append(sent, lockKeys(args)...)
		}
		assert.Less(t, len(sent), len(errs))
		for i, err := range errs {
			require.ErrorIs(t, err, context.DeadlineExceeded)
			assert.NotEqual(t, errors.Is(err, backend.ErrNotApplied), slices.Contains(sent, "job"+strconv.Itoa(i)), "job%d", i)
		}
	})
}

func TestOneOperationsFailureFailsNoOther(t *testing.T) {
	const bad = "jobbad"
	for name, setUp := range map[string]func(*testing.T, *redistest.Server){
		"the script fails on it": func(t *testing.T, server *redistest.Server) {
			// Find its queue, and put a string in its place.
			store := adapters.GoRedis.Open(t, adapters.Config{Addr: server.Addr})
			server.Do("SET", bad, "taken")
			req := request(bad, "T")
			req.Place = backend.Place{Address: "HOME", Attempt: 1}
			acquire(t, store, req, backend.Busy)
			queues := server.Admin.Keys(t.Context(), "*:waiters:*").Val()
			require.Len(t, queues, 1)
			server.Do("SET", queues[0], "not a queue")
		},
		"the server refuses its key": func(_ *testing.T, server *redistest.Server) {
			server.Do("ACL", "SETUSER", "default", "resetkeys", "~job[0-9]*", "~__locker:*")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			setUp(t, server)
			// A slow server makes operations gather.
			conn := &spy{rdb: dial(t, server.Addr), intercept: func(context.Context, *redisstore.Command) bool {
				time.Sleep(5 * time.Millisecond)
				return false
			}}
			store := redisstore.New(conn)

			var wg sync.WaitGroup
			for i := range 200 {
				wg.Go(func() {
					key := "job" + strconv.Itoa(i)
					if i%10 == 5 {
						key = bad
					}
					res, err := store.Acquire(t.Context(), request(key, "T"))
					assert.Equal(t, key == bad, err != nil, "%s: %v", key, err)
					assert.Equal(t, key != bad, res.Outcome == backend.Granted, key)
				})
			}
			wg.Wait()
			assert.True(t, slices.ContainsFunc(conn.commands(), func(args []string) bool {
				keys := lockKeys(args)
				return slices.Contains(keys, bad) && len(slices.Compact(keys)) > 1
			}), "it shared a script with others")
		})
	}
}

func TestTheScriptIsSentOnlyToAServerThatLacksIt(t *testing.T) {
	conn := spyOnMini(t)
	store := redisstore.New(conn)
	names := func(token string) (names []string) {
		acquire(t, store, request("job"+token, token), backend.Granted)
		for _, args := range conn.commands() {
			names = append(names, args[0])
		}
		return names
	}
	assert.Equal(t, []string{"EVALSHA", "EVAL"}, names("A"))
	assert.Equal(t, []string{"EVALSHA"}, names("B"))
	require.NoError(t, conn.rdb.ScriptFlush(t.Context()).Err())
	assert.Equal(t, []string{"EVALSHA", "EVAL"}, names("C"))
}

func TestTwoCopiesOfAReleaseInOneBatchHandOffOnce(t *testing.T) {
	conn := spyOnMini(t)
	store := redisstore.New(conn)
	acquire(t, store, request("job", "H"), backend.Granted)
	for _, token := range []string{"W1", "W2"} {
		req := request("job", token)
		req.Metadata, req.Place = token, backend.Place{Address: "A", Attempt: 1}
		acquire(t, store, req, backend.Busy)
	}

	// Timing cannot be relied on to put both in one batch, so the call is made up.
	conn.intercept = func(_ context.Context, cmd *redisstore.Command) bool {
		head, counter, keys, partition, rest := cmd.Args[:2], cmd.Args[3:4], cmd.Args[4:6], cmd.Args[6:7], cmd.Args[7:]
		assert.Equal(t, []string{"unlock 1 2 1 ", rest[3], "H"}, rest[2:5])
		cmd.Args = slices.Concat(head, []string{"6"}, counter, keys, keys, partition, rest[:2], []string{"unlock 2 2 1 ", rest[3], "H", "H"}, rest[5:])
		return false
	}
	require.ErrorContains(t, store.Release(t.Context(), backend.ReleaseRequest{Key: "job", Token: "H"}), `"K\nK"`)
	conn.intercept = nil

	state := inspect(t, store)
	assert.Equal(t, "W1", state.Holders[0].Metadata)
	assert.Equal(t, 1, state.Waiters)
}
