// Leader has three processes elect a leader, and kills each leader in turn. Another process
// takes over when the dead one's lease lapses, and never sooner.
//
//	go run ./examples/leader
package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/locker/locker"
	"github.com/locker/locker/election"
	"github.com/locker/locker/examples/internal/demo"
)

const (
	key          = "lock:leader"
	ttl          = 2 * time.Second // how long a dead leader goes unreplaced
	beatsPerTerm = 5
)

func main() {
	demo.Child(candidate)
	demo.Main(run)
}

// candidate is one process. It sends heartbeats for as long as it leads.
func candidate(ctx context.Context, env *demo.Env, args []string) error {
	name := args[0]
	locks := env.NewLocks()
	defer locks.Close()

	// Run stands for election again after a loss. The function's context ends before anyone
	// else can be elected.
	return election.New(locks, key, name, locker.WithTTL(ttl)).Run(ctx, func(ctx context.Context) error {
		for ctx.Err() == nil {
			if err := env.Redis.RPush(ctx, env.Key("heartbeats"), name).Err(); err != nil {
				return err
			}
			time.Sleep(50 * time.Millisecond)
		}
		return nil
	})
}

// observe returns the name that the election gives for its leader.
func observe(ctx context.Context, locks *locker.Client) (name string, err error) {
	for name, err = range election.New(locks, key, "").Observe(ctx) {
		if name != "" || err != nil {
			break
		}
	}
	return name, err
}

// run watches the heartbeats, which must all be the leader's until it is killed.
func run(ctx context.Context, env *demo.Env) error {
	locks := env.NewLocks()
	defer locks.Close()

	alive := map[string]*exec.Cmd{}
	kill := func(name string) {
		_ = alive[name].Process.Kill()
		_ = alive[name].Wait() // its error says that it was killed
		delete(alive, name)
	}
	defer func() {
		for name := range alive {
			kill(name)
		}
	}()
	for _, name := range []string{"north", "east", "west"} {
		process, err := env.Spawn(ctx, name)
		if err != nil {
			return err
		}
		alive[name] = process
	}

	leader, beats, terms, vacant := "", 0, 0, time.Now()
	for len(alive) > 0 {
		name, err := nextHeartbeat(ctx, env)
		if err != nil {
			return err
		}
		if name != leader {
			if alive[leader] != nil || alive[name] == nil {
				return fmt.Errorf("%s acted while %s was the leader", name, leader)
			}
			if observed, err := observe(ctx, locks); err != nil {
				return err
			} else if observed != name {
				return fmt.Errorf("%s acted, but the election names %s", name, observed)
			}
			fmt.Printf("%s leads after %v\n", name, time.Since(vacant).Round(time.Millisecond))
			leader, beats = name, 0
			terms++
		}
		if beats++; beats == beatsPerTerm {
			kill(leader)
			vacant = time.Now()
			fmt.Printf("%s is killed\n", leader)
		}
	}
	fmt.Printf("%d leaders, one at a time.\n", terms)
	return nil
}

func nextHeartbeat(ctx context.Context, env *demo.Env) (name string, err error) {
	for {
		popped, err := env.Redis.BLPop(ctx, time.Second, env.Key("heartbeats")).Result()
		if err == nil {
			return popped[1], nil
		} else if !errors.Is(err, redis.Nil) {
			return "", err
		}
	}
}
