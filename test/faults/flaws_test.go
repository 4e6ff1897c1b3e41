package faults

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/locker/locker/backend"
)

// A flaw is a deliberate bug in the workers' backend.
type flaw struct {
	breaks rule
	strike strike // that brings it out, if contention alone does not
	wrap   func(backend.Backend) backend.Backend
}

var flaws = map[string]flaw{
	"grants a held key": {ruleExclusion, nil, onAcquire(
		func(ctx context.Context, b backend.Backend, req backend.AcquireRequest) (backend.AcquireResult, error) {
			if rand.IntN(10) == 0 {
				req.Key += req.Token
			}
			return b.Acquire(ctx, req)
		})},
	"admits one permit too many": {ruleExclusion, nil, onAcquire(
		func(ctx context.Context, b backend.Backend, req backend.AcquireRequest) (backend.AcquireResult, error) {
			if req.Mode.Permits > 0 {
				req.Mode.Permits++
			}
			return b.Acquire(ctx, req)
		})},
	"renews one lock at a time": {ruleKept, freezeUnderLoad, func(b backend.Backend) backend.Backend {
		return plodding{b, time.Tick(200 * time.Millisecond)}
	}},
	"takes silence for a renewal": {ruleExclusion, silenceHolder, func(b backend.Backend) backend.Backend {
		return hopeful{b}
	}},
	"counts fences down":     {ruleOrder, nil, onFence(func(fence int64) int64 { return 1<<53 - fence })},
	"gives a constant fence": {ruleCounter, freezeHolder, onFence(func(int64) int64 { return 1 })},
	"ignores the record of Once": {ruleOnce, nil, onAcquire(
		func(ctx context.Context, b backend.Backend, req backend.AcquireRequest) (backend.AcquireResult, error) {
			req.Once = false
			return b.Acquire(ctx, req)
		})},
}

func TestCheckersCatchBrokenLocks(t *testing.T) {
	slow(t)
	for name, f := range flaws {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t, independent(1)(t), orders{Flaw: name, load: light})
			await(t, "the checkers to object", func() bool {
				r.awaitOperations(200)
				if f.strike != nil {
					f.strike(r, keyName(0))
				}
				v, _ := r.judge()
				return v.broken[f.breaks] != ""
			})
		})
	}
}

type acquireFunc func(context.Context, backend.Backend, backend.AcquireRequest) (backend.AcquireResult, error)

type acquirer struct {
	backend.Backend
	acquire acquireFunc
}

func (a acquirer) Acquire(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	return a.acquire(ctx, a.Backend, req)
}

func onAcquire(acquire acquireFunc) func(backend.Backend) backend.Backend {
	return func(b backend.Backend) backend.Backend { return acquirer{b, acquire} }
}

// misfenced changes every fence. It offers only what needs no fence sent back.
type misfenced struct {
	backend.Backend
	change func(int64) int64
}

func onFence(change func(int64) int64) func(backend.Backend) backend.Backend {
	return func(b backend.Backend) backend.Backend { return misfenced{b, change} }
}

func (misfenced) Features() backend.Features { return backend.Features{Fences: true, Tombstones: true} }

func (m misfenced) Acquire(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	res, err := m.Backend.Acquire(ctx, req)
	res.Fence = m.change(res.Fence)
	return res, err
}

func (m misfenced) Extend(ctx context.Context, req backend.ExtendRequest) error {
	req.Fence = 0
	return m.Backend.Extend(ctx, req)
}

// hopeful reports a renewal as done without waiting for the store.
type hopeful struct{ backend.Backend }

func (h hopeful) Extend(ctx context.Context, req backend.ExtendRequest) error {
	ctx, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	_ = h.Backend.Extend(ctx, req)
	return nil
}

// plodding renews fast enough for a few locks, and not for many.
type plodding struct {
	backend.Backend
	turns <-chan time.Time
}

func (p plodding) Extend(ctx context.Context, req backend.ExtendRequest) error {
	select {
	case <-p.turns:
		return p.Backend.Extend(ctx, req)
	case <-ctx.Done():
		return ctx.Err()
	}
}
