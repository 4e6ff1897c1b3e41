package faults

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

// A resource is a Redis that no fault strikes. It has a counter for each lock
// key, which holders raise by reading it and writing it back, and it carries
// tickets between processes.
//
// Each counter has a twin that ignores fences, to show what they prevent.
type resource struct{ rdb *redis.Client }

func openResource(addr string) resource {
	// A frozen worker must find its request as it left it: not failed, and not sent twice.
	return resource{redis.NewClient(&redis.Options{
		Addr: addr, MaxRetries: -1, ReadTimeout: -1, WriteTimeout: -1, DialTimeout: time.Hour, PoolTimeout: time.Hour,
	})}
}

// The read presents the fence too. Otherwise an old holder's write could land
// between its successor's read and write.
var (
	readScript = redis.NewScript(`
		local c = redis.call('HMGET', KEYS[1], 'fence', 'fenced', 'unfenced')
		if tonumber(ARGV[1]) >= tonumber(c[1] or 0) then
			redis.call('HSET', KEYS[1], 'fence', ARGV[1])
		end
		return { tonumber(c[2] or 0), tonumber(c[3] or 0) }`)

	writeScript = redis.NewScript(`
		redis.call('HSET', KEYS[1], 'unfenced', ARGV[3])
		redis.call('HINCRBY', KEYS[1], 'tried', 1)
		if tonumber(ARGV[1]) < tonumber(redis.call('HGET', KEYS[1], 'fence')) then
			return 0
		end
		redis.call('HSET', KEYS[1], 'fenced', ARGV[2])
		redis.call('HINCRBY', KEYS[1], 'accepted', 1)
		return 1`)
)

// read returns the function that completes the update, and reports whether
// the counter accepted it.
func (r resource) read(key string, fence int64) (write func() bool) {
	ctx, keys := context.Background(), []string{key}
	values := must(readScript.Run(ctx, r.rdb, keys, fence).Int64Slice())
	return func() bool {
		return must(writeScript.Run(ctx, r.rdb, keys, fence, values[0]+1, values[1]+1).Bool())
	}
}

// totals are sums over the counters.
type totals struct{ accepted, refused, lost, lostUnfenced int }

func (r resource) totals() (sum totals) {
	for _, key := range hotKeys {
		var c struct {
			Fenced   int `redis:"fenced"`
			Accepted int `redis:"accepted"`
			Unfenced int `redis:"unfenced"`
			Tried    int `redis:"tried"`
		}
		if err := r.rdb.HGetAll(context.Background(), key).Scan(&c); err != nil {
			panic(err)
		}
		sum.accepted += c.Accepted
		sum.refused += c.Tried - c.Accepted
		sum.lost += c.Accepted - c.Fenced
		sum.lostUnfenced += c.Tried - c.Unfenced
	}
	return sum
}

func (r resource) post(parcel []byte) {
	must(r.rdb.RPush(context.Background(), "tickets", parcel).Result())
}

func (r resource) collect() []byte {
	return []byte(must(r.rdb.BLPop(context.Background(), 0, "tickets").Result())[1])
}

// must is for failures of the test's own machinery.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
