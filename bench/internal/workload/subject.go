// Package workload is the work that the benchmarks give to a lock, whoever
// wrote it.
package workload

import (
	"context"
	"testing"

	"github.com/locker/locker"
	"github.com/locker/locker/internal/adapters"
)

// Lock waits for key until ctx ends, and returns the function that unlocks it.
type Lock func(ctx context.Context, key string) (unlock func() error, err error)

// Subject is a lock library on one Redis client.
type Subject struct {
	Library, Client string
	// Open connects anew, until the benchmark's clean-up.
	Open func(tb testing.TB, server adapters.Config) Lock
}

// Name is the subject's part of a benchmark's name.
func (s Subject) Name() string { return "library=" + s.Library + "/client=" + s.Client }

// Ours returns this library, with its default options, on each adapter.
func Ours() []Subject {
	var all []Subject
	for _, a := range adapters.All {
		all = append(all, Subject{"locker", a.Name, func(tb testing.TB, server adapters.Config) Lock {
			locks := Client(tb, a, server)
			return func(ctx context.Context, key string) (func() error, error) {
				lock, err := locks.Lock(ctx, key)
				if err != nil {
					return nil, err
				}
				return lock.Unlock, nil
			}
		}})
	}
	return all
}

// Client returns a client that lasts until the benchmark's clean-up.
func Client(tb testing.TB, a adapters.Adapter, server adapters.Config) *locker.Client {
	locks := locker.New(a.Open(tb, server))
	tb.Cleanup(func() { _ = locks.Close() })
	return locks
}
