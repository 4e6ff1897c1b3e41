// Package workload has the work that the benchmarks give to a lock library, whether this one
// or a peer.
package workload

import (
	"context"
	"testing"
	"time"

	"github.com/locker/locker"
	"github.com/locker/locker/internal/testkit/adapters"
)

// Lock waits for key until ctx ends, and returns the function that unlocks it.
type Lock func(ctx context.Context, key string) (unlock func() error, err error)

// Work is what a benchmark does with a subject.
type Work func(b *testing.B, s Subject, server adapters.Config)

// Subject is a lock library on one Redis client.
type Subject struct {
	Library, Client string
	// Open connects anew, until the benchmark's clean-up.
	Open func(tb testing.TB, server adapters.Config) Lock
}

// Name is the subject's part of a benchmark's name.
func (s Subject) Name() string { return "library=" + s.Library + "/client=" + s.Client }

// Ours returns this library, with its default options, on each adapter.
func Ours() []Subject { return ours("locker") }

// OursWithLocalHandOff is [Ours] with turns of 10 ms.
func OursWithLocalHandOff() []Subject {
	return ours("locker-local", locker.WithLocalHandOff(10*time.Millisecond))
}

func ours(library string, opts ...locker.Option) []Subject {
	var all []Subject
	for _, a := range adapters.All {
		all = append(all, Subject{library, a.Name, func(tb testing.TB, server adapters.Config) Lock {
			locks := Client(tb, a, server, opts...)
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
func Client(tb testing.TB, a adapters.Adapter, server adapters.Config, opts ...locker.Option) *locker.Client {
	locks := locker.New(a.Open(tb, server), opts...)
	tb.Cleanup(func() { _ = locks.Close() })
	return locks
}
