// Package shards shares keys out among the living workers of a group.
//
// Each key is a shard's exclusive lock, so a shard has a lock's guarantees and limits.
// The sharing only decides which worker asks for which lock.
//
// There is no coordinator. Each worker holds the group's key as a reader, with the shards
// that it has as its metadata. It reads the other workers' metadata from the store, and
// works out its share by a rule that gives them all the same answer.
package shards

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/memory"
)

const (
	// maxShards lets any choice of shards fit in a lock's metadata.
	maxShards = 16 << 10
	// groupSuffix makes a group's name the key that its workers hold.
	groupSuffix = ":workers"
	// maxLockAllKeys is the most keys that [locker.Client.LockAll] accepts.
	maxLockAllKeys = 1024
)

// Run makes this call a worker of group, and calls serve for each key in its share, each
// on a goroutine of its own. The context that serve gets carries that key's lock. It ends
// when the shard is to move to another worker, when the lock is lost, or with ctx, and
// serve must then return. The worker keeps the lock until serve has returned. If the lock
// was lost and serve has not returned after 3 seconds, the shard is started again beside
// it, under a new lock.
//
// If serve returns before that, with or without an error, the worker keeps the shard and calls
// serve again after a delay, which grows from 100 ms to 10 s. Run does not report those
// errors, so log them in serve.
//
// There are 1 to 16,384 keys, whose order and duplicates do not matter. Among workers that have
// the same keys, shares differ by at most one, and a join or a leave moves as few shards as that
// allows. If the lists differ, as in a rolling deploy, every key of any list is served, but the
// shares may be uneven, and a new worker idle.
//
// The locks are exclusive, renewed, and waited for and held without limit, whatever the client's
// defaults. The options are for the shards' locks, and may set their TTL and metadata. The TTL is
// also how long a dead worker keeps its share.
//
// Run waits through outages of the store. It returns only after every call of serve has
// returned. Its error is ctx's, or one that waiting cannot cure, such as
// [locker.ErrInvalid], [locker.ErrRefused] or [locker.ErrClosed]. It needs shared holds,
// so on a quorum it returns [errors.ErrUnsupported].
func Run(ctx context.Context, locks *locker.Client, group string, keys []string,
	serve func(ctx context.Context, key string) error, opts ...locker.LockOption,
) error {
	keys = slices.Compact(slices.Sorted(slices.Values(keys)))
	switch {
	case locks == nil:
		return invalid("the client is nil")
	case serve == nil:
		return invalid("the function for the shards is nil")
	}
	asked, err := check(group, keys, opts)
	if err != nil {
		return err
	}
	w := &worker{
		locks: locks, keys: keys, serve: serve, shards: make(map[int]*shard),
		opts:  append(withoutLimits(locker.Exclusive()), opts...),
		group: newMembership(locks, group+groupSuffix, keys, asked.TTL),
	}
	return w.run(ctx)
}

// withoutLimits returns options that override all of a client's defaults but its TTL and metadata.
func withoutLimits(mode locker.LockOption) []locker.LockOption {
	return []locker.LockOption{mode, locker.WithRenewal(), locker.WithWait(math.MaxInt64), locker.WithMinHold(0), locker.WithMaxHold(0)}
}

// check returns what the options ask for, or an error if a worker cannot be run with
// these arguments.
func check(group string, keys []string, opts []locker.LockOption) (asked locker.Request, _ error) {
	switch {
	case group == "":
		return asked, invalid("a group needs a name")
	case len(keys) == 0 || len(keys) > maxShards:
		return asked, invalid(fmt.Sprintf("%d keys; a group has 1 to %d", len(keys), maxShards))
	case slices.Contains(keys, group+groupSuffix):
		return asked, invalid(fmt.Sprintf("%.100q is the group's own key, and cannot be a shard's", group+groupSuffix))
	}

	// Have a client on a memory store validate the keys and options. A mistake then shows
	// before the worker joins, whichever shards it would be given. The context has ended, so
	// nothing is locked.
	judge := locker.New(memory.New())
	defer judge.Close()
	ended, end := context.WithCancel(context.Background())
	end()
	for some := range slices.Chunk(append([]string{group + groupSuffix}, keys...), maxLockAllKeys) {
		if _, err := judge.LockAll(ended, some, opts...); errors.Is(err, locker.ErrInvalid) {
			return asked, err
		}
	}

	for _, opt := range opts {
		opt(&asked)
	}
	if asked.Shared || asked.Permits != 0 {
		return asked, invalid("Shared and WithPermits would give a shard several workers")
	}
	return asked, nil
}

func invalid(reason string) error { return fmt.Errorf("%w: %s", locker.ErrInvalid, reason) }
