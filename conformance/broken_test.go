package conformance

import (
	"context"
	"fmt"
	"hash/crc32"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/memory"
)

type (
	acquireRequest = backend.AcquireRequest
	acquireResult  = backend.AcquireResult
	extendRequest  = backend.ExtendRequest
	releaseRequest = backend.ReleaseRequest
	beatRequest    = backend.HeartbeatRequest
	beatResult     = backend.HeartbeatResult
)

// broken is the memory backend with operations that a flaw can replace.
type broken struct {
	sound    *memory.Backend
	features backend.Features
	acquire  func(context.Context, acquireRequest) (acquireResult, error)
	extend   func(context.Context, extendRequest) error
	release  func(context.Context, releaseRequest) error
	beat     func(context.Context, beatRequest) (beatResult, error)

	peer   backend.Backend // another backend on the same store
	config config

	owners sync.Map // key to the token that was last granted it
}

func newBroken(flaw func(*broken)) *broken {
	m := memory.New()
	b := &broken{sound: m, features: m.Features(), acquire: m.Acquire, extend: m.Extend, release: m.Release}
	b.features.Batch = &backend.Batch{Of: b, Acquire: b.acquireAll, Extend: b.extendAll, Release: b.releaseAll}
	b.beat, b.features.QueueHeartbeat = b.soundBeat, b.beatAll
	b.peer, b.config = b, config{sharedStore: true, bounded: true}
	flaw(b)
	return b
}

func (b *broken) acquireAll(ctx context.Context, reqs []acquireRequest, done func(int, acquireResult, error)) {
	for i, r := range reqs {
		res, err := b.Acquire(ctx, r)
		done(i, res, err)
	}
}

func (b *broken) releaseAll(ctx context.Context, reqs []backend.ReleaseRequest, done func(int, error)) {
	for i, req := range reqs {
		done(i, b.Release(ctx, req))
	}
}

func (b *broken) extendAll(ctx context.Context, reqs []extendRequest, done func(int, error)) {
	for i, r := range reqs {
		done(i, b.Extend(ctx, r))
	}
}

func (b *broken) beatAll(ctx context.Context, reqs []beatRequest, done func(int, beatResult, error)) {
	for i, r := range reqs {
		res, err := b.beat(ctx, r)
		done(i, res, err)
	}
}

// soundBeat sends one heartbeat to the memory backend, which answers before it returns.
func (b *broken) soundBeat(ctx context.Context, r beatRequest) (res beatResult, err error) {
	b.sound.Features().QueueHeartbeat(ctx, []beatRequest{r}, func(_ int, got beatResult, failure error) { res, err = got, failure })
	return res, err
}

func (b *broken) Lose(key string)                                     { b.sound.Lose(key) }
func (b *broken) Features() backend.Features                          { return b.features }
func (b *broken) Extend(ctx context.Context, r extendRequest) error   { return b.extend(ctx, r) }
func (b *broken) Release(ctx context.Context, r releaseRequest) error { return b.release(ctx, r) }

func (b *broken) Acquire(ctx context.Context, r acquireRequest) (acquireResult, error) {
	res, err := b.acquire(ctx, r)
	if res.Outcome == backend.Granted {
		b.owners.Store(r.Key, r.Token)
	}
	return res, err
}

func (b *broken) owner(key string) string {
	token, _ := b.owners.LoadOrStore(key, "nobody")
	return token.(string)
}

func (b *broken) state(ctx context.Context, key string) backend.State {
	s, _ := b.sound.Features().Inspect(ctx, backend.InspectRequest{Key: key})
	return s
}

// before changes each request on its way to an operation.
func before[Req, Res any](op *func(context.Context, Req) (Res, error), change func(*Req)) {
	sound := *op
	*op = func(ctx context.Context, r Req) (Res, error) {
		change(&r)
		return sound(ctx, r)
	}
}

// after changes each result on its way back.
func after[Req, Res any](op *func(context.Context, Req) (Res, error), change func(Req, *Res)) {
	sound := *op
	*op = func(ctx context.Context, r Req) (Res, error) {
		res, err := sound(ctx, r)
		change(r, &res)
		return res, err
	}
}

func acquiring(change func(*acquireRequest)) func(*broken) {
	return func(b *broken) { before(&b.acquire, change) }
}

func releasing(change func(*releaseRequest)) func(*broken) {
	return func(b *broken) {
		b.release = func(ctx context.Context, r releaseRequest) error {
			change(&r)
			return b.sound.Release(ctx, r)
		}
	}
}

func transferring(change func(*backend.TransferRequest)) func(*broken) {
	return func(b *broken) { before(&b.features.Transfer, change) }
}

func inspecting(change func(*backend.State)) func(*broken) {
	return func(b *broken) {
		after(&b.features.Inspect, func(_ backend.InspectRequest, s *backend.State) { change(s) })
	}
}

// waking changes each wake-up, or drops it.
func waking(change func(*backend.Wake) (keep bool)) func(*broken) {
	return func(b *broken) {
		b.features.Listen = func(ctx context.Context, address string, deliver func(backend.Wake)) {
			b.sound.Features().Listen(ctx, address, func(w backend.Wake) {
				if change(&w) {
					deliver(w)
				}
			})
		}
	}
}

// renaming stores each key under another name.
func renaming(name func(key string) string) func(*broken) {
	return func(b *broken) {
		acquiring(func(r *acquireRequest) { r.Key = name(r.Key) })(b)
		releasing(func(r *releaseRequest) { r.Key = name(r.Key) })(b)
		b.extend = func(ctx context.Context, r extendRequest) error {
			r.Key = name(r.Key)
			return b.sound.Extend(ctx, r)
		}
	}
}

// instead replaces an operation with one that may call the sound one.
func instead[Req any](op *func(context.Context, Req) error, flawed func(r Req, sound func(Req) error) error) {
	sound := *op
	*op = func(ctx context.Context, r Req) error {
		return flawed(r, func(r Req) error { return sound(ctx, r) })
	}
}

// forgetting sends a waiter whose place has lapsed to the back of the queue.
func forgetting(b *broken) {
	var asked sync.Map // token to the time of its last request
	before(&b.acquire, func(r *acquireRequest) {
		if last, ok := asked.Swap(r.Token, time.Now()); ok && time.Since(last.(time.Time)) > 3*time.Second {
			_ = b.sound.Release(context.Background(), releaseRequest{Key: r.Key, Token: r.Token})
		}
	})
}

// bringing changes each wake-up that a heartbeat brings, or drops it.
func bringing(change func(beatRequest, *backend.Wake) (keep bool)) func(*broken) {
	return func(b *broken) {
		after(&b.beat, func(r beatRequest, res *beatResult) {
			var kept []backend.Wake
			for _, w := range res.Wakes {
				if change(r, &w) {
					kept = append(kept, w)
				}
			}
			res.Wakes = kept
		})
	}
}

// places starts to record the latest request of every token that asks for a place. The
// function that it returns visits those requests.
func (b *broken) places() (each func(func(acquireRequest))) {
	var latest sync.Map // by token
	after(&b.acquire, func(r acquireRequest, res *acquireResult) {
		if res.Outcome == backend.Busy && r.Place.Attempt > 0 {
			latest.Store(r.Token, r)
		}
	})
	return func(visit func(acquireRequest)) {
		for _, r := range latest.Range {
			visit(r.(acquireRequest))
		}
	}
}

// sharding spreads the keys over partitions, which are stores of their own. It leaves
// out the features that it would have to route as well.
func sharding(b *broken) {
	shards := []*memory.Backend{memory.New(), memory.New(), memory.New()}
	index := func(key string) int { return int(crc32.ChecksumIEEE([]byte(key))) % len(shards) }
	b.acquire = func(ctx context.Context, r acquireRequest) (acquireResult, error) {
		res, err := shards[index(r.Key)].Acquire(ctx, r)
		res.Partition = index(r.Key)
		return res, err
	}
	b.extend = func(ctx context.Context, r extendRequest) error { return shards[index(r.Key)].Extend(ctx, r) }
	b.release = func(ctx context.Context, r releaseRequest) error { return shards[index(r.Key)].Release(ctx, r) }
	b.features = backend.Features{
		Fences: true, Shared: true, Permits: true, Once: true,
		Listen: func(ctx context.Context, address string, deliver func(backend.Wake)) {
			var wg sync.WaitGroup
			var started atomic.Int32
			relay := func(w backend.Wake) {
				if w.Token != "" || int(started.Add(1)) == len(shards) {
					deliver(w)
				}
			}
			for _, shard := range shards {
				wg.Go(func() { shard.Features().Listen(ctx, address, relay) })
			}
			wg.Wait()
		},
		QueueHeartbeat: func(ctx context.Context, reqs []beatRequest, done func(int, beatResult, error)) {
			for i, r := range slices.Backward(reqs) {
				shards[r.Partition].Features().QueueHeartbeat(ctx, reqs[i:i+1], func(_ int, res beatResult, err error) { done(i, res, err) })
			}
		},
	}
}

// withoutHeartbeats is a backend that has only Listen and Recheck, and knows none of
// the fields that came with heartbeats. Each place needs requests of its own.
func withoutHeartbeats(b *broken) {
	b.features.QueueHeartbeat = nil
	forgetting(b)
	sound := b.acquire
	b.acquire = func(ctx context.Context, r acquireRequest) (acquireResult, error) {
		if r.Place.Beat != 0 {
			return acquireResult{}, fmt.Errorf("%w: Place.Beat needs QueueHeartbeat", backend.ErrInvalid)
		}
		r.Place.AskFirst = false
		return sound(ctx, r)
	}
	waking(func(w *backend.Wake) bool { w.Key, w.Beat = "", 0; return true })(b)
	inspecting(func(s *backend.State) {
		for i := range s.Holders {
			s.Holders[i].Claimed = false
		}
	})(b)
}
