// Cache has 150 callers miss a cache at once. One rebuilds the entry, and the
// others return together right after it, without taking turns at a lock.
//
//	go run ./examples/cache
package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/locker/locker"
	"github.com/locker/locker/examples/internal/demo"
)

const (
	callers  = 150
	machines = 3
	lifetime = 10 * time.Minute // of an entry
	page     = "today's best sellers"
)

func main() { demo.Main(run) }

// get returns the cached entry, after calling build if nobody else does.
func get(ctx context.Context, env *demo.Env, locks *locker.Client, name string, build func() string) (string, error) {
	entry, err := env.Redis.Get(ctx, env.Key(name)).Result()
	if !errors.Is(err, redis.Nil) {
		return entry, err
	}
	// The rebuild is remembered for less time than the entry lasts, so that
	// the next miss rebuilds again.
	_, err = locks.Once(ctx, "lock:rebuild:"+name, time.Minute, func(ctx context.Context) error {
		return env.Redis.Set(ctx, env.Key(name), build(), lifetime).Err()
	})
	if err != nil {
		return "", err
	}
	entry, err = env.Redis.Get(ctx, env.Key(name)).Result()
	if errors.Is(err, redis.Nil) { // evicted while its rebuild is still remembered
		entry = build()
		err = env.Redis.Set(ctx, env.Key(name), entry, lifetime).Err()
	}
	return entry, err
}

func run(ctx context.Context, env *demo.Env) error {
	var turns atomic.Int32
	countTurns := locker.WithHook(func(_ context.Context, e locker.Event) {
		if e.Kind == locker.EventGrant {
			turns.Add(1)
		}
	})
	var fleet [machines]*locker.Client
	for i := range fleet {
		fleet[i] = env.NewLocks(countTurns)
		defer fleet[i].Close()
	}

	var builds atomic.Int32
	var built atomic.Pointer[time.Time]
	build := func() string {
		builds.Add(1)
		time.Sleep(500 * time.Millisecond) // a slow query
		built.Store(new(time.Now()))
		return page
	}

	err := demo.Together(ctx, callers, func(ctx context.Context, caller int) error {
		entry, err := get(ctx, env, fleet[caller%machines], "front-page", build)
		if err == nil && entry != page {
			err = fmt.Errorf("caller %d got %q", caller, entry)
		}
		return err
	})
	if err != nil {
		return err
	}

	if n := builds.Load(); n != 1 {
		return fmt.Errorf("the entry was rebuilt %d times", n)
	}
	if n := turns.Load(); n != 1 {
		return fmt.Errorf("%d callers took a turn at the lock", n)
	}
	fmt.Printf("%d callers, 1 rebuild, 1 turn at the lock. The last returned %v after it.\n", callers, time.Since(*built.Load()).Round(time.Millisecond))
	return nil
}
