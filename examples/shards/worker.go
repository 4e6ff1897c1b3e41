package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/locker/locker"
	"github.com/locker/locker/election"
	"github.com/locker/locker/examples/internal/demo"
)

const (
	ttl  = 2 * time.Second // how long a dead worker's shards go unserved
	pace = 200 * time.Millisecond
)

// worker is one process. It holds a key of its own to show that it is alive, and
// takes that again if it is lost.
func worker(ctx context.Context, env *demo.Env, args []string) error {
	name := args[0]
	locks := env.NewLocks(locker.WithDefaults(locker.WithTTL(ttl)))
	defer locks.Close()

	return election.New(locks, "lock:worker:"+name, name).Run(ctx, func(ctx context.Context) error {
		return keepShare(ctx, locks, func(ctx context.Context, shard string) error {
			return consume(ctx, env, shard, name)
		})
	})
}

// keepShare runs one seat for each shard that this worker should have. When
// others join it closes seats, whose shards go to the seats that wait.
func keepShare(ctx context.Context, locks *locker.Client, work func(context.Context, string) error) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)

	var seats []context.CancelFunc
	for ctx.Err() == nil {
		share, err := fairShare(ctx, locks)
		if errors.Is(err, locker.ErrUnavailable) {
			share = len(seats)
		} else if err != nil {
			fail(err)
			break
		}
		for len(seats) < share {
			open, closeSeat := context.WithCancel(ctx)
			seats = append(seats, closeSeat)
			running.Go(func() {
				if err := seat(open, locks, work); err != nil {
					fail(err)
				}
			})
		}
		for _, closeSeat := range seats[share:] {
			closeSeat()
		}
		seats = seats[:share]
		time.Sleep(pace)
	}
	return context.Cause(ctx)
}

// fairShare rounds up, so that there are seats for all the shards.
func fairShare(ctx context.Context, locks *locker.Client) (int, error) {
	workers := 0
	for _, err := range locks.List(ctx, "lock:worker:") {
		if err != nil {
			return 0, err
		}
		workers++
	}
	workers = max(workers, 1)
	return (len(shards) + workers - 1) / workers, nil
}

// seat works on whichever shard it can get, until ctx ends.
func seat(ctx context.Context, locks *locker.Client, work func(context.Context, string) error) error {
	for {
		lock, err := locks.LockAny(ctx, shards)
		if err != nil {
			if ctx.Err() != nil {
				return nil
			}
			return err
		}
		for err == nil && ctx.Err() == nil {
			if err = work(lock.Context(), lock.Keys()[0]); err == nil {
				time.Sleep(pace)
			}
		}
		// After a loss the seat waits for another shard. Any other error is a
		// failure, even errStaleFence: if the lease lasted, two held the shard.
		if !errors.Is(lock.Unlock(), locker.ErrLost) {
			return err
		}
	}
}

var errStaleFence = errors.New("a later holder of the shard has written to it")

// write notes who worked on a shard, unless a higher fence has been there.
var write = redis.NewScript(`
local fences, writers, shard, fence, worker = KEYS[1], KEYS[2], ARGV[1], ARGV[2], ARGV[3]
if tonumber(fence) < tonumber(redis.call('HGET', fences, shard) or 0) then
  return false
end
redis.call('HSET', fences, shard, fence)
return redis.call('HSET', writers, shard, worker)
`)

// consume stands for one batch of a shard's work.
func consume(ctx context.Context, env *demo.Env, shard, name string) error {
	fence, err := locker.Fence(ctx, shard)
	if err != nil {
		return err
	}
	err = write.Run(ctx, env.Redis, []string{env.Key("fences"), env.Key("writers")}, shard, fence, name).Err()
	if errors.Is(err, redis.Nil) {
		return errStaleFence
	}
	return err
}
