package quorum_test

import (
	"context"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/testkit/goroutines"
)

// extendInBatch is fleet.extend through Features.Batch.
func (f *fleet) extendInBatch(fence int64) error {
	answers := make(chan error, 2)
	f.Features().Batch.Extend(f.t.Context(), []backend.ExtendRequest{{Key: key, Token: "a", TTL: ttl, Fence: fence}},
		func(_ int, err error) { answers <- err })
	return <-answers
}

func TestABatchIsJudgedAsExtendIs(t *testing.T) {
	slow := fault{delay: time.Second}
	for name, test := range map[string]struct {
		emptied int // nodes, from the first
		faults  []fault
		want    error
		takes   time.Duration
		holders []string
	}{
		"a silent node":                     {faults: []fault{{delay: forever}}, holders: []string{"a", "a", "a"}},
		"an empty node, heard early":        {emptied: 1, faults: []fault{{}, slow}, takes: time.Second, holders: []string{"a", "a", "a"}},
		"an empty node, heard late":         {emptied: 1, faults: []fault{slow}, holders: []string{"a", "a", "a"}},
		"two empty nodes":                   {emptied: 2, want: backend.ErrLost, holders: []string{"-", "-", "a"}},
		"an empty node and one that is cut": {emptied: 1, faults: []fault{{}, {err: errCut}}, want: errCut, holders: []string{"-", "a", "a"}},
		"two refusals":                      {faults: []fault{{err: errRefused}, {err: errRefused}}, want: backend.ErrRefused, holders: []string{"a", "a", "a"}},
	} {
		t.Run(name, func(t *testing.T) {
			for _, extend := range []func(*fleet, int64) error{(*fleet).extend, (*fleet).extendInBatch} {
				inBubble(t, 3, func(t *testing.T, f *fleet) {
					fence := f.grant("a")
					f.set(test.faults...)
					for _, n := range f.nodes[:test.emptied] {
						n.restart()
					}
					require.ErrorIs(t, extend(f, fence+1), backend.ErrLost)
					assert.Equal(t, test.takes, took(func() { require.ErrorIs(t, extend(f, fence), test.want) }))
					time.Sleep(2 * timeout)
					assert.Equal(t, test.holders, f.holders())
				})
			}
		})
	}
}

func TestManyLocksOutlastASilentNodeOnFewGoroutines(t *testing.T) {
	const count = 2_000
	inBubble(t, 3, func(t *testing.T, f *fleet) {
		before, locks := goroutines.Count(), f.client()
		held := make([]*locker.Lock, count)
		for i := range held {
			var err error
			held[i], err = locks.Lock(t.Context(), strconv.Itoa(i), locker.WithTTL(10*time.Second))
			require.NoError(t, err)
		}
		f.set(fault{delay: forever}, fault{delay: 100 * time.Millisecond}, fault{delay: 100 * time.Millisecond})
		most := 0
		for range 300 {
			time.Sleep(50 * time.Millisecond)
			most = max(most, goroutines.Count()-before)
		}
		assert.Less(t, most, count/10)
		f.set()
		for _, lock := range held {
			require.NoError(t, context.Cause(lock.Context()))
			require.NoError(t, lock.Unlock())
		}
		synctest.Wait()
	})
}
