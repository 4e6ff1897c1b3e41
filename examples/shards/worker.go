package main

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/locker/locker"
	"github.com/locker/locker/examples/internal/demo"
	"github.com/locker/locker/shards"
)

const (
	ttl  = 2 * time.Second // how long a dead worker's shards go unserved
	pace = 200 * time.Millisecond
)

// worker is one process. It writes to each of its shards for as long as it holds that shard.
func worker(ctx context.Context, env *demo.Env, args []string) error {
	name := args[0]
	locks := env.NewLocks()
	defer locks.Close()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)

	return shards.Run(ctx, locks, "lock:shard", keys, func(ctx context.Context, shard string) error {
		for ctx.Err() == nil {
			if err := consume(ctx, env, shard, name); err != nil {
				// Run tries again after an error. But a stale fence under a lease that still
				// stands means that two workers held the shard, so that ends the example.
				if errors.Is(err, errStaleFence) && locker.FromContext(ctx).Extend(ctx, ttl) == nil {
					fail(err)
				}
				return err
			}
			time.Sleep(pace)
		}
		return nil
	}, locker.WithTTL(ttl), locker.WithMetadata(name))
}

var errStaleFence = errors.New("a later holder of the shard has written to it")

// write records which worker last wrote to a shard. For a fence below the highest that the
// shard has seen, it changes nothing and returns nil.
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
