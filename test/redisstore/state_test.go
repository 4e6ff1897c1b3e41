package redisstore_test

import (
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
	req.Place = backend.Place{Address: address, Attempt: 1}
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

// lapsePlaces lets every place in the queue lapse.
func (g golden) lapsePlaces() { g.step(4*time.Second, v1Queue) }

// keepPlaces stops the places from lapsing while a slow machine runs the test.
// It holds the queue's clock where the last request left it.
func (g golden) keepPlaces() { g.server.Do("PEXPIRE", v1Queue, 120000) }
