package faults

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
)

// A canary is a long lease in the slot of the key that a fault is aimed at. It
// settles whether the fault keeps exclusion, which the workers' short holds
// would leave to chance. It is never renewed, so only a heartbeat can tell its
// holder of a loss.
type canary struct {
	holder *locker.Client
	lock   *locker.Lock
	close  func()
}

const canaryTTL = time.Hour

// canaryHolder returns a canary that has yet to be planted.
func (e endpoint) canaryHolder() canary {
	store, closeStore := e.open(0)
	holder := locker.New(store, locker.WithDefaults(locker.WithTTL(canaryTTL), locker.WithoutRenewal()))
	return canary{holder: holder, close: func() {
		_ = holder.Close()
		closeStore()
	}}
}

func (r *run) tryToPlant(c canary, near string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	lock, err := c.holder.TryLock(ctx, fmt.Sprintf("{%s}canary:%d", near, now()))
	if err != nil {
		return false
	}
	r.canaries = append(r.canaries, canary{c.holder, lock, func() {
		_ = lock.Unlock() // many are lost
		c.close()
	}})
	return true
}

func (r *run) dropCanaries() {
	for _, c := range r.canaries {
		c.close()
	}
	r.canaries = nil
}

func (r *run) plantWith(c canary, near string) {
	await(r.t, "a canary", func() bool { return r.tryToPlant(c, near) })
}

func (r *run) plant(e endpoint, near string) { r.plantWith(e.canaryHolder(), near) }

// plantUnreplicated is for a master that has lost its replica. A store that
// waits for replicas to confirm should refuse, so it is asked only once.
func (r *run) plantUnreplicated(e endpoint, near string, confirms bool) {
	if c := e.canaryHolder(); !confirms {
		r.plantWith(c, near)
	} else if !r.tryToPlant(c, near) {
		c.close()
	}
}

// checkCanaries has a rival ask for the canaries. If the fault keeps exclusion, the
// rival gets none whose holder has not been told, and unless data is lost none at
// all. Otherwise it gets the last one from under its holder.
func (r *run) checkCanaries(f fault, p promise) {
	store, closeStore := r.open(0)
	defer closeStore()
	rival := locker.New(store)
	defer rival.Close()

	last := r.canaries[len(r.canaries)-1].lock
	if p <= fenceOnly {
		lock, err := rival.Lock(context.Background(), last.Keys()[0], locker.WithWait(patience))
		require.NoError(r.t, err, "%s kept exclusion, and the table says that it does not", f.name)
		require.NoError(r.t, context.Cause(last.Context()), "%s kept exclusion, and the table says that it does not", f.name)
		require.Greater(r.t, lock.Fence(), last.Fence(), "the fence after %s", f.name)
		_ = lock.Unlock()
		return
	}
	for _, c := range r.canaries {
		var lock *locker.Lock
		var err error
		await(r.t, "an answer", func() bool {
			lock, err = rival.TryLock(context.Background(), c.lock.Keys()[0])
			return !errors.Is(err, locker.ErrUnavailable)
		})
		if p == exclusion || err != nil {
			require.ErrorIs(r.t, err, locker.ErrBusy, "%s must keep exclusion", f.name)
			continue
		}
		require.ErrorIs(r.t, context.Cause(c.lock.Context()), locker.ErrLost, "%s gave a key to a second holder", f.name)
		require.Greater(r.t, lock.Fence(), c.lock.Fence(), "the fence after %s", f.name)
		_ = lock.Unlock()
	}
	if p == forgetful {
		await(r.t, f.name+" to cost a lease, as it should", func() bool {
			return errors.Is(last.Extend(context.Background(), canaryTTL), locker.ErrLost)
		})
	}
}
