package quorum_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/quorum"
	"github.com/locker/locker/conformance"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/faultproxy"
	"github.com/locker/locker/internal/testkit/redistest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const key = "stock:42"

// servers are three real ones, each behind a proxy and with an adapter of its own.
type servers struct {
	redis   []*redistest.Server
	proxies []*faultproxy.Proxy
}

func startServers(t *testing.T) servers {
	var s servers
	for range adapters.All[:3] {
		server := redistest.Start(t)
		s.redis, s.proxies = append(s.redis, server), append(s.proxies, faultproxy.Start(t, server.Addr))
	}
	return s
}

func (s servers) quorum(t *testing.T, opts ...quorum.Option) *quorum.Backend {
	var nodes []backend.Backend
	for i, adapter := range adapters.All[:3] {
		nodes = append(nodes, adapter.Open(t, adapters.Config{Addr: s.proxies[i].Addr}))
	}
	q, err := quorum.New(nodes, opts...)
	require.NoError(t, err)
	return q
}

func (s servers) client(t *testing.T) *locker.Client {
	locks := locker.New(s.quorum(t))
	t.Cleanup(func() { _ = locks.Close() })
	return locks
}

// awaitKey waits until the key is on every server, or on none.
func (s servers) awaitKey(t *testing.T, present bool) {
	t.Helper()
	for i, server := range s.redis {
		require.Eventually(t, func() bool {
			n, err := server.Admin.Exists(t.Context(), key).Result()
			return err == nil && present == (n == 1)
		}, 20*time.Second, 10*time.Millisecond, "server %d", i)
	}
}

func TestConformanceOnMixedAdapters(t *testing.T) {
	t.Parallel()
	q := startServers(t).quorum(t)
	conformance.Run(t, func(*testing.T) backend.Backend { return q })
}

func TestPromptWithOneSilentServer(t *testing.T) {
	t.Parallel()
	for silent, adapter := range adapters.All[:3] {
		t.Run(adapter.Name, func(t *testing.T) {
			t.Parallel()
			s := startServers(t)
			// With these timeouts, waiting for the silent server would outlast the test.
			locks := locker.New(s.quorum(t, quorum.WithTimeout(time.Hour)), locker.WithOperationTimeout(time.Hour))
			defer locks.Close()
			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
			defer cancel()
			s.proxies[silent].Silence()
			defer s.proxies[silent].Unsilence()

			done := make(chan error, 1)
			go func() {
				done <- locks.Do(ctx, key, func(ctx context.Context) error {
					if _, err := locks.TryLock(t.Context(), key); !errors.Is(err, locker.ErrBusy) {
						return errors.Join(errors.New("a second caller was not told that the key is busy"), err)
					}
					return locker.FromContext(ctx).Extend(ctx, time.Minute)
				})
			}()
			select {
			case err := <-done:
				require.NoError(t, err)
			case <-ctx.Done():
				require.Fail(t, "the lock waits for the silent server")
			}
			s.awaitKey(t, false)
		})
	}
}

func TestRepairOutlastsRollingRestartsOfServers(t *testing.T) {
	t.Parallel()
	s := startServers(t)
	holder, rival := s.client(t), s.client(t)
	lock, err := holder.Lock(t.Context(), key, locker.WithTTL(time.Minute), locker.WithMetadata("holder"))
	require.NoError(t, err)
	s.awaitKey(t, true)

	for _, server := range s.redis {
		server.Restart()
		// The first requests may meet connections that the restart has closed.
		require.Eventually(t, func() bool {
			return lock.Extend(t.Context(), time.Minute) == nil && server.Admin.Exists(t.Context(), key).Val() == 1
		}, 20*time.Second, 10*time.Millisecond)
		var busy *locker.BusyError
		require.Eventually(t, func() bool {
			_, err := rival.TryLock(t.Context(), key)
			return !errors.Is(err, locker.ErrUnavailable) && assert.ErrorAs(t, err, &busy)
		}, 20*time.Second, 10*time.Millisecond)
		assert.Equal(t, "holder", busy.Holder.Metadata)
	}
	require.NoError(t, lock.Extend(t.Context(), time.Minute), "no server has the lease that was first granted")
	require.NoError(t, lock.Unlock())
	s.awaitKey(t, false)

	next, err := rival.Lock(t.Context(), key)
	require.NoError(t, err)
	assert.Greater(t, next.Fence(), lock.Fence())
	require.NoError(t, next.Unlock())
}

func TestToldWhenServersRestartFasterThanRenewal(t *testing.T) {
	t.Parallel()
	s := startServers(t)
	lock, err := s.client(t).Lock(t.Context(), key, locker.WithTTL(6*time.Second))
	require.NoError(t, err)
	s.awaitKey(t, true)

	// No renewal can repair the first before the second has restarted.
	s.proxies[0].Down()
	s.redis[0].Restart()
	s.redis[1].Restart()
	s.proxies[0].Up()
	select {
	case <-lock.Context().Done():
	case <-time.After(30 * time.Second):
	}
	require.ErrorIs(t, context.Cause(lock.Context()), locker.ErrLost)
	assert.ErrorIs(t, lock.Unlock(), locker.ErrLost)
}
