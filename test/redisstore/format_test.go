package redisstore_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/testkit/redistest"
	"github.com/locker/locker/redisv9"
)

// These tests spell out version 1 of the stored format. Old and new releases
// share a server during a rolling deploy, so a change that needs an edit here
// needs a new version.

// The names for the key "job" under the prefix "app:".
const (
	v1Lock      = "app:job"
	v1Counter   = "app:__locker:fence"
	v1Servers   = "app:__locker:servers"
	v1Ends      = "app:__locker:ends"
	v1Queue     = "app:__locker:{239}:waiters:job"
	v1Waiting   = "app:__locker:waiting"
	v1Record    = "app:__locker:{239}:done:job"
	v1Tombstone = "app:__locker:{239}:gone:ALICE"
	v1Value     = "app:__locker:{239}:value:job"
	v1Found     = "app:__locker:{239}:found:job"
	v1Channel   = "app:__locker:wake:HOME"
	v1Breaks    = "app:__locker:broken"
	v1Changes   = "app:__locker:watch:45627c193a5b605c"
)

// home is the number of the address HOME.
const home = "7658737300032774"

// base is a fence beyond the clock, so that the counter alone decides the next.
const base = 8000000000000000

type golden struct {
	*redisstore.Store
	t      *testing.T
	server *redistest.Server
}

func startGolden(t *testing.T, opts ...redisstore.Option) golden {
	t.Parallel()
	server := redistest.Start(t)
	server.Do("SET", v1Counter, "8000000000000000")
	return golden{redisv9.New(dial(t, server.Addr), append(opts, redisstore.WithPrefix("app:"))...), t, server}
}

// keys leaves out the records of servers, which any first request writes.
func (g golden) keys() []string {
	return slices.DeleteFunc(g.server.Admin.Keys(g.t.Context(), "*").Val(), func(key string) bool { return strings.HasSuffix(key, "__locker:servers") })
}

// assertString checks a string, and that its expiry was set to life just now.
func (g golden) assertString(key, value string, life time.Duration) {
	g.t.Helper()
	assert.Equal(g.t, value, g.server.Do("GET", key).Val())
	g.assertLife(key, life)
}

func (g golden) assertLife(key string, life time.Duration) {
	g.t.Helper()
	left := g.server.Admin.PTTL(g.t.Context(), key).Val()
	assert.True(g.t, left <= life && left > max(life-10*time.Second, 0), "%s has %v left of %v", key, left, life)
}

func (g golden) members(key string) []redis.Z {
	return g.server.Admin.ZRangeWithScores(g.t.Context(), key, 0, -1).Val()
}

func (g golden) release(req backend.ReleaseRequest) {
	g.t.Helper()
	req.Key = "job"
	require.NoError(g.t, g.Release(g.t.Context(), req))
}

func (g golden) extend(token string, fence int64) error {
	return g.Extend(g.t.Context(), backend.ExtendRequest{Key: "job", Token: token, TTL: ttl, Fence: fence})
}

// subscribe returns a function that waits for the next message on v1Channel.
func (g golden) subscribe() func() string { return g.subscribeTo(v1Channel) }

func (g golden) subscribeTo(channel string) func() string {
	sub := g.server.Admin.Subscribe(g.t.Context(), channel)
	g.t.Cleanup(func() { _ = sub.Close() })
	_, err := sub.ReceiveTimeout(g.t.Context(), patience)
	require.NoError(g.t, err)
	return func() string {
		received, err := sub.ReceiveTimeout(g.t.Context(), patience)
		require.NoError(g.t, err)
		return received.(*redis.Message).Payload
	}
}

func job(token, metadata string, mode backend.Mode) backend.AcquireRequest {
	return backend.AcquireRequest{Key: "job", Token: token, TTL: ttl, Metadata: metadata, Mode: mode}
}

var (
	exclusive = backend.Mode{}
	shared    = backend.Mode{Shared: true}
)

func TestFormatWritesAnExclusiveLock(t *testing.T) {
	g := startGolden(t)
	acquire(t, g, job("ALICE", "host: a\n1%", exclusive), backend.Granted)
	assert.ElementsMatch(t, []string{v1Counter, v1Lock}, g.keys())
	g.assertString(v1Lock, "locker1:h:ALICE:8000000000000001:host: a\n1%", ttl)
	assert.Equal(t, "8000000000000001", g.server.Do("GET", v1Counter).Val())
	assert.EqualValues(t, -1, g.server.Do("PTTL", v1Counter).Val())

	g.release(backend.ReleaseRequest{Token: "ALICE", Linger: time.Hour})
	g.assertString(v1Lock, "locker1:r:ALICE:8000000000000001:host: a\n1%", time.Hour)
}

func TestFormatWritesACounterForEachSlot(t *testing.T) {
	g := startGolden(t, redisstore.WithSharding())
	g.server.Do("RENAME", v1Counter, "app:__locker:{239}:fence")
	acquire(t, g, job("ALICE", "", exclusive), backend.Granted)
	trials := g.server.Admin.Keys(t.Context(), "app:__locker:{*}:trial:*").Val()
	require.Len(t, trials, 1)
	g.assertLife(trials[0], 10*time.Second)
	assert.ElementsMatch(t, []string{"app:__locker:{239}:fence", v1Lock, trials[0]}, g.keys())
	g.assertString(v1Lock, "locker1:h:ALICE:8000000000000001:", ttl)
	assert.Equal(t, "8000000000000001", g.server.Do("GET", "app:__locker:{239}:fence").Val())
}

func TestFormatWritesNamesWithoutAPrefix(t *testing.T) {
	g := startGolden(t)
	g.server.Do("FLUSHALL")
	g.Store = redisv9.New(dial(t, g.server.Addr))
	acquire(t, g, job("ALICE", "", exclusive), backend.Granted)
	assert.ElementsMatch(t, []string{"__locker:fence", "job"}, g.keys())
	g.release(backend.ReleaseRequest{Token: "ALICE", Tombstone: true, Remember: ttl})
	assert.ElementsMatch(t, []string{"__locker:fence", "__locker:{bfz}:gone:ALICE", "__locker:{bfz}:done:job"}, g.keys())
}

func TestFormatWritesHoldersThatHoldTogether(t *testing.T) {
	for name, test := range map[string]struct {
		mode   backend.Mode
		header float64
	}{"shared": {shared, 0}, "permits": {backend.Mode{Permits: 3}, -3}} {
		t.Run(name, func(t *testing.T) {
			g := startGolden(t)
			acquire(t, g, job("ALICE", "a", test.mode), backend.Granted)
			acquire(t, g, job("BOB", "b", test.mode), backend.Granted)
			assert.ElementsMatch(t, []string{v1Counter, v1Lock}, g.keys())
			g.assertLife(v1Lock, ttl)

			// The set's clock starts at 0 with its first holder.
			got := g.members(v1Lock)
			require.Len(t, got, 7)
			assert.InDelta(t, 65000, got[6].Score, 5000)
			assert.Equal(t, []redis.Z{
				{Score: -(base + 2), Member: "fBOB"},
				{Score: -(base + 2), Member: "locker1:h:BOB:8000000000000002:b"},
				{Score: -(base + 1), Member: "fALICE"},
				{Score: -(base + 1), Member: "locker1:h:ALICE:8000000000000001:a"},
				{Score: test.header, Member: "__locker:1"},
				{Score: 60000, Member: "tALICE"},
				{Score: got[6].Score, Member: "tBOB"},
			}, got)
		})
	}
}

func TestFormatWritesAQueueAndItsWakeUps(t *testing.T) {
	for name, test := range map[string]struct {
		change                func(*backend.AcquireRequest)
		index                 float64
		terms, claim, message string
	}{
		"exclusive":   {func(*backend.AcquireRequest) {}, -1, "0 1 h001", "locker1:h:BOB:8000000000000002:b:c", "BOB 7 8000000000000002 9"},
		"short lease": {func(r *backend.AcquireRequest) { r.TTL = time.Second }, -1, "0 1 c001", "locker1:c:BOB:8000000000000002:b:c", "BOB 7 0 9"},
		"once":        {func(r *backend.AcquireRequest) { r.Once = true }, 1 - 1<<50, "0 1 c011", "locker1:c:BOB:8000000000000002:b:c", "BOB 7 0 9"},
		"shared":      {func(r *backend.AcquireRequest) { r.Mode = shared }, -1, "-1 1 h001", "", "BOB 7 8000000000000002 9"},
		"permits": {
			func(r *backend.AcquireRequest) { r.Mode.Permits, r.Weight, r.Resizable = 3, 2, true }, -1, "3 2 h101", "", "BOB 7 8000000000000002 9",
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := startGolden(t)
			nextMessage := g.subscribe()
			acquire(t, g, job("ALICE", "", exclusive), backend.Granted)
			waiter := job("BOB", "b:c", exclusive)
			waiter.Place = backend.Place{Address: "HOME", Attempt: 7, Beat: 9}
			test.change(&waiter)
			epoch := acquire(t, g, waiter, backend.Busy).Epoch

			assert.ElementsMatch(t, []string{v1Counter, v1Lock, v1Queue, v1Waiting}, g.keys())
			assert.Equal(t, []redis.Z{
				{Score: test.index, Member: "#BOB"}, {Score: 0, Member: "key:job"}, {Score: 1, Member: "@BOB 7 " + test.terms + " " + home + " HOME 1200000:b:c"},
			}, g.members(v1Queue))
			g.assertLife(v1Queue, 124*time.Second)
			number, err := strconv.ParseFloat(home, 64)
			require.NoError(t, err)
			assert.Equal(t, []redis.Z{
				{Score: -1200000, Member: "h1350000 0 0 1203000"}, {Score: 1204000, Member: "kjob"},
				{Score: number, Member: fmt.Sprintf("aHOME 1200000 9 %d 1200000 1", epoch)},
			}, g.members(v1Waiting))
			g.assertLife(v1Waiting, 150*time.Second)

			g.keepPlaces()
			g.release(backend.ReleaseRequest{Token: "ALICE"})
			assert.Equal(t, test.message, nextMessage())
			assert.Equal(t, []redis.Z{
				{Score: number, Member: "m" + home + " BOB"}, {Score: number, Member: "m" + home + " " + test.message + " job"},
			}, g.members(v1Waiting)[2:])
			assert.ElementsMatch(t, []string{v1Counter, v1Lock, v1Waiting}, g.keys())
			g.assertLife(v1Lock, 3*time.Second)
			if test.claim != "" {
				assert.Equal(t, test.claim, g.server.Do("GET", v1Lock).Val())
			}
		})
	}
}

func TestFormatWritesATombstoneAndARecord(t *testing.T) {
	g := startGolden(t)
	acquire(t, g, job("ALICE", "", exclusive), backend.Granted)
	g.release(backend.ReleaseRequest{Token: "ALICE", Tombstone: true, Remember: time.Hour})
	assert.ElementsMatch(t, []string{v1Counter, v1Tombstone, v1Record}, g.keys())
	g.assertString(v1Tombstone, "1", 30*time.Second)
	g.assertString(v1Record, "ALICE", time.Hour)
}

func TestFormatWritesAFingerprintAfterItsToken(t *testing.T) {
	g, fingerprint := startGolden(t), strings.Repeat("0f", 32)
	for _, value := range []string{"a:b", ""} {
		g.takes(job("ALICE", "", exclusive))
		g.release(backend.ReleaseRequest{Token: "ALICE", Remember: time.Hour, Value: value, Fingerprint: fingerprint})
		g.assertString(v1Record, "ALICE"+fingerprint, time.Hour)
		g.assertString(v1Value, "ALICE"+fingerprint+":"+value, time.Hour)
	}

	once := job("BOB", "", exclusive)
	once.Once, once.WantValue = true, true
	g.server.Do("DEL", v1Value) // as if it were evicted
	assert.Equal(t, fingerprint, acquire(t, g, once, backend.Done).Fingerprint)

	g.server.Do("SET", v1Value, "ALICE"+fingerprint+":stale")
	g.server.Do("SET", v1Record, "CAROL") // as the earliest release replaces a record
	assert.Equal(t, backend.AcquireResult{Outcome: backend.Done}, acquire(t, g, once, backend.Done))
}

func TestFormatWritesWeightsAndLimits(t *testing.T) {
	g := startGolden(t)
	g.takes(resizable("ALICE", 5))
	bob := permits("BOB", 3, 2)
	bob.Resizable, bob.TTL = true, time.Hour
	g.takes(bob)

	g.isRefused(job("CAROL", "", exclusive)) // any request brings the index up to date
	got := g.members(v1Lock)
	require.Len(t, got, 12)
	assert.InDelta(t, 3605000, got[11].Score, 5000)
	assert.Equal(t, []redis.Z{
		{Score: -(1 << 62) + 3*1024, Member: "limit:8000000000000002"},
		{Score: -(base + 2), Member: "fBOB"},
		{Score: -(base + 2), Member: "grant:8000000000000002:2:3"},
		{Score: -(base + 2), Member: "locker1:h:BOB:8000000000000002:"},
		{Score: -(base + 1), Member: "fALICE"},
		{Score: -(base + 1), Member: "locker1:h:ALICE:8000000000000001:"},
		{Score: -3, Member: "__locker:1"},
		{Score: 0, Member: "resized"},
		{Score: 0, Member: "since:8000000000000002:5:8000000000000002"},
		{Score: 60000, Member: "tALICE"},
		{Score: got[11].Score, Member: "tBOB"},
		{Score: got[11].Score, Member: "tBOB.2"},
	}, got)
}

func TestFormatReadsLimitsThatAnOlderReleaseWrote(t *testing.T) {
	g := startGolden(t)
	g.server.Do("ZADD", v1Lock, -2, "__locker:1", 0, "resized", 0, "least:BOB", -(1<<53)-6000, "aHOME",
		-41, "fALICE", -41, "grant:41:1:5", -41, "locker1:h:ALICE:41:", 60000, "tALICE",
		-42, "fBOB", -42, "locker1:h:BOB:42:", 60000, "tBOB")
	g.server.Do("PEXPIRE", v1Lock, 60000)
	assert.Equal(t, 2, inspect(t, g).Permits)
	g.isRefused(resizable("CAROL", 9))
	g.releases("BOB")
	assert.Equal(t, 5, inspect(t, g).Permits)
}

func TestFormatWritesAValueAndWhoWaitedForIt(t *testing.T) {
	g := startGolden(t)
	g.takes(onceValue("ALICE"))
	g.isRefused(waitingAt("HOME", onceValue("BOB")))
	g.keepPlaces()
	g.release(backend.ReleaseRequest{Token: "ALICE", Remember: time.Hour, Value: "a:\x00"})
	assert.ElementsMatch(t, []string{v1Counter, v1Record, v1Value, v1Found, v1Waiting}, g.keys())
	g.assertString(v1Record, "ALICE", time.Hour)
	g.assertString(v1Value, "ALICE:a:\x00", time.Hour)
	assert.Equal(t, []redis.Z{{Score: 1210000 - 1<<50, Member: "BOB"}}, g.members(v1Found))
	g.assertLife(v1Found, 10*time.Second)
}

// watch marks the key as watched, and returns once the watcher has gone.
func (g golden) watch() {
	ctx, stop := context.WithTimeout(g.t.Context(), patience)
	defer stop()
	g.Features().Watch(ctx, "job", stop)
	require.ErrorIs(g.t, ctx.Err(), context.Canceled)
}

func TestFormatWritesAWatchAndItsMessages(t *testing.T) {
	const name = "45627c193a5b605c"
	g := startGolden(t)
	nextChange, nextBreak := g.subscribeTo(v1Changes), g.subscribeTo(v1Breaks)
	g.watch()
	assert.Equal(t, []redis.Z{{Score: 0, Member: "watch:1230000:" + name}}, g.members(v1Queue))
	g.assertLife(v1Queue, 30*time.Second)

	g.takes(job("ALICE", "", exclusive))
	assert.Equal(t, name, nextChange())
	require.NoError(t, g.breaks())
	assert.Equal(t, name, nextChange())
	assert.Equal(t, "job", nextBreak())

	g.step(31*time.Second, v1Waiting)
	g.takes(job("BOB", "", exclusive))
	assert.ElementsMatch(t, []string{v1Counter, v1Lock, v1Waiting}, g.keys(), "the key is back on the short cuts")
}

func TestFormatReadsAnExclusiveLock(t *testing.T) {
	g := startGolden(t)
	g.server.Do("SET", v1Lock, "locker1:h:ALICE:41:host: a\n1%", "PX", 60000)
	holder := acquire(t, g, job("BOB", "", exclusive), backend.Busy).Holder
	assert.Equal(t, backend.Holder{Fence: 41, Metadata: "host: a\n1%", TTL: holder.TTL}, holder)
	assert.Equal(t, backend.KindExclusive, inspect(t, g).Kind)
	assert.EqualValues(t, 41, acquire(t, g, job("ALICE", "", exclusive), backend.Granted).Fence)
	require.NoError(t, g.extend("ALICE", 41))
	g.release(backend.ReleaseRequest{Token: "ALICE"})
	assert.Equal(t, []string{v1Counter}, g.keys())

	g.server.Do("SET", v1Lock, "locker1:r:ALICE:41:", "PX", 60000)
	require.ErrorIs(t, g.extend("ALICE", 41), backend.ErrLost)
	acquire(t, g, job("ALICE", "", exclusive), backend.Busy)

	g.server.Do("SET", v1Lock, "locker1:c:ALICE:41:", "PX", 3600000)
	acquire(t, g, job("ALICE", "", exclusive), backend.Granted)
	g.assertString(v1Lock, "locker1:h:ALICE:41:", ttl)
}

func TestFormatReadsHoldersThatHoldTogether(t *testing.T) {
	for name, test := range map[string]struct {
		header int
		mode   backend.Mode
		kind   backend.Kind
		third  backend.Outcome
	}{
		"shared":  {0, shared, backend.KindShared, backend.Granted},
		"permits": {-2, backend.Mode{Permits: 2}, backend.KindPermits, backend.Busy},
	} {
		t.Run(name, func(t *testing.T) {
			g := startGolden(t)
			// The last lease ends at 190,000 and the set in 90,000, so now is 100,000.
			g.server.Do("ZADD", v1Lock, test.header, "__locker:1",
				-40, "fDEAD", -40, "locker1:h:DEAD:40:d", 99000, "tDEAD",
				-41, "fALICE", -41, "locker1:h:ALICE:41:a", 190000, "tALICE",
				-42, "fBOB", -42, "locker1:h:BOB:42:b", 160000, "tBOB")
			g.server.Do("PEXPIRE", v1Lock, 90000)

			state := inspect(t, g)
			assert.Equal(t, test.kind, state.Kind)
			assert.Equal(t, test.mode.Permits, state.Permits)
			require.Len(t, state.Holders, 2)
			assert.Equal(t, []backend.Holder{
				{Fence: 41, Metadata: "a", TTL: state.TTL}, {Fence: 42, Metadata: "b", TTL: state.TTL - 30*time.Second},
			}, state.Holders)
			require.ErrorIs(t, g.extend("DEAD", 40), backend.ErrLost)
			require.NoError(t, g.extend("BOB", 42))
			acquire(t, g, job("CAROL", "", test.mode), test.third)
			g.release(backend.ReleaseRequest{Token: "ALICE"})
			g.assertLife(v1Lock, ttl)
		})
	}
}

func TestFormatReadsAQueue(t *testing.T) {
	g := startGolden(t)
	nextMessage := g.subscribe()
	g.server.Do("SET", v1Lock, "locker1:h:ALICE:41:", "PX", 60000)
	g.server.Do("ZADD", v1Queue, 0, "key:job",
		-4, "#DEAD", 4, "@DEAD 1 0 1 h001 5000000000000000 AWAY 1280000:d",
		-5, "#BOB", 5, "@BOB 7 0 1 h001 "+home+" HOME 1290000:b:c",
		-6, "#CAROL", 6, "@CAROL 2 -1 1 c001 "+home+" HOME 1300000:")
	g.server.Do("PEXPIRE", v1Queue, 90000)
	g.server.Do("ZADD", v1Waiting, -1300000, "h1450000 0 0 0", 1304000, "kjob",
		5000000000000000, "aAWAY 1290000 3 77 1200000 1", home, "aHOME 1300000 9 78 1200000 2")
	assert.Equal(t, 3, inspect(t, g).Waiters)

	g.keepPlaces()
	g.releases("ALICE")
	assert.Equal(t, "BOB 7 8000000000000001 9", nextMessage())
	g.assertString(v1Lock, "locker1:h:BOB:8000000000000001:b:c", 3*time.Second)

	g.keepPlaces()
	g.releases("BOB")
	assert.Equal(t, "CAROL 2 0 9", nextMessage())
	assert.EqualValues(t, 78, g.beat("HOME").Epoch)
	assert.NotEqualValues(t, 77, g.beat("AWAY").Epoch, "its place was dropped")
}

func TestFormatReadsATombstoneAndARecord(t *testing.T) {
	g := startGolden(t)
	g.server.Do("SET", v1Tombstone, "1", "PX", 30000)
	acquire(t, g, job("ALICE", "", exclusive), backend.Busy)

	g.server.Do("SET", v1Record, "BOB", "PX", 60000)
	once := job("CAROL", "", exclusive)
	once.Once = true
	acquire(t, g, once, backend.Done)
	g.release(backend.ReleaseRequest{Token: "BOB", Remember: ttl}) // a resend finds its own record
}

func TestFormatReadsWakeUps(t *testing.T) {
	g := startGolden(t)
	wakes := make(chan backend.Wake, 8)
	ctx, stop := context.WithTimeout(t.Context(), patience)
	go func() {
		defer close(wakes)
		g.Features().Listen(ctx, "HOME", func(w backend.Wake) { wakes <- w })
	}()
	defer stop()
	require.Zero(t, <-wakes, "the subscription has begun")

	for message, want := range map[string]backend.Wake{
		"BOB 7 41 9":             {Token: "BOB", Attempt: 7, Beat: 9, Fence: 41, Claim: 3 * time.Second},
		"BOB 7 0 0":              {Token: "BOB", Attempt: 7},
		"BOB 7 0 9 future field": {Token: "BOB", Attempt: 7, Beat: 9},
	} {
		g.server.Do("PUBLISH", v1Channel, message)
		assert.Equal(t, want, <-wakes, message)
	}
}

// info returns a field of INFO.
func (g golden) info(section, field string) string {
	return g.server.Admin.InfoMap(g.t.Context(), section).Item(section, field)
}

func (g golden) now() float64 { return float64(g.server.Admin.Time(g.t.Context()).Val().UnixMilli()) }

func TestFormatWritesARecordOfTheServer(t *testing.T) {
	g := startGolden(t)
	before := g.now()
	acquire(t, g, job("ALICE", "", exclusive), backend.Granted)

	records := g.members(v1Servers)
	require.Len(t, records, 1)
	fields := strings.Fields(records[0].Member.(string))
	require.Len(t, fields, 5)
	assert.Equal(t, []string{g.info("Replication", "master_replid")[:16], g.info("Server", "run_id")[:16], g.info("Server", "tcp_port"), "started"}, fields[:4])
	uptime, err := strconv.ParseFloat(g.info("Server", "uptime_in_seconds"), 64)
	require.NoError(t, err)
	started, err := strconv.ParseFloat(fields[4], 64)
	require.NoError(t, err)
	assert.InDelta(t, g.now()/1000-uptime, started, patience.Seconds())
	assert.True(t, before <= records[0].Score && records[0].Score <= g.now(), "first seen at %v", records[0].Score)
}

func TestFormatReadsARecordOfAFailover(t *testing.T) {
	g := startGolden(t)
	g.server.Do("ZADD", v1Servers, g.now(), "0123456789abcdef "+g.info("Server", "run_id")[:16]+" 6379 promoted 1700000000 and more")
	res := acquire(t, g, job("ALICE", "", exclusive), backend.Busy)
	require.NotNil(t, res.Delay)
	assert.Equal(t, backend.CauseFailover, res.Delay.Cause)
}

func TestFormatWritesAndReadsTheEndsOfLeases(t *testing.T) {
	g := startGolden(t)
	g.server.Do("CONFIG", "SET", "maxmemory", "1gb")
	g.server.Do("CONFIG", "SET", "maxmemory-policy", "volatile-lru")
	acquire(t, g, job("ALICE", "", exclusive), backend.Granted)
	ends := g.members(v1Ends)
	require.Len(t, ends, 2)
	assert.Equal(t, []redis.Z{{Member: "k" + v1Lock, Score: ends[0].Score}, {Member: "tALICE", Score: ends[0].Score}}, ends)
	assert.InDelta(t, g.now()+float64(ttl.Milliseconds()), ends[0].Score, float64(patience.Milliseconds()))

	g.release(backend.ReleaseRequest{Token: "ALICE"})
	assert.Equal(t, []string{v1Counter}, g.keys())
	g.server.Do("ZADD", v1Ends, ends[0].Score, "k"+v1Lock)
	acquire(t, g, job("BOB", "", exclusive), backend.Busy)
}
