package redisstore_test

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/redisv9"
)

// COUNT is only a hint to SCAN, and miniredis answers with every key at once.
func TestListTakesAPageOfAnySize(t *testing.T) {
	const count = 3_000
	store := redisv9.New(dial(t, miniredis.RunT(t).Addr()).WithTimeout(time.Minute))
	reqs, want := make([]backend.AcquireRequest, count), make([]string, count)
	for i := range reqs {
		want[i] = strconv.Itoa(count + i)
		reqs[i] = request(want[i], "T")
	}
	acquireBatch(t, store, reqs, backend.Granted)

	page, err := store.Features().List(t.Context(), backend.ListRequest{})
	require.NoError(t, err)
	var got []string
	for _, state := range page.States {
		got = append(got, state.Key)
	}
	slices.Sort(got)
	assert.Equal(t, want, got)
}
