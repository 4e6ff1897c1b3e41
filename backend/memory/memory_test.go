package memory

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
)

func acquire(t *testing.T, b *Backend, req backend.AcquireRequest) backend.AcquireResult {
	t.Helper()
	req.TTL = time.Second
	res, err := b.Acquire(t.Context(), req)
	require.NoError(t, err)
	return res
}

func TestLoseDropsHoldersAndKeepsTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New()
		waiter := backend.AcquireRequest{Key: "k", Token: "waiter", Place: backend.Place{Address: "a", Attempt: 1}}
		first := acquire(t, b, backend.AcquireRequest{Key: "k", Token: "holder"})
		acquire(t, b, backend.AcquireRequest{Key: "other", Token: "bystander"})
		acquire(t, b, waiter)

		b.Lose("k")
		b.Lose("never locked")

		require.ErrorIs(t, b.Extend(t.Context(), backend.ExtendRequest{Key: "k", Token: "holder", TTL: time.Second}), backend.ErrLost)
		require.NoError(t, b.Extend(t.Context(), backend.ExtendRequest{Key: "other", Token: "bystander", TTL: time.Second}))
		assert.Equal(t, backend.Busy, acquire(t, b, backend.AcquireRequest{Key: "k", Token: "newcomer"}).Outcome)
		assert.Greater(t, acquire(t, b, waiter).Fence, first.Fence)
	})
}

func TestSetErrorFailsEveryOperationAndChangesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, ctx, down := New(), t.Context(), errors.New("down")
		f := b.Features()
		acquire(t, b, backend.AcquireRequest{Key: "k", Token: "holder"})
		before, err := f.Inspect(ctx, backend.InspectRequest{Key: "k"})
		require.NoError(t, err)

		b.SetError(down)
		_, acquired := b.Acquire(ctx, backend.AcquireRequest{Key: "k", Token: "holder", TTL: time.Hour})
		_, transferred := f.Transfer(ctx, backend.TransferRequest{Key: "k", From: "holder", To: "heir", TTL: time.Hour})
		_, inspected := f.Inspect(ctx, backend.InspectRequest{Key: "k"})
		assert.Equal(t, []error{down, down, down, down, down, down}, []error{
			acquired, transferred, inspected,
			b.Extend(ctx, backend.ExtendRequest{Key: "k", Token: "holder", TTL: time.Hour}),
			b.Release(ctx, backend.ReleaseRequest{Key: "k", Token: "holder"}),
			f.Break(ctx, backend.BreakRequest{Key: "k", Version: before.Version}),
		})

		b.SetError(nil)
		after, err := f.Inspect(ctx, backend.InspectRequest{Key: "k"})
		require.NoError(t, err)
		assert.Equal(t, before, after)
	})
}

func TestAnEndedContextAppliesNothing(t *testing.T) {
	b := New()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := b.Acquire(ctx, backend.AcquireRequest{Key: "k", Token: "t", TTL: time.Hour})
	require.ErrorIs(t, err, context.Canceled)
	require.ErrorIs(t, err, backend.ErrNotApplied)
	assert.Empty(t, b.keys)
}

func TestFencesRiseAcrossARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		before := acquire(t, New(), backend.AcquireRequest{Key: "k", Token: "t"})
		time.Sleep(time.Millisecond)
		assert.Greater(t, acquire(t, New(), backend.AcquireRequest{Key: "k", Token: "t"}).Fence, before.Fence)
	})
}

func TestStorageDoesNotGrowWithNames(t *testing.T) {
	holdAnd := func(release backend.ReleaseRequest) func(*testing.T, *Backend, string) {
		return func(t *testing.T, b *Backend, key string) {
			acquire(t, b, backend.AcquireRequest{Key: key, Token: "t"})
			release.Key, release.Token = key, "t"
			require.NoError(t, b.Release(t.Context(), release))
		}
	}
	for name, use := range map[string]func(*testing.T, *Backend, string){
		"released":   holdAnd(backend.ReleaseRequest{}),
		"tombstone":  holdAnd(backend.ReleaseRequest{Tombstone: true}),
		"lingering":  holdAnd(backend.ReleaseRequest{Linger: time.Second}),
		"remembered": holdAnd(backend.ReleaseRequest{Remember: time.Second}),
		"dead holder and waiter": func(t *testing.T, b *Backend, key string) {
			acquire(t, b, backend.AcquireRequest{Key: key, Token: "t"})
			acquire(t, b, backend.AcquireRequest{Key: key, Token: "w", Place: backend.Place{Address: "a", Attempt: 1}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := New()
				for i := range 20 * minSweepInterval {
					use(t, b, strconv.Itoa(i))
					time.Sleep(time.Second)
				}
				assert.Less(t, max(len(b.keys), len(b.due)), minSweepInterval)
			})
		})
	}
}

func TestSweepKeepsWhatIsAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, ctx := New(), t.Context()
		acquire(t, b, backend.AcquireRequest{Key: "held", Token: "t"})
		acquire(t, b, backend.AcquireRequest{Key: "done", Token: "t"})
		require.NoError(t, b.Release(ctx, backend.ReleaseRequest{Key: "done", Token: "t", Remember: time.Hour, Tombstone: true}))
		for i := range 2 * minSweepInterval {
			acquire(t, b, backend.AcquireRequest{Key: strconv.Itoa(i), Token: "t"})
		}
		assert.Equal(t, backend.Busy, acquire(t, b, backend.AcquireRequest{Key: "held", Token: "u"}).Outcome)
		assert.Equal(t, backend.Busy, acquire(t, b, backend.AcquireRequest{Key: "done", Token: "t"}).Outcome)
		assert.Equal(t, backend.Done, acquire(t, b, backend.AcquireRequest{Key: "done", Token: "u", Once: true}).Outcome)
	})
}

func TestAListenerLeavesNothingBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var wakes []backend.Wake
		b.Features().Listen(ctx, "a", func(w backend.Wake) { wakes = append(wakes, w) })
		assert.Equal(t, []backend.Wake{{}}, wakes)
		assert.Empty(t, b.listeners)
	})
}
