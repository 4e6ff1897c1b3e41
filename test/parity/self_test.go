package parity

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/memory"
)

// The machine must give one answer to one program, or no store could be held to it.
func TestMachineMatchesItself(t *testing.T) {
	t.Parallel()
	subject{timing: fakeTime, inBubble: true, open: func(*rapid.T) store { return store{Backend: memory.New()} }}.check(t)
}

func TestPlantedFaultsAreFound(t *testing.T) {
	for name, f := range map[string]faulty{
		"ignores AskFirst":         {request: func(r *backend.AcquireRequest) { r.Place.AskFirst = false }},
		"rechecks late":            {answer: func(res *backend.AcquireResult) { res.Recheck += res.Recheck / 100 }},
		"ignores Received":         {beat: func(r *backend.HeartbeatRequest) { r.Received = nil }},
		"keeps the first beat":     {beat: func(r *backend.HeartbeatRequest) { r.Beat = 1 }},
		"brings no wake-ups":       {result: func(res *backend.HeartbeatResult) { res.Wakes = nil }},
		"tells a watcher nothing":  {deaf: true},
		"has a clock that is fast": {drift: 2 * ms},
		"never changes an epoch": {
			answer: func(res *backend.AcquireResult) { res.Epoch = min(res.Epoch, 1) },
			result: func(res *backend.HeartbeatResult) { res.Epoch = 1 },
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			found := false
			for seed := 0; seed < 200 && !found; seed++ {
				found = f.differs(t, programs(fakeTime).Example(seed))
			}
			assert.True(t, found, "no program found the fault")
		})
	}
}

// faulty is the memory backend with changes to what goes in and what comes out.
type faulty struct {
	backend.Backend
	request func(*backend.AcquireRequest)
	answer  func(*backend.AcquireResult)
	beat    func(*backend.HeartbeatRequest)
	result  func(*backend.HeartbeatResult)
	deaf    bool          // Watch calls only when it begins
	drift   time.Duration // is added to each pause
}

func (f faulty) differs(t *testing.T, p program) bool {
	var failed failure
	synctest.Test(t, func(t *testing.T) {
		want := expect(t, p, false)
		f.Backend = memory.New()
		//nolint:testifylint // the assertions go to failed, which needs a goroutine that it can end
		go compare(&failed, store{Backend: f, pass: func(d time.Duration) { time.Sleep(d + f.drift) }}, p, want)
		time.Sleep(time.Hour)
	})
	return bool(failed)
}

// failure notes that a comparison failed, and ends its goroutine.
type failure bool

func (f *failure) Errorf(string, ...any) { *f = true }
func (f *failure) FailNow()              { runtime.Goexit() }

func changed[T any](value T, change func(*T)) T {
	if change != nil {
		change(&value)
	}
	return value
}

func (f faulty) Acquire(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	res, err := f.Backend.Acquire(ctx, changed(req, f.request))
	return changed(res, f.answer), err
}

func (f faulty) Features() backend.Features {
	features := f.Backend.Features()
	sound := features.QueueHeartbeat
	features.QueueHeartbeat = func(ctx context.Context, reqs []backend.HeartbeatRequest, done func(int, backend.HeartbeatResult, error)) {
		reqs[0] = changed(reqs[0], f.beat)
		sound(ctx, reqs, func(i int, res backend.HeartbeatResult, err error) { done(i, changed(res, f.result), err) })
	}
	if f.deaf {
		features.Watch = func(_ context.Context, _ string, changed func()) { changed() }
	}
	return features
}
