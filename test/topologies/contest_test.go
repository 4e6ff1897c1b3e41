package topologies

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/testkit/adapters"
)

// A way runs fn under one kind of lock on key.
type way func(ctx context.Context, locks *locker.Client, key string, fn func(context.Context) error) error

func with(opts ...locker.LockOption) way {
	return func(ctx context.Context, locks *locker.Client, key string, fn func(context.Context) error) error {
		return locks.Do(ctx, key, fn, opts...)
	}
}

// withAnother also locks a key that sorts later and has another hash tag.
func withAnother(ctx context.Context, locks *locker.Client, key string, fn func(context.Context) error) error {
	l, err := locks.LockAll(ctx, []string{key, "~{another}" + key})
	if err != nil {
		return err
	}
	return errors.Join(fn(l.Context()), l.Unlock())
}

func once(ctx context.Context, locks *locker.Client, key string, fn func(context.Context) error) error {
	_, err := locks.Once(ctx, key, longTTL, fn)
	return err
}

const onceKind = "once"

// kinds pairs each way to hold a key with a way that must wait for it.
var kinds = []struct {
	name       string
	hold, wait way
}{
	{"exclusive", with(), with()},
	{"shared", with(locker.Shared()), with()},
	{"permits", with(locker.WithPermits(1)), with(locker.WithPermits(1))},
	{"all", withAnother, withAnother},
	{onceKind, once, once},
}

// A contest is a key with one holder, and one waiter on another client.
type contest struct {
	key, kind string
	lock      *locker.Lock
	letGo     func()
	released  <-chan error
	served    <-chan turn
}

// turn is how a waiter's call went.
type turn struct {
	fence   int64 // 0 if its function did not run
	overlap bool  // the holder's context had not ended by then
	err     error
}

// contests lets one event on the servers, which takes seconds to stage, strike
// every kind of lock on every adapter.
type contests []*contest

// startContests returns once all the keys, which start with stem, are held and
// waited for. Each adapter holds some, and waits for another's.
func startContests(t *testing.T, stem string, cfg adapters.Config, opts ...redisstore.Option) (all contests) {
	t.Helper()
	for i, a := range adapters.All {
		holders, waiters := open(t, a, cfg, opts...), open(t, adapters.All[(i+1)%len(adapters.All)], cfg, opts...)
		for _, kind := range kinds {
			c := &contest{key: stem + ":" + a.Name + ":" + kind.name, kind: kind.name}
			c.hold(t, holders, kind.hold)
			c.wait(t, waiters, kind.wait)
			all = append(all, c)
		}
		for _, c := range all[len(all)-len(kinds):] {
			awaitWaiters(t, holders, c.key, 1)
		}
	}
	return all
}

func (c *contest) hold(t *testing.T, locks *locker.Client, hold way) {
	t.Helper()
	held, done := make(chan *locker.Lock), make(chan struct{})
	c.letGo = sync.OnceFunc(func() { close(done) })
	t.Cleanup(c.letGo)
	c.released = async(func() error {
		return hold(t.Context(), locks, c.key, func(ctx context.Context) error {
			held <- locker.FromContext(ctx)
			<-done
			return nil
		})
	})
	select {
	case c.lock = <-held:
	case err := <-c.released:
		t.Fatalf("locking %s: %v", c.key, err)
	}
}

func (c *contest) wait(t *testing.T, locks *locker.Client, wait way) {
	c.served = async(func() (got turn) {
		got.err = wait(t.Context(), locks, c.key, func(ctx context.Context) error {
			got.fence, got.overlap = locker.FromContext(ctx).Fence(), c.lock.Context().Err() == nil
			return nil
		})
		return got
	})
}

func (all contests) keys() []string {
	keys := make([]string, len(all))
	for i, c := range all {
		keys[i] = c.key
	}
	return keys
}

// atOnce calls fn for all together, so that their requests share batches.
func (all contests) atOnce(fn func(*contest)) {
	var wg sync.WaitGroup
	for _, c := range all {
		wg.Go(func() { fn(c) })
	}
	wg.Wait()
}

// renew requires that every lease can be extended at the first call.
func (all contests) renew(t *testing.T) {
	t.Helper()
	all.atOnce(func(c *contest) { assert.NoError(t, c.lock.Extend(t.Context(), longTTL), "renewing %s", c.key) })
}

// renewEventually is renew for clients that have yet to find a new master.
func (all contests) renewEventually(t *testing.T) {
	t.Helper()
	all.atOnce(func(c *contest) {
		assert.EventuallyWithT(t, func(collect *assert.CollectT) {
			assert.NoError(collect, c.lock.Extend(t.Context(), longTTL))
		}, patience, poll, "renewing %s", c.key)
	})
}

// letGo has all the holders unlock, none of whose waiters may have returned.
func (all contests) letGo(t *testing.T) {
	t.Helper()
	for _, c := range all {
		select {
		case got := <-c.served:
			t.Fatalf("the waiter for %s returned while the key was held: %+v", c.key, got)
		default:
			c.letGo()
		}
	}
}

// release requires that every holder unlocks without an error.
func (all contests) release(t *testing.T) {
	t.Helper()
	all.letGo(t)
	for _, c := range all {
		require.NoError(t, receive(t, c.released, "the release of "+c.key), "releasing %s", c.key)
	}
}

// served requires that every waiter follows its holder, with a larger fence,
// except that those of Once find the work done.
func (all contests) served(t *testing.T) {
	t.Helper()
	for _, c := range all {
		got := receive(t, c.served, "the waiter for "+c.key)
		require.NoError(t, got.err, "waiting for %s", c.key)
		assert.False(t, got.overlap, "%s had two holders", c.key)
		if c.kind == onceKind {
			assert.Zero(t, got.fence, "the work of %s ran twice", c.key)
		} else {
			assert.Greater(t, got.fence, c.lock.Fence(), "the fence of %s", c.key)
		}
	}
}

// finish plays the contests out on servers that are well.
func (all contests) finish(t *testing.T) {
	t.Helper()
	all.renew(t)
	all.release(t)
	all.served(t)
}
