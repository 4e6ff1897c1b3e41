package redisstore_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
)

// These tests cover how heartbeats hand out due keys, and how a store advances them.

func TestAWakeUpKeepsEveryByteOfItsKeyWhileKeysAreDue(t *testing.T) {
	g := startGolden(t)
	g.takes(job("ALICE", "", exclusive))
	g.isRefused(waiter("HOME", "BOB"))
	var wakes []backend.Wake
	for i, key := range []string{"a\x00b", " k 1 1 \n{}%s ", strings.Repeat("\xff", 16384)} {
		holder := request(key, "H"+strconv.Itoa(i))
		g.takes(holder)
		g.isRefused(waitingAt("HOME", request(key, "W"+strconv.Itoa(i))))
		g.keepPlaces()
		require.NoError(t, g.Release(t.Context(), backend.ReleaseRequest{Key: key, Token: holder.Token}))
		g.pass(5 * time.Second)

		wakes = g.beat("HOME", wakes...).Wakes
		require.Len(t, wakes, 1)
		assert.Equal(t, key, wakes[0].Key)
	}
}
