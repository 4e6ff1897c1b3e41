package peers

import (
	"context"
	"crypto/rand"
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"

	redigoredis "github.com/gomodule/redigo/redis"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"

	"github.com/locker/locker/bench/internal/workload"
	"github.com/locker/locker/internal/testkit/adapters"
)

// The floor is the least that a batched lock with fences can do: one channel, two senders
// and one script. It cannot wait, renew, time out, be cancelled or resend.
var floors = []workload.Subject{
	floorOn("redisv9", func(tb testing.TB, addr string) evaluator {
		client, script := openGoRedis(tb, addr), redis.NewScript(floorScript)
		return func(keys, args []string) (string, error) {
			return script.Run(context.Background(), client, keys, args).Text()
		}
	}),
	floorOn("rueidis", func(tb testing.TB, addr string) evaluator {
		client, script := openRueidis(tb, addr), rueidis.NewLuaScript(floorScript)
		return func(keys, args []string) (string, error) {
			return script.Exec(context.Background(), client, keys, args).ToString()
		}
	}),
	floorOn("redigo", func(tb testing.TB, addr string) evaluator {
		pool, script := openRedigo(tb, addr), redigoredis.NewScript(-1, floorScript)
		return func(keys, args []string) (string, error) {
			conn := pool.Get()
			defer conn.Close()
			return redigoredis.String(script.Do(conn, redigoredis.Args{len(keys)}.AddFlat(keys).AddFlat(args)...))
		}
	}),
	floorOn("valkeygo", func(tb testing.TB, addr string) evaluator {
		client, err := valkey.NewClient(valkey.ClientOption{InitAddress: []string{addr}})
		require.NoError(tb, err)
		tb.Cleanup(client.Close)
		script := valkey.NewLuaScript(floorScript)
		return func(keys, args []string) (string, error) {
			return script.Exec(context.Background(), client, keys, args).ToString()
		}
	}),
}

// floorScript takes the counter and a key for each request. A request's argument is its
// token, after "+" to lock or "-" to unlock. Each reply is a fence, or 0 for a refusal.
const floorScript = `
local fence, replies = tostring(redis.call('INCR', KEYS[1])), {}
for i, request in ipairs(ARGV) do
  local key, token, done = KEYS[i + 1], string.sub(request, 2)
  if string.byte(request) == 43 then
    done = redis.call('SET', key, token, 'PX', '10000', 'NX')
  else
    done = redis.call('GET', key) == token and redis.call('DEL', key)
  end
  replies[i] = done and fence or '0'
end
return table.concat(replies, ' ')`

// floorBatch is the most requests in one script, as it is in this library.
const floorBatch = 64

// evaluator runs floorScript.
type evaluator func(keys, args []string) (string, error)

type floorRequest struct {
	key, arg string
	fence    chan int64
}

func floorOn(client string, open func(testing.TB, string) evaluator) workload.Subject {
	return workload.Subject{Library: "floor", Client: client, Open: func(tb testing.TB, server adapters.Config) workload.Lock {
		eval, requests := open(tb, server.Addr), make(chan floorRequest, 1024)
		var senders sync.WaitGroup
		for range 2 {
			senders.Go(func() { sendFloor(requests, eval) })
		}
		tb.Cleanup(func() {
			close(requests)
			senders.Wait()
		})

		return func(_ context.Context, key string) (func() error, error) {
			token, fence := rand.Text(), make(chan int64, 1)
			ask := func(verb string) error {
				if requests <- (floorRequest{key, verb + token, fence}); <-fence == 0 {
					return errors.New("the floor's request failed")
				}
				return nil
			}
			return func() error { return ask("-") }, ask("+")
		}
	}}
}

// sendFloor sends whatever is waiting as one batch, until requests is closed.
func sendFloor(requests <-chan floorRequest, eval evaluator) {
	var batch []floorRequest
	var keys, args []string
	for first := range requests {
		batch = append(batch[:0], first)
	fill:
		for len(batch) < floorBatch {
			select {
			case r := <-requests:
				batch = append(batch, r)
			default:
				break fill
			}
		}
		keys, args = append(keys[:0], "bench:floor-fence"), args[:0]
		for _, r := range batch {
			keys, args = append(keys, r.key), append(args, r.arg)
		}
		replies, _ := eval(keys, args) // after a failure, every fence is 0
		for _, r := range batch {
			var reply string
			reply, replies, _ = strings.Cut(replies, " ")
			fence, _ := strconv.ParseInt(reply, 10, 64)
			r.fence <- fence
		}
	}
}
