package redisstore_test

import (
	_ "embed"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
)

// These tests run the first release's script on what it knows nothing of.

//go:embed testdata/first_release.lua
var firstScript string

const oldQueue = "app:__locker:{239}:queue:job"

// firstRelease is a client of that release. Its modes are 0 for exclusive, -1
// for shared, or a number of permits.
type firstRelease struct{ g golden }

func (old firstRelease) run(letter string, keys []string, args ...any) string {
	t := old.g.t
	t.Helper()
	code := fmt.Sprintf("%s%d%d", letter, len(keys), len(args))
	args = append([]any{"app:__locker:", time.Now().UnixMicro(), code}, args...)
	line, err := old.g.server.Admin.Eval(t.Context(), firstScript, append([]string{v1Counter}, keys...), args...).Text()
	require.NoError(t, err)
	require.False(t, strings.HasPrefix(line, "E "), line)
	return line
}

func (old firstRelease) acquire(token string, mode int, record ...string) string {
	old.g.t.Helper()
	keys := append([]string{v1Lock, oldQueue, "app:__locker:{239}:gone:" + token}, record...)
	return old.run("A", keys, token, fmt.Sprintf("60000 %d 0 0 OLD:", mode))
}

func (old firstRelease) takes(token string, mode int) int64 {
	old.g.t.Helper()
	fence, err := strconv.ParseInt(old.acquire(token, mode), 10, 64)
	require.NoError(old.g.t, err, token)
	return fence
}

func (old firstRelease) isRefused(token string, mode int) {
	old.g.t.Helper()
	require.Regexp(old.g.t, "^[BP] ", old.acquire(token, mode), token)
}

func (old firstRelease) releases(token string) {
	old.g.t.Helper()
	require.Equal(old.g.t, "K", old.run("r", []string{v1Lock, oldQueue}, token))
}

func TestTheFirstReleaseCountsAWeight(t *testing.T) {
	g := startGolden(t)
	old := firstRelease{g}
	fence := g.takes(permits("HEAVY", 4, 3))
	old.takes("A", 4)
	old.isRefused("B", 4)
	require.NoError(t, g.extend("HEAVY", fence))
	old.isRefused("B", 4)
	assert.Contains(t, old.run("I", []string{v1Lock, oldQueue}), strconv.FormatInt(fence, 10))

	g.releases("HEAVY")
	for _, token := range []string{"B", "C", "D"} {
		old.takes(token, 4)
	}
}

func TestTheFirstReleaseKeepsWithinTheLeastLimit(t *testing.T) {
	g := startGolden(t)
	old := firstRelease{g}
	old.takes("A", 3)
	g.takes(resizable("WIDE", 5))
	g.takes(resizable("WIDER", 9))
	g.isRefused(resizable("FOURTH", 9)) // the old holder's limit
	g.releases("WIDER", "WIDE")

	g.takes(resizable("NARROW", 2))
	old.isRefused("B", 3)
	old.isRefused("C", 2)
	g.releases("NARROW")
	old.takes("B", 3)

	g.takes(resizable("WIDE", 5))
	old.releases("A")
	old.releases("B")
	assert.Equal(t, 5, inspect(t, g).Permits)
}

func TestTheFirstReleaseReadsBesideADowngradedLease(t *testing.T) {
	g := startGolden(t)
	old := firstRelease{g}
	fence := g.takes(job("ALICE", "", exclusive))
	require.NoError(t, g.Features().Downgrade(t.Context(), backend.DowngradeRequest{Key: "job", Token: "ALICE", Fence: fence}))

	assert.Greater(t, old.takes("READER", -1), fence)
	assert.Equal(t, fence, g.takes(job("ALICE", "", exclusive)), "a late copy")
	assert.Equal(t, backend.KindShared, inspect(t, g).Kind)
	old.releases("READER")
	old.isRefused("WRITER", 0)
	g.releases("ALICE")
	old.takes("WRITER", 0)
}

func TestTheFirstReleaseSharesRecordsButNoValues(t *testing.T) {
	g := startGolden(t)
	old := firstRelease{g}
	g.takes(onceValue("ALICE"))
	g.release(backend.ReleaseRequest{Token: "ALICE", Remember: ttl, Value: "stale"})
	assert.Equal(t, "D", old.acquire("BOB", 0, v1Record))

	g.server.Do("DEL", v1Record)
	old.takes("BOB", 0)
	require.Equal(t, "K", old.run("R", []string{v1Lock, oldQueue, v1Record}, "BOB", 0, 60000))
	assert.Empty(t, acquire(t, g, onceValue("CAROL"), backend.Done).Value)
}

func TestTheFirstReleaseFencesAboveWhatIsReserved(t *testing.T) {
	g := startGolden(t)
	g.server.Do("DEL", v1Counter)
	fence := g.takes(job("ALICE", "", exclusive))
	last, err := g.Features().Reserve(t.Context(), backend.ReserveRequest{Key: "job", Token: "ALICE", Fence: fence})
	require.NoError(t, err)
	assert.GreaterOrEqual(t, last, fence+backend.ReserveLead.Microseconds())
	assert.Equal(t, strconv.FormatInt(last, 10), g.server.Do("GET", v1Counter).Val())
	g.releases("ALICE")
	assert.Greater(t, firstRelease{g}.takes("BOB", 0), last)
}
