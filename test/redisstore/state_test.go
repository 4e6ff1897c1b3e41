package redisstore_test

import (
	"regexp"
	"strconv"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
)

// These helpers bring the key "job" into a state.

func permits(token string, limit, weight int) backend.AcquireRequest {
	req := job(token, "", backend.Mode{Permits: limit})
	req.Weight = weight
	return req
}

func resizable(token string, limit int) backend.AcquireRequest {
	req := permits(token, limit, 1)
	req.Resizable = true
	return req
}

func onceValue(token string) backend.AcquireRequest {
	req := job(token, "", exclusive)
	req.Once, req.WantValue = true, true
	return req
}

func waitingAt(address string, req backend.AcquireRequest) backend.AcquireRequest {
	req.Place = backend.Place{Address: address, Attempt: 1, Beat: 1}
	return req
}

func (g golden) takes(req backend.AcquireRequest) int64 {
	g.t.Helper()
	return acquire(g.t, g, req, backend.Granted).Fence
}

func (g golden) isRefused(req backend.AcquireRequest) backend.AcquireResult {
	g.t.Helper()
	return acquire(g.t, g, req, backend.Busy)
}

func (g golden) releases(tokens ...string) {
	g.t.Helper()
	for _, token := range tokens {
		g.release(backend.ReleaseRequest{Token: token})
	}
}

func (g golden) breaks() error {
	return g.Features().Break(g.t.Context(), backend.BreakRequest{Key: "job", Version: inspect(g.t, g).Version})
}

// crowd sends n requests together, with the tokens stem0 and so on.
func (g golden) crowd(n int, stem string, like backend.AcquireRequest, want backend.Outcome) []backend.AcquireResult {
	g.t.Helper()
	reqs := make([]backend.AcquireRequest, n)
	for i := range reqs {
		reqs[i] = like
		reqs[i].Token = stem + strconv.Itoa(i)
	}
	return acquireBatch(g.t, g.Store, reqs, want)
}

// step does to the keys what a step of the server's clock would.
func (g golden) step(by time.Duration, keys ...string) {
	for _, key := range keys {
		left := g.server.Admin.PTTL(g.t.Context(), key).Val()
		require.Positive(g.t, left, key)
		g.server.Do("PEXPIRE", key, (left - by).Milliseconds())
	}
}

// pass moves the clock of the waiters on.
func (g golden) pass(d time.Duration) { g.step(d, v1Waiting) }

// keepPlaces stops the places from lapsing while a slow machine runs the test. It sets
// the waiters' clock far back, which the next script corrects to the last heartbeat.
func (g golden) keepPlaces() { g.server.Do("PEXPIRE", v1Waiting, time.Hour.Milliseconds()) }

// beat sends a heartbeat of the unsharded layout.
func (g golden) beat(address string, received ...backend.Wake) backend.HeartbeatResult {
	g.t.Helper()
	return g.beats(backend.HeartbeatRequest{Address: address, Beat: 1, Received: received})[0]
}

func (g golden) beats(reqs ...backend.HeartbeatRequest) []backend.HeartbeatResult {
	g.t.Helper()
	results, errs := make([]backend.HeartbeatResult, len(reqs)), make(chan error, len(reqs))
	g.Features().QueueHeartbeat(g.t.Context(), reqs, func(i int, res backend.HeartbeatResult, err error) {
		results[i] = res
		errs <- err
	})
	for range reqs {
		require.NoError(g.t, <-errs)
	}
	return results
}

// kill lets every address lapse but the given one, with no sign of a pause of the server.
func (g golden) kill(survivor string) {
	g.keepPlaces()
	g.beat(survivor)
	for range 7 {
		g.pass(time.Second)
		g.beat(survivor)
	}
}

func (g golden) await(what string, condition func() bool) {
	g.t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(5 * time.Millisecond) {
		require.True(g.t, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

// dueIn returns how long after the last heartbeat the key "job" is due.
func (g golden) dueIn() time.Duration {
	return time.Duration(g.server.Admin.ZScore(g.t.Context(), v1Waiting, "kjob").Val()+g.members(v1Waiting)[0].Score) * time.Millisecond
}

var scriptedCalls = regexp.MustCompile(`cmdstat_(?:z\w+|m?get|set|del|exists|type|pttl|pexpire|publish):calls=(\d+)`)

// cost returns how many commands on keys and channels the server runs for action.
func (g golden) cost(action func()) (commands int) {
	g.server.Do("CONFIG", "RESETSTAT")
	action()
	for _, row := range scriptedCalls.FindAllStringSubmatch(g.server.Admin.Info(g.t.Context(), "commandstats").Val(), -1) {
		n, err := strconv.Atoi(row[1])
		require.NoError(g.t, err)
		commands += n
	}
	return commands
}
