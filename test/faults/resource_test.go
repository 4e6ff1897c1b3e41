package faults

import (
	"context"
	"net"
	"strconv"
	"time"

	"github.com/redis/rueidis"
)

// A resource is a Redis that no fault strikes. It has a counter for each lock
// key, which holders raise by reading it and writing it back, and it carries
// tickets between processes.
//
// Each counter has a twin that ignores fences, to show what they prevent.
type resource struct{ rueidis.Client }

func openResource(addr string) resource {
	// A frozen worker must find its request as it left it: not failed, and not sent twice.
	return resource{must(rueidis.NewClient(rueidis.ClientOption{
		InitAddress: []string{addr}, ForceSingleClient: true, DisableCache: true, PipelineMultiplex: -1,
		DisableRetry: true, ConnWriteTimeout: time.Hour, Dialer: net.Dialer{Timeout: time.Hour},
	}))}
}

// The read presents the fence too. Otherwise an old holder's write could land
// between its successor's read and write.
var (
	readScript = rueidis.NewLuaScript(`
		local c = redis.call('HMGET', KEYS[1], 'fence', 'fenced', 'unfenced')
		if tonumber(ARGV[1]) >= tonumber(c[1] or 0) then
			redis.call('HSET', KEYS[1], 'fence', ARGV[1])
		end
		return { tonumber(c[2] or 0), tonumber(c[3] or 0) }`)

	writeScript = rueidis.NewLuaScript(`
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
	presented := decimal(fence)
	values := must(readScript.Exec(ctx, r, keys, []string{presented}).AsIntSlice())
	return func() bool {
		args := []string{presented, decimal(values[0] + 1), decimal(values[1] + 1)}
		return must(writeScript.Exec(ctx, r, keys, args).AsBool())
	}
}

func decimal(n int64) string { return strconv.FormatInt(n, 10) }

// totals are sums over the counters.
type totals struct{ accepted, refused, lost, lostUnfenced int64 }

func (r resource) totals(keys int) (sum totals) {
	for i := range keys {
		c := must(r.Do(context.Background(), r.B().Hgetall().Key(keyName(i)).Build()).AsIntMap())
		sum.accepted += c["accepted"]
		sum.refused += c["tried"] - c["accepted"]
		sum.lost += c["accepted"] - c["fenced"]
		sum.lostUnfenced += c["tried"] - c["unfenced"]
	}
	return sum
}

func (r resource) post(ticket string) {
	must(r.Do(context.Background(), r.B().Rpush().Key("tickets").Element(ticket).Build()).AsInt64())
}

func (r resource) collect() string {
	return must(r.Do(context.Background(), r.B().Blpop().Key("tickets").Timeout(0).Build()).AsStrSlice())[1]
}

// must is for failures of the test's own machinery.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
