package main

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/locker/locker/examples/internal/demo"
)

var errStaleFence = errors.New("a later holder of the lock has used the stock")

// fenced is the script through which sellers read and write the stock. It stores a sale if
// it is given one, and returns the number of items left. For a fence below the highest that
// it has seen, it changes nothing and returns nil.
//
// A read raises the fence too. Otherwise a holder that had stalled could still
// write between its successor's read and write.
var fenced = redis.NewScript(`
local stock, fence, left, client = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
if tonumber(fence) < tonumber(redis.call('HGET', stock, 'fence')) then
  return false
end
redis.call('HSET', stock, 'fence', fence)
if left then
  redis.call('HSET', stock, 'left', left)
  redis.call('HINCRBY', stock, client, 1)
end
return redis.call('HGET', stock, 'left')
`)

// stock is the resource that the lock guards: a hash in Redis.
type stock struct {
	rdb *redis.Client
	key string
}

func newStock(env *demo.Env, name string) stock {
	return stock{env.Redis, env.Key(name)}
}

func (s stock) fill(ctx context.Context, n int) error {
	return s.rdb.HSet(ctx, s.key, "left", n, "fence", 0).Err()
}

func (s stock) read(ctx context.Context, fence int64) (left int, err error) {
	return staleIfNil(fenced.Run(ctx, s.rdb, []string{s.key}, fence).Int())
}

func (s stock) recordSale(ctx context.Context, fence int64, left int, client string) error {
	_, err := staleIfNil(fenced.Run(ctx, s.rdb, []string{s.key}, fence, left, client).Int())
	return err
}

func staleIfNil(left int, err error) (int, error) {
	if errors.Is(err, redis.Nil) {
		return 0, errStaleFence
	}
	return left, err
}

// sales is how many items the sellers on each client have sold.
type sales struct {
	GoRedis int `redis:"go-redis"`
	Rueidis int `redis:"rueidis"`
	Redigo  int `redis:"redigo"`
}

func (s stock) sales(ctx context.Context) (sold sales, err error) {
	err = s.rdb.HGetAll(ctx, s.key).Scan(&sold)
	return sold, err
}

// recordSoldOut keeps the time at which the first buyer found nothing left.
func (s stock) recordSoldOut(ctx context.Context, after time.Duration) error {
	return s.rdb.HSetNX(ctx, s.key, "sold out", after.Nanoseconds()).Err()
}

func (s stock) soldOutAfter(ctx context.Context) (time.Duration, error) {
	nanoseconds, err := s.rdb.HGet(ctx, s.key, "sold out").Int64()
	return time.Duration(nanoseconds), err
}

// awaitSellers returns once n processes have called it, so that the first to
// start cannot sell everything alone.
func (s stock) awaitSellers(ctx context.Context, n int) error {
	ready, err := s.rdb.HIncrBy(ctx, s.key, "ready", 1).Result()
	for err == nil && ready < int64(n) {
		time.Sleep(5 * time.Millisecond)
		ready, err = s.rdb.HGet(ctx, s.key, "ready").Int64()
	}
	return err
}
