// Package demo is what the examples share: a Redis server, a key prefix that is
// new for each run, and a way to start more processes.
package demo

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/redisv9"
)

// timeLimit turns a deadlock into a failure.
const timeLimit = 2 * time.Minute

// Env is one run of an example.
type Env struct {
	// Redis is for the example's data.
	Redis *redis.Client
	// Prefix begins every key of the run, locks included.
	Prefix string

	url string
}

// Main calls run with the server that REDIS_URL names, or else an embedded one,
// and then deletes the run's keys. It exits with status 1 after an error.
func Main(run func(context.Context, *Env) error) {
	exitOnError(func() error {
		url, stop, err := findServer()
		if err != nil {
			return err
		}
		defer stop()
		return within(url, "locker-example:"+rand.Text()+":", func(ctx context.Context, env *Env) error {
			return errors.Join(run(ctx, env), env.deleteKeys(context.WithoutCancel(ctx)))
		})
	}())
}

// within connects to url and calls run, whose context ends at an interrupt.
func within(url, prefix string, run func(context.Context, *Env) error) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()

	logging.Disable() // go-redis would log the errors that it also returns
	rdb, err := connect(ctx, url)
	if err != nil {
		return err
	}
	defer rdb.Close()
	return run(ctx, &Env{Redis: rdb, Prefix: prefix, url: url})
}

func exitOnError(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "FAILED:", err)
		os.Exit(1)
	}
}

// Key returns the Redis key for a piece of the example's data. A lock is a key
// too, so data must not have the name of the lock that guards it.
func (e *Env) Key(name string) string {
	return e.Prefix + "data:" + name
}

// NewLocks returns a new client, such as each machine of a fleet would have.
func (e *Env) NewLocks(opts ...locker.Option) *locker.Client {
	return locker.New(redisv9.New(e.Redis, redisstore.WithPrefix(e.Prefix)), opts...)
}

func (e *Env) deleteKeys(ctx context.Context) error {
	for cursor := uint64(0); ; {
		keys, next, err := e.Redis.Scan(ctx, cursor, e.Prefix+"*", 1000).Result()
		if err != nil {
			return err
		}
		for _, key := range keys {
			if err := e.Redis.Del(ctx, key).Err(); err != nil {
				return err
			}
		}
		if next == 0 {
			return nil
		}
		cursor = next
	}
}
