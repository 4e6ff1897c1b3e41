package simulation

import (
	"context"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/locker/locker/backend"
)

// broken is a store with some operations replaced. It starts as a copy of a sound one.
type broken struct {
	features backend.Features
	acquire  func(context.Context, backend.AcquireRequest) (backend.AcquireResult, error)
	extend   func(context.Context, backend.ExtendRequest) error
	release  func(context.Context, backend.ReleaseRequest) error
}

func (b *broken) Features() backend.Features { return b.features }

func (b *broken) Acquire(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	return b.acquire(ctx, req)
}

func (b *broken) Extend(ctx context.Context, req backend.ExtendRequest) error {
	return b.extend(ctx, req)
}

func (b *broken) Release(ctx context.Context, req backend.ReleaseRequest) error {
	return b.release(ctx, req)
}

// plant returns the flaw that makes a change to a store.
func plant(change func(b *broken, sound backend.Backend)) flaw {
	return func(sound backend.Backend) backend.Backend {
		b := &broken{sound.Features(), sound.Acquire, sound.Extend, sound.Release}
		change(b, sound)
		return b
	}
}

// afterAcquire returns the flaw that changes the results of Acquire.
func afterAcquire(change func(req backend.AcquireRequest, res *backend.AcquireResult)) flaw {
	return plant(func(b *broken, sound backend.Backend) {
		b.acquire = func(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
			res, err := sound.Acquire(ctx, req)
			change(req, &res)
			return res, err
		}
	})
}

// beforeRelease returns the flaw that changes the requests of Release.
func beforeRelease(change func(*backend.ReleaseRequest)) flaw {
	return plant(func(b *broken, sound backend.Backend) {
		b.release = func(ctx context.Context, req backend.ReleaseRequest) error {
			change(&req)
			return sound.Release(ctx, req)
		}
	})
}

type heartbeatDone = func(int, backend.HeartbeatResult, error)

var planted = []struct {
	name, check, workload string
	flaw                  flaw
}{
	{"renewals do nothing", "exclusion", "mixed", plant(func(b *broken, _ backend.Backend) {
		b.extend = func(context.Context, backend.ExtendRequest) error { return nil }
	})},
	{"fences wrap around", "fences", "mixed", afterAcquire(func(_ backend.AcquireRequest, res *backend.AcquireResult) {
		res.Fence %= 1 << 20
	})},
	{"work is not remembered", "once", "mixed", beforeRelease(func(req *backend.ReleaseRequest) { req.Remember = 0 })},
	{"fingerprints are not kept", "results", "mixed", beforeRelease(func(req *backend.ReleaseRequest) { req.Fingerprint = "" })},
	{"renewals are refused", "loss", "mixed", plant(func(b *broken, _ backend.Backend) {
		b.extend = func(context.Context, backend.ExtendRequest) error { return backend.ErrLost }
	})},
	{"readers are refused", "errors", "mixed", plant(func(b *broken, sound backend.Backend) {
		b.acquire = func(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
			if req.Mode.Shared {
				return backend.AcquireResult{}, backend.ErrRefused
			}
			return sound.Acquire(ctx, req)
		}
	})},
	{"there is no queue", "order", "mixed", plant(func(b *broken, sound backend.Backend) {
		b.acquire = func(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
			req.Place = backend.Place{}
			return sound.Acquire(ctx, req)
		}
	})},
	{"heartbeats keep no place alive", "order", "crowd", plant(func(b *broken, sound backend.Backend) {
		b.features.QueueHeartbeat = func(ctx context.Context, reqs []backend.HeartbeatRequest, done heartbeatDone) {
			req := reqs[0]
			req.Address = "nobody"
			res, err := beat(sound, ctx, req)
			res.Epoch = 1 // as every place has, so that no client asks again
			done(0, res, err)
		}
		b.acquire = afterAcquire(func(_ backend.AcquireRequest, res *backend.AcquireResult) { res.Epoch = min(res.Epoch, 1) })(sound).Acquire
	})},
	{"only the first client is served", "starvation", "hot", plant(func(b *broken, sound backend.Backend) {
		var favorite string
		b.acquire = func(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
			if favorite == "" {
				favorite = req.Place.Address
			}
			if req.Place.Address != favorite {
				req.Place = backend.Place{} // so that it gets the key only when nobody wants it
			}
			return sound.Acquire(ctx, req)
		}
	})},
	{"nobody is woken", "idle", "mixed", plant(func(b *broken, _ backend.Backend) {
		b.features.Listen = func(ctx context.Context, _ string, _ func(backend.Wake)) { <-ctx.Done() }
	})},
	{"dead waiters live on", "idle", "fleet", plant(func(b *broken, sound backend.Backend) {
		heard := make(map[string]time.Time)
		b.features.QueueHeartbeat = func(ctx context.Context, reqs []backend.HeartbeatRequest, done heartbeatDone) {
			heard[reqs[0].Address] = time.Now()
			for address, at := range heard {
				if age := time.Since(at); age > 2*second && age < 8*second {
					_, _ = beat(sound, ctx, backend.HeartbeatRequest{Address: address, Beat: 1}) // a sound store does not fail
				}
			}
			sound.Features().QueueHeartbeat(ctx, reqs, done)
		}
	})},
	{"releases linger", "leftovers", "shards", beforeRelease(func(req *backend.ReleaseRequest) { req.Linger = 2 * second })},
	{"waiters are hidden", "wanted", "mixed", plant(func(b *broken, _ backend.Backend) {
		b.features.Waiters = func(context.Context, backend.WaitersRequest) ([]backend.Waiter, error) { return nil, nil }
	})},
	{"waiters are made up", "wanted", "mixed", plant(func(b *broken, _ backend.Backend) {
		b.features.Waiters = func(context.Context, backend.WaitersRequest) ([]backend.Waiter, error) {
			return make([]backend.Waiter, 1), nil
		}
	})},
	{"only the oldest holder is shown", "shares", "workers", plant(func(b *broken, sound backend.Backend) {
		b.features.Inspect = func(ctx context.Context, req backend.InspectRequest) (backend.State, error) {
			state, err := sound.Features().Inspect(ctx, req)
			state.Holders = state.Holders[:min(len(state.Holders), 1)]
			return state, err
		}
	})},
	{"every waiter asks every second", "cost", "crowd", afterAcquire(func(_ backend.AcquireRequest, res *backend.AcquireResult) {
		if res.Epoch != 0 {
			res.Recheck = second
		}
	})},
}

// A planted fault counts as caught only on a seed that passes without it.
func TestChecksCatchPlantedFaults(t *testing.T) {
	untested := maps.Clone(checks)
	for _, p := range planted {
		delete(untested, p.check)
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			for seed := range uint64(20) {
				plan := draw(p.workload, seed)
				if v := checks[p.check](run(t, plan, p.flaw)); v != nil {
					t.Logf("seed %d: %s", seed, v.text)
					assert.Empty(t, judge(run(t, plan, nil)))
					return
				}
			}
			t.Errorf("the check of %s found nothing", p.check)
		})
	}
	assert.Empty(t, slices.Collect(maps.Keys(untested)), "checks with no planted fault")
}

func TestOneSeedGivesOnePlan(t *testing.T) {
	for workload := range workloads {
		assert.Equal(t, draw(workload, 7), draw(workload, 7), workload) //nolint:testifylint // two draws are compared
		assert.NotEqual(t, draw(workload, 7).jobs, draw(workload, 8).jobs, workload)
	}
}
