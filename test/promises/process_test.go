package promises

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/testproc"
)

var roles = testproc.Roles{
	"holder":  role(holderRole),
	"seller":  role(sellerRole),
	"runner":  role(runnerRole),
	"crowd":   role(crowdRole),
	"idler":   role(idlerRole),
	"visitor": role(visitorRole),
}

// part tells a child process how to connect and how to lock.
type part struct {
	Adapter, Addr string // by default the adapter under test, without the proxy
	Polling       bool
	Mode          string // a name in modes; by default exclusive
	TTL, MinHold  time.Duration
	Callers       int // how many goroutines wait, in the roles that have several
}

func (s *scene) spawn(role string, p part) *testproc.Process {
	s.t.Helper()
	p.Adapter, p.Addr = cmp.Or(p.Adapter, s.adapter.Name), cmp.Or(p.Addr, s.server.Addr)
	p.Mode, p.TTL = cmp.Or(p.Mode, "exclusive"), cmp.Or(p.TTL, longTTL)
	arg, err := json.Marshal(p)
	require.NoError(s.t, err)
	return testproc.Start(s.t, role, string(arg))
}

// lockedBy waits until a process says that it holds key, and returns its fence.
func (s *scene) lockedBy(p *testproc.Process) int64 {
	s.t.Helper()
	fence, err := strconv.ParseInt(p.Expect("locked"), 10, 64)
	require.NoError(s.t, err)
	return fence
}

// role gives act a client that is set up as its part says.
func role(act func(context.Context, *locker.Client, part) error) func([]string) error {
	return func(args []string) error {
		var p part
		if err := json.Unmarshal([]byte(args[0]), &p); err != nil {
			return err
		}
		var opts []redisstore.Option
		if p.Polling {
			opts = append(opts, redisstore.WithPolling())
		}
		i := slices.IndexFunc(adapters.All, func(a adapters.Adapter) bool { return a.Name == p.Adapter })
		store, closeStore, err := adapters.All[i].Dial(adapters.Config{Addr: p.Addr}, opts...)
		if err != nil {
			return err
		}
		defer closeStore()
		locks := locker.New(store, locker.WithOperationTimeout(patience),
			locker.WithDefaults(modes[p.Mode], locker.WithTTL(p.TTL), locker.WithMinHold(p.MinHold)))
		defer locks.Close()
		return act(context.Background(), locks, p)
	}
}

// announce says that the lock is held, and waits for a line from the test.
func announce(ctx context.Context) error {
	fmt.Println("locked", locker.FromContext(ctx).Fence())
	_, err := testproc.ReadLine()
	return err
}

// holderRole holds key until the test sends a line.
func holderRole(ctx context.Context, locks *locker.Client, _ part) error {
	return locks.Do(ctx, key, announce)
}

// runnerRole is holderRole inside Once.
func runnerRole(ctx context.Context, locks *locker.Client, _ part) error {
	_, err := locks.Once(ctx, key, longTTL, announce)
	return err
}

// sellerRole holds key, and sells the last item when the test sends a line. Like
// any program that is paused after its last look at the context, it goes ahead.
func sellerRole(ctx context.Context, locks *locker.Client, p part) error {
	rdb := redis.NewClient(&redis.Options{Addr: p.Addr})
	defer rdb.Close()
	err := locks.Do(ctx, key, func(held context.Context) error {
		if err := announce(held); err != nil {
			return err
		}
		sold, err := sell(ctx, rdb, locker.FromContext(held).Fence())
		fmt.Println("sold", sold)
		return err
	})
	fmt.Println("lost", errors.Is(err, locker.ErrLost))
	return nil
}

// sell records a sale, unless one with a later fence was recorded.
func sell(ctx context.Context, rdb *redis.Client, fence int64) (bool, error) {
	const script = `
		if tonumber(ARGV[1]) < tonumber(redis.call('HGET', KEYS[1], 'fence') or 0) then return 0 end
		redis.call('HSET', KEYS[1], 'fence', ARGV[1])
		return 1`
	return rdb.Eval(ctx, script, []string{"sales"}, fence).Bool()
}

// crowdRole has many callers wait for key.
func crowdRole(ctx context.Context, locks *locker.Client, p part) error {
	return together(p.Callers, func(int) error { return locks.Do(ctx, key, noWork) })
}

// visitorRole starts a caller for each name that the test sends. Each prints its
// name and fence when it gets key, and unlocks.
func visitorRole(ctx context.Context, locks *locker.Client, _ part) error {
	for name, err := testproc.ReadLine(); err == nil; name, err = testproc.ReadLine() {
		go func() {
			err := locks.Do(ctx, key, func(ctx context.Context) error {
				_, err := fmt.Println(name, locker.FromContext(ctx).Fence())
				return err
			})
			if err != nil {
				fmt.Println(err)
			}
		}()
	}
	return nil
}
