package redisstore_test

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
)

func TestADistantServerWithFewPermitsToRenewGrantsMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const trip, weight = 60 * time.Millisecond, 40
		store := redisstore.New(&wire{delay: func([]redisstore.Command) time.Duration { return trip }})
		var renewals sync.WaitGroup
		defer renewals.Wait()
		for range 40 {
			time.Sleep(trip / 3)
			renewals.Go(func() {
				assert.NoError(t, store.Extend(t.Context(), backend.ExtendRequest{Key: "job", Token: "T", TTL: ttl, Weight: weight}))
			})
		}
		req := request("job", "U")
		req.Mode, req.Weight = backend.Mode{Permits: backend.MaxWeight}, weight
		_, err := store.Acquire(t.Context(), req)
		require.NotErrorIs(t, err, backend.ErrNotApplied)
	})
}

func TestNoHeavyLeaseIsGrantedWhileRenewalsHaveNoBreak(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const leases, cost = 100, 10 * time.Millisecond
		conn := &wire{delay: func(cmds []redisstore.Command) time.Duration { return time.Duration(len(cmds)) * cost }}
		store := redisstore.New(conn)

		// The lease that is asked for last has the least time left.
		reqs := make([]backend.ExtendRequest, leases)
		for i := range reqs {
			reqs[i] = backend.ExtendRequest{Key: "job" + strconv.Itoa(i), Token: "T", TTL: ttl, Weight: backend.MaxWeight, Left: ttl - time.Duration(i)*time.Millisecond}
		}
		var mu sync.Mutex
		var renewed []int
		store.Features().Batch.Extend(t.Context(), reqs, func(i int, err error) {
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				renewed = append(renewed, i)
			}
		})
		time.Sleep(leases * cost / 3)

		acquire := func(ctx context.Context, weight int) error {
			req := request("job", "U")
			req.Mode, req.Weight = backend.Mode{Permits: backend.MaxWeight}, weight
			_, err := store.Acquire(ctx, req)
			return err
		}
		err := acquire(t.Context(), backend.MaxWeight)
		require.ErrorIs(t, err, backend.ErrNotApplied)
		require.ErrorContains(t, err, "too busy to renew")
		require.NotErrorIs(t, acquire(t.Context(), 1), backend.ErrNotApplied, "a light lease is asked for")

		time.Sleep(leases * cost)
		require.NotErrorIs(t, acquire(t.Context(), backend.MaxWeight), backend.ErrNotApplied)
		mu.Lock()
		defer mu.Unlock()
		require.Len(t, renewed, leases)
		assert.Less(t, slices.Index(renewed, leases-1), 2)
	})
}
