//go:build unix

package main

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/cmd/lockctl/internal/exit"
	"github.com/locker/locker/internal/testkit/faultproxy"
	"github.com/locker/locker/internal/testkit/redistest"
)

func TestListDoesNotReadCachedValues(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := siteAt(t, server.Addr)
	hold(t, s.locks, "k")
	for i := range 8 {
		server.Do("SET", fmt.Sprint("page:", i), strings.Repeat("x", 512<<10), "EX", 3600)
	}
	// The slow log, at this threshold, has every command, a script's too.
	server.Do("CONFIG", "SET", "slowlog-max-len", 10000)
	server.Do("CONFIG", "SET", "slowlog-log-slower-than", 0)
	assert.Equal(t, []string{"k"}, s.listed())

	entries, err := server.Admin.SlowLogGet(t.Context(), 10000).Result()
	require.NoError(t, err)
	var onPages []string
	for _, entry := range entries {
		if strings.Contains(strings.Join(entry.Args, " "), " page:") {
			onPages = append(onPages, strings.ToUpper(entry.Args[0]))
		}
	}
	require.NotEmpty(t, onPages)
	assert.NotContains(t, onPages, "GET")
	assert.NotContains(t, onPages, "MGET")
}

func TestLeastACLWithScanServesEveryCommand(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile("../../docs/deployment.md")
	require.NoError(t, err)
	rules := regexp.MustCompile("<!-- least ACL -->\\s*```text([^`]*)").FindSubmatch(manual)
	require.NotNil(t, rules)
	var command []any
	for word := range strings.FieldsSeq(string(rules[1]) + " +scan") {
		command = append(command, word)
	}
	server := redistest.Start(t)
	server.Do(command...)

	s := &site{t: t, url: "app:secret@" + server.Addr, env: []string{"LOCKCTL_PREFIX=locks:"}}
	s.excludes()
	assert.Equal(t, "ran\n", s.output(runArgs("echo ran", "--once=1h")...))
	assert.Equal(t, "forgot k\n", s.output("forget", "k"))
	found := s.doctor(0)
	assert.Equal(t, []string{"ok", "ok"}, []string{found["permissions"].Status, found["wake-ups"].Status})

	server.Do("ACL", "SETUSER", "app", "-scan")
	s.fails(exit.Unavailable, "+scan", "list")
}

func TestWaitersUnderAPrefixThatWasNotGivenAreCounted(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.locks = s.withPrefix("app:locks:")
	hold(t, s.locks, "k")
	s.start("true", "--prefix=app:locks:")
	s.awaitWaiters(1)

	list, inspect := s.lockctl("list", "--json", "app:*"), s.lockctl("inspect", "--json", "app:locks:k")
	assert.Equal(t, 1, decode[[]record](t, list.stdout)[0].Waiters)
	assert.Equal(t, 1, decode[record](t, inspect.stdout).Waiters)
	assert.Len(t, decode[[]record](t, s.lockctl("list", "--waiters", "--json").stdout)[0].Queue, 1)
	assert.Contains(t, list.stderr, `prefix "app:locks:"; give it as --prefix`)
}

func TestMinimumHoldAfterTheJobIsShownAsReleased(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	assert.NotContains(t, s.output(runArgs(`"$LOCKCTL" inspect k`, "--min-hold=1h")...), "released")
	assert.Regexp(t, `\nk +exclusive .* released +host=`, s.output("inspect", "k"))
	assert.True(t, decode[[]record](t, s.output("list", "--json"))[0].Holders[0].Released)
}

func TestHeldForIsKnownOnlyOfAFenceThatIsATime(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	held, known := heldFor(locker.Holder{Fence: now.Add(-time.Hour).UnixMicro()}, now)
	assert.True(t, known)
	assert.Equal(t, time.Hour, held)
	for _, fence := range []int64{0, 42, now.Add(time.Hour).UnixMicro()} {
		_, known := heldFor(locker.Holder{Fence: fence}, now)
		assert.False(t, known, fence)
	}
}

func TestInspectShowsWaitersInOrder(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	hold(t, s.locks, "k")
	assert.Contains(t, s.output("inspect", "--waiters", "--json", "k"), `"queue": []`)
	s.start("true", "--label=first", "--shared")
	s.awaitWaiters(1)
	s.start("true", "--label=second", "--permits=2")
	s.awaitWaiters(2)

	assert.Regexp(t, `\n\nPLACE +WANTS +WAITED +WAITER\n1 +shared +\d+s +host=.*label=first\n2 +permits\(1/2\) +\d+s +host=.*label=second\n$`,
		s.output("inspect", "--waiters", "k"))
	queue := decode[record](t, s.output("inspect", "--waiters", "--json", "k")).Queue
	require.Len(t, queue, 2)
	assert.Equal(t, waiterRecord{Kind: "permits", Permits: 2, Waited: queue[1].Waited, Metadata: queue[1].Metadata}, queue[1])
	assert.Greater(t, queue[0].Waited, queue[1].Waited)
}

func TestListNamesWhoHoldsAndWhoWaitsInADeadlock(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	var waits sync.WaitGroup
	t.Cleanup(waits.Wait)
	hold(t, s.locks, "calm")
	for _, key := range []string{"k", "j"} {
		hold(t, s.locks, key)
		waits.Go(func() { _ = s.locks.Do(t.Context(), key, func(context.Context) error { return nil }) })
		require.Eventually(t, func() bool {
			queue, err := s.locks.Waiters(t.Context(), key)
			return err == nil && len(queue) == 1 && queue[0].Waited > time.Second
		}, patience, 10*time.Millisecond)
	}

	self := fmt.Sprintf(` +\d+s +host=\S+ pid=%d program=lockctl.test\n`, os.Getpid())
	holds, waiting := ` +exclusive +\d +\S+ +\d+`+self, ` +waits:exclusive +- +- +-`+self
	assert.Regexp(t, `^KEY .* FOR +WHO\nk`+holds+`k`+waiting+`j`+holds+`j`+waiting+`calm`+holds+`$`, s.output("list", "--waiters"))
	records := decode[[]record](t, s.output("list", "--waiters", "--json"))
	require.Len(t, records, 3)
	assert.Greater(t, records[0].Queue[0].Waited, int64(2000))
	assert.Equal(t, []waiterRecord{}, records[2].Queue)

	assert.Contains(t, s.lockctl(runArgs("true", "--verbose", "--wait=2")...).stderr, `waiting: lock is busy: "k" is held by "host=`)
	assert.Regexp(t, `^broke calm\nevicted fence \d+: host=`, s.output("break", "calm"))
}

func TestListShowsTheRecordsOfOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.output(runArgs("true", "--once=1h")...)
	hold(t, s.locks, "held")
	assert.Regexp(t, `^KEY +REMEMBERED\nk +59m\S+\n$`, s.output("list", "--once"))
	assert.Equal(t, []string{"k"}, s.listed("--once", "[jk]"))
	assert.Empty(t, s.listed("--once", "other*"))
	assert.Equal(t, []string{"held"}, s.listed())
}

func TestListOfReservedNamesIsEmpty(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	hold(t, s.locks, "k")
	assert.Empty(t, s.listed("__locker:*"))
}

func TestBreakOfAMistypedKeySaysThatNobodyHadIt(t *testing.T) {
	t.Parallel()
	assert.Equal(t, "typo is not held: nobody had it, so nothing was broken\n", newSite(t).output("break", "typo"))
}

func TestAimedBreakSparesTheSuccessor(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	stuck := strconv.FormatInt(hold(t, s.locks, "k", locker.WithMetadata("stuck")).Fence(), 10)
	successor := s.start(untilEOF)
	s.awaitWaiters(1)

	assert.Equal(t, "broke k\nevicted fence "+stuck+": stuck\n", s.output("break", "--fence", stuck, "k"))
	successor.Expect("ready")
	assert.Equal(t, "k is not held with fence "+stuck+", so nothing was broken\n", s.output("break", "--fence", stuck, "k"))
	assert.Zero(t, status(t, successor))
}

func TestAimedBreakSparesOtherReaders(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	first, second := hold(t, s.locks, "k", locker.Shared()), hold(t, s.locks, "k", locker.Shared())
	s.output("break", "--fence", strconv.FormatInt(second.Fence(), 10), "k")
	require.ErrorIs(t, second.Unlock(), locker.ErrLost)
	assert.NoError(t, first.Unlock())
}

func TestForgetLetsOnceRunAgain(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	assert.Equal(t, "k is not remembered\n", s.output("forget", "k"))
	_, err := s.locks.Once(t.Context(), "k", 48*time.Hour, func(context.Context) error { return nil })
	require.NoError(t, err)
	assert.Empty(t, s.output(runArgs("echo ran", "--once=1d")...))
	assert.Regexp(t, `\nk is remembered as done for another 4[78]h`, s.output("inspect", "k"))
	assert.Greater(t, decode[record](t, s.output("inspect", "--json", "k")).Remembered, (47 * time.Hour).Milliseconds())

	assert.Equal(t, "forgot k\n", s.output("forget", "k"))
	assert.Equal(t, "ran\n", s.output(runArgs("echo ran", "--once=1d")...))
}

func TestWatchShowsEachChangeAndOutlastsAnOutage(t *testing.T) {
	slow(t)
	s := newSite(t)
	proxy := faultproxy.Start(t, s.url)
	lines, objects := detach(t, s.command("watch", "k")), detach(t, s.command("watch", "--json", "--redis", proxy.Addr, "k"))
	assert.Regexp(t, `^\d{4}-\S+  free$`, lines.Receive())
	assert.Equal(t, "free", decode[record](t, objects.Receive()).Kind)

	lock := hold(t, s.locks, "k", locker.WithMetadata("ann"))
	assert.Regexp(t, fmt.Sprintf(`  exclusive  %d  ann$`, lock.Fence()), lines.Receive())
	held := decode[record](t, objects.Receive())
	assert.Equal(t, lock.Fence(), held.Holders[0].Fence)
	assert.NotZero(t, held.Time)

	proxy.Down()
	require.Eventually(t, func() bool { return strings.Contains(objects.Stderr(), "still watching") }, patience, 10*time.Millisecond)
	s.fails(exit.Unavailable, proxy.Addr+" cannot be reached", "watch", "--redis", proxy.Addr, "k")
	require.NoError(t, lock.Unlock())
	proxy.Up()
	assert.Equal(t, "free", decode[record](t, objects.Receive()).Kind)
}

func TestBreakClearsADamagedLockThatHasNoHolder(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := siteAt(t, server.Addr)
	server.Do("ZADD", "k", -1, "__locker:1", 90000, "tGONE.2")
	server.Do("PEXPIRE", "k", 60000)
	require.Empty(t, s.info().Holders)

	assert.Equal(t, "broke k\n", s.output("break", "k"))
	assert.Zero(t, s.rdb.Exists(t.Context(), "k").Val())
}

func TestBreakOnAQuorumReachesEveryServerThatIsUp(t *testing.T) {
	t.Parallel()
	servers := []*redistest.Server{redistest.Start(t), redistest.Start(t), redistest.Start(t)}
	s := &site{t: t, url: servers[0].Addr + "," + servers[1].Addr + "," + servers[2].Addr, env: []string{"LOCKCTL_QUORUM=1"}}
	for range 2 { // with all three, and then with two
		s.output(runArgs("true", "--min-hold=1h")...)
		listed := s.lockctl("list", "--waiters")
		assert.Contains(t, listed.stdout, "program=sh")
		assert.Contains(t, listed.stderr, "a quorum has no queue")

		assert.Regexp(t, `^broke k\nevicted fence \d+: .*program=sh`, s.output("break", "k"))
		for _, server := range servers {
			assert.Zero(t, server.Admin.Exists(t.Context(), "k").Val())
		}
		assert.Contains(t, s.output("break", "k"), "nobody had it")

		servers[0].Kill()
		servers = servers[1:]
	}
	s.fails(exit.Unavailable, "unavailable", "break", "k")
}
