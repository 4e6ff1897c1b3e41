package quorum_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/quorum"
)

func TestNothingIsRememberedForGood(t *testing.T) {
	for name, test := range map[string]struct {
		run    func(*fleet)
		within time.Duration
	}{
		"a released hold": {func(f *fleet) {
			f.grant("a")
			require.NoError(f.t, f.release("a"))
		}, 0},
		"a hold that lapses": {func(f *fleet) { f.grant("a") }, ttl + 2*timeout},
		"a refused token": {func(f *fleet) {
			f.plant(0, "other", 0)
			f.plant(1, "other", 0)
			_, err := f.acquire("a")
			require.NoError(f.t, err)
		}, 2 * timeout},
		"a release that never gets through": {func(f *fleet) {
			f.grant("a")
			f.set(fault{delay: forever})
			require.NoError(f.t, f.release("a"))
		}, 30 * time.Second},
		"a renewal that overtakes the release": {func(f *fleet) {
			f.grant("a")
			f.set(fault{delay: time.Second}, fault{delay: time.Second}, fault{delay: time.Second})
			go func() { assert.NoError(f.t, f.release("a")) }()
			f.set()
			require.NoError(f.t, f.Extend(f.t.Context(), backend.ExtendRequest{Key: key, Token: "a", TTL: forever}))
		}, 2 * timeout},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 3, func(t *testing.T, f *fleet) {
				test.run(f)
				time.Sleep(test.within)
				synctest.Wait()
				assert.Zero(t, f.Remembered())
			})
		})
	}
}

func TestResendsOfReleasesAreBounded(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, f *fleet) {
		const limit = 1024
		f.set(fault{replyErr: errCut})
		for i := range limit + 10 {
			_, err := f.Acquire(t.Context(), backend.AcquireRequest{Key: fmt.Sprint(i), Token: "a", TTL: ttl})
			require.NoError(t, err)
			synctest.Wait()
			require.NoError(t, f.Release(t.Context(), backend.ReleaseRequest{Key: fmt.Sprint(i), Token: "a"}))
		}
		synctest.Wait()
		assert.Equal(t, limit, f.Remembered())
	})
}

// frozen is a node as a process sees it that is frozen during each acquire.
type frozen struct{ backend.Backend }

func (n frozen) Acquire(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	defer time.Sleep(3 * timeout)
	return n.Backend.Acquire(ctx, req)
}

func TestRepairAfterAPauseDuringTheAcquire(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, f *fleet) {
		var err error
		f.Backend, err = quorum.New([]backend.Backend{frozen{f.nodes[0]}, frozen{f.nodes[1]}, frozen{f.nodes[2]}})
		require.NoError(t, err)
		fence := f.grant("a")
		synctest.Wait()
		f.nodes[0].restart()
		require.NoError(t, f.extend(fence))
		assert.Equal(t, []string{"a", "a", "a"}, f.holders())
	})
}
