package byname_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/memory"
	"github.com/locker/locker/byname"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	prefix = "lock:"
	name   = "job"
	key    = prefix + name
)

// store counts its acquires and releases, and can make releases hang.
type store struct {
	*memory.Backend
	requests atomic.Int64
	hanging  atomic.Bool
}

func (s *store) Acquire(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	s.requests.Add(1)
	return s.Backend.Acquire(ctx, req)
}

func (s *store) Release(ctx context.Context, req backend.ReleaseRequest) error {
	s.requests.Add(1)
	if s.hanging.Load() {
		<-ctx.Done()
		return ctx.Err()
	}
	return s.Backend.Release(ctx, req)
}

// scene is clients of one store, in fake time.
type scene struct {
	*testing.T
	store *store
}

// simulate runs test as a subtest.
func simulate(t *testing.T, title string, test func(scene)) {
	t.Run(title, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(scene{t, &store{Backend: memory.New()}}) })
	})
}

func (s scene) client(opts ...locker.Option) *locker.Client {
	locks := locker.New(s.store, opts...)
	s.Cleanup(func() { assert.NoError(s, locks.Close()) })
	return locks
}

// names returns a Locker that has a client of its own.
func (s scene) names(opts ...locker.LockOption) *byname.Locker {
	return byname.New(s.client(), prefix, opts...)
}

func (s scene) lock(names *byname.Locker) {
	s.Helper()
	require.NoError(s, names.Lock(s.Context(), name))
}

func (s scene) unlock(names *byname.Locker) {
	s.Helper()
	require.NoError(s, names.Unlock(s.Context(), name))
}

// lockAndLose leaves names with a holder whose lease is known to be lost.
func (s scene) lockAndLose(names *byname.Locker) {
	s.Helper()
	s.lock(names)
	s.store.Lose(key)
	<-names.Context(name).Done()
}

// start calls Lock in the background, and returns once that has ended or is waiting.
func start(ctx context.Context, names *byname.Locker) <-chan error {
	result := make(chan error, 1)
	go func() { result <- names.Lock(ctx, name) }()
	synctest.Wait()
	return result
}

// kind returns how the store says that the key is held.
func (s scene) kind() locker.Kind {
	s.Helper()
	synctest.Wait()
	info, err := s.client().Inspect(s.Context(), key)
	require.NoError(s, err)
	return info.Kind
}
