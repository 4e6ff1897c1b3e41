package doctor

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/cmd/lockctl/internal/reach"
	"github.com/locker/locker/internal/address"
	"github.com/locker/locker/internal/engine/rpc"
)

const (
	// trialTTL bounds what a doctor that is killed leaves behind.
	trialTTL = 10 * time.Second
	// roundTrips is how many renewals are timed.
	roundTrips = 5
)

// tryLocks uses the store as a program would, which shows what no setting does.
// It returns an error as well if a plain lock cannot be taken.
func (x *Exam) tryLocks(ctx context.Context, locks *Target, stem string) (findings []finding, failure error) {
	for _, t := range x.trials(ctx, locks, stem) {
		found, err := t.run(ctx, x.TTL)
		if err == nil {
			found = append(found, x.reportDelay(t.key, locks.Delay()))
		}
		for i := range found {
			found[i].Node = t.node
		}
		findings, failure = append(findings, found...), errors.Join(failure, err)
	}
	return findings, failure
}

// trial is a key to try locks on.
type trial struct {
	exam  *Exam
	locks *Target
	key   string
	node  string // the master that has the key, in a Cluster
}

// trials returns one trial, or one for each master of a Cluster.
func (x *Exam) trials(ctx context.Context, locks *Target, stem string) (found []trial) {
	for _, client := range locks.Clients {
		cluster, ok := client.(*redis.ClusterClient)
		// Enough names to meet each of a hundred masters, in all likelihood.
		for i := 0; ok && i < 2000; i++ {
			key := stem + strconv.Itoa(i)
			master, err := cluster.MasterForKey(ctx, locks.Prefix+key)
			if err != nil {
				break // the trial meets the same error
			}
			if addr := master.Options().Addr; !slices.ContainsFunc(found, func(t trial) bool { return t.node == addr }) {
				found = append(found, trial{x, locks, key, addr})
			}
		}
	}
	if len(found) == 0 {
		return []trial{{exam: x, locks: locks, key: stem}}
	}
	return found
}

func (t trial) run(ctx context.Context, ttl time.Duration) ([]finding, error) {
	trips, err := t.cycle(ctx)
	if err != nil {
		return []finding{{Status: broken, Check: "locking", Detail: t.exam.Explain(err), Advice: t.cure(err)}}, err
	}
	findings := []finding{
		{Check: "locking", Detail: "a lock was taken, renewed and released"}, judgeLatency(trips, ttl), t.permissions(ctx),
	}
	if t.locks.Store.Features().Listen != nil && t.locks.Kind != address.MySQL { // whose waiters always poll
		findings = append(findings, t.wakeUps(ctx))
	}
	return findings, nil
}

// cure returns what the store says to do about a refusal, if err is one.
func (t trial) cure(err error) string {
	cure, _ := errors.AsType[rpc.CureError](err)
	return t.exam.Explain(cure)
}

// take is TryLock, but it waits out any lock delay. TryLock does so only for a
// server that is new to the store.
func (t trial) take(ctx context.Context) (*locker.Lock, error) {
	for {
		lock, err := t.locks.TryLock(ctx, t.key, locker.WithTTL(trialTTL))
		delay, delayed := errors.AsType[*locker.DelayError](err)
		if !delayed {
			return lock, err
		}
		time.Sleep(delay.Left)
	}
}

// cycle takes, renews and releases a lock. It returns the renewals' times, sorted.
func (t trial) cycle(ctx context.Context) (trips []time.Duration, err error) {
	lock, err := t.take(ctx)
	if err != nil {
		return nil, err
	}
	defer lock.Unlock()
	for range roundTrips {
		start := time.Now()
		if err := lock.Extend(ctx, trialTTL); err != nil {
			return nil, err
		}
		trips = append(trips, time.Since(start))
	}
	slices.Sort(trips)
	return trips, lock.Unlock()
}

// judgeLatency goes by the median, so that one hiccup fails no health check.
// Renewals are a third of the TTL apart, and the margin is a tenth.
func judgeLatency(trips []time.Duration, ttl time.Duration) finding {
	usual := trips[len(trips)/2]
	f := finding{Check: "latency", Detail: fmt.Sprintf("a renewal takes %v, and at worst %v, against a TTL of %v",
		usual.Round(10*time.Microsecond), trips[len(trips)-1].Round(10*time.Microsecond), ttl)}
	switch {
	case usual > ttl/3:
		f.Status = broken
	case usual > ttl/10:
		f.Status = risky
	default:
		return f
	}
	f.Advice = fmt.Sprintf("use a TTL of at least %v, or a nearer server", (30 * usual).Round(time.Millisecond))
	return f
}

// permissions tries the operations that need more of the server than a plain lock.
func (t trial) permissions(ctx context.Context) finding {
	nothing := func(context.Context) error { return nil }
	features := t.locks.Store.Features()
	for _, operation := range []struct {
		name     string
		declared bool
		try      func() error
	}{
		{"a shared lock", features.Shared, func() error {
			return t.locks.Do(ctx, t.key, func(context.Context) error {
				_, err := t.locks.Inspect(ctx, t.key)
				return err
			}, locker.Shared(), locker.WithWait(0))
		}},
		{"run --once", features.Once, func() error {
			_, err := t.locks.Once(ctx, t.key, time.Second, nothing, locker.WithWait(0))
			return err
		}},
		{"list", features.List != nil, func() error {
			return reach.Send(ctx, func(ctx context.Context) error { // one page is enough
				_, err := features.List(ctx, backend.ListRequest{Prefix: t.key})
				return err
			})
		}},
	} {
		if !operation.declared {
			continue
		}
		if err := operation.try(); err != nil {
			return finding{Status: risky, Check: "permissions", Detail: operation.name + " fails: " + t.exam.Explain(err), Advice: t.cure(err)}
		}
	}
	return finding{Check: "permissions", Detail: "the other operations are allowed too"}
}

func (t trial) wakeUps(ctx context.Context) finding {
	woken, err := t.handOff(ctx)
	switch {
	case err != nil:
		return finding{Status: broken, Check: "wake-ups", Detail: "waiting fails: " + t.exam.Explain(err), Advice: t.cure(err)}
	case !woken:
		return finding{
			Status: risky, Check: "wake-ups", Detail: "none arrives, so waiters poll and hand-offs are slower",
			Advice: "on Redis, allow SUBSCRIBE, PUBLISH and the channels under the prefix; on PostgreSQL, use a connection that keeps its LISTEN",
		}
	}
	return finding{Check: "wake-ups", Detail: "a waiter is told of its turn"}
}

// handOff queues behind a lock, unlocks that, and reports whether a wake-up came.
// It goes to the store, since a client's waiter would poll and succeed anyway.
func (t trial) handOff(ctx context.Context) (woken bool, err error) {
	holder, err := t.take(ctx)
	if err != nil {
		return false, err
	}
	defer holder.Unlock()
	store := t.locks.Store
	waiter := backend.AcquireRequest{Key: t.key, Token: rand.Text(), TTL: trialTTL, Place: backend.Place{Address: rand.Text()}}
	queue := func(ctx context.Context) error {
		waiter.Place.Attempt++
		_, err := store.Acquire(ctx, waiter)
		return err
	}
	defer func() {
		// What is not released lapses within seconds.
		_ = reach.Send(ctx, func(ctx context.Context) error {
			return store.Release(ctx, backend.ReleaseRequest{Key: t.key, Token: waiter.Token})
		})
	}()
	if err := reach.Send(ctx, queue); err != nil {
		return false, err
	}

	listening, stop := context.WithCancel(ctx)
	wakes := make(chan string, 16)
	var listener sync.WaitGroup
	defer listener.Wait()
	defer stop()
	listener.Go(func() {
		store.Features().Listen(listening, waiter.Place.Address, func(wake backend.Wake) {
			select {
			case wakes <- wake.Token:
			default:
			}
		})
	})
	await := func(token string) bool {
		for timeout := time.After(address.AnswerTime); ; {
			select {
			case got := <-wakes:
				if got == token {
					return true
				}
			case <-timeout:
				return false
			}
		}
	}

	if !await("") { // that one says that the store has begun to listen
		return false, nil
	}
	if err := errors.Join(reach.Send(ctx, queue), holder.Unlock()); err != nil {
		return false, err
	}
	return await(waiter.Token), nil
}
