package shards_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/memory"
	"github.com/locker/locker/backend/quorum"
	"github.com/locker/locker/shards"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// settle is long enough for a small group to act on a change, and to tell of that.
const settle = 2 * time.Second

// fleet is workers on one store, in fake time. It fails if two serve a shard at once.
type fleet struct {
	*testing.T
	store    *memory.Backend
	windDown time.Duration // that serve takes to return

	mu      sync.Mutex
	serving map[string]*worker
	starts  int
}

type worker struct {
	locks  *locker.Client
	stop   context.CancelFunc
	result chan error
}

func simulate(t *testing.T, test func(*fleet)) {
	synctest.Test(t, func(t *testing.T) { test(&fleet{T: t, store: memory.New(), serving: map[string]*worker{}}) })
}

func numbered(from, to int) (keys []string) {
	for i := from; i < to; i++ {
		keys = append(keys, fmt.Sprint("shard:", i))
	}
	return keys
}

func (f *fleet) client(opts ...locker.Option) *locker.Client {
	locks := locker.New(f.store, opts...)
	f.Cleanup(func() { assert.NoError(f, locks.Close()) })
	return locks
}

func (f *fleet) join(keys []string, opts ...locker.Option) *worker {
	ctx, stop := context.WithCancel(f.Context())
	w := &worker{f.client(opts...), stop, make(chan error, 1)}
	var running sync.WaitGroup
	running.Go(func() {
		w.result <- shards.Run(ctx, w.locks, "group", keys, func(ctx context.Context, key string) error { return f.serve(ctx, key, w) })
	})
	f.Cleanup(running.Wait)
	return w
}

func (f *fleet) serve(ctx context.Context, key string, w *worker) error {
	f.mu.Lock()
	assert.Nil(f, f.serving[key], "%s has two workers", key)
	assert.True(f, strings.HasSuffix(locker.FromContext(ctx).Keys()[0], key))
	f.serving[key] = w
	f.starts++
	f.mu.Unlock()

	<-ctx.Done()
	time.Sleep(f.windDown)
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.serving, key)
	return ctx.Err()
}

// after lets d pass. It returns the sizes of the shares, largest first, and how many calls of serve began.
func (f *fleet) after(d time.Duration) (sizes []int, starts int) {
	time.Sleep(d)
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	byWorker := map[*worker]int{}
	for _, w := range f.serving {
		byWorker[w]++
	}
	sizes = slices.Sorted(maps.Values(byWorker))
	slices.Reverse(sizes)
	starts, f.starts = f.starts, 0
	return sizes, starts
}

func (f *fleet) expect(d time.Duration, starts int, sizes ...int) {
	f.Helper()
	gotSizes, gotStarts := f.after(d)
	assert.Equal(f, sizes, gotSizes)
	assert.Equal(f, starts, gotStarts, "calls of serve that began")
}

func TestJoinsAndLeavesMoveOnlyWhatTheyMust(t *testing.T) {
	prefix := middleware(func(_ context.Context, req *locker.Request) error {
		req.Keys = []string{"tenant:" + req.Keys[0]}
		return nil
	})
	for name, opt := range map[string]locker.Option{
		"by default":              locker.WithDefaults(),
		"whatever the defaults":   locker.WithDefaults(locker.WithPermits(3), locker.WithoutRenewal(), locker.WithWait(0), locker.WithMetadata("host")),
		"whatever the hold times": locker.WithDefaults(locker.WithMinHold(20*time.Second), locker.WithMaxHold(30*time.Second)),
		"without retry":           locker.WithoutRetry(),
		"with a local hand-off":   locker.WithLocalHandOff(time.Hour),
		"under a prefix for keys": prefix,
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(f *fleet) {
				keys := numbered(0, 12)
				first := f.join(keys, opt)
				f.expect(0, 12, 12)
				second := f.join(keys, opt)
				f.expect(settle, 6, 6, 6)
				reversed := slices.Concat(keys, keys[:3])
				slices.Reverse(reversed)
				f.join(reversed, opt)
				f.expect(settle, 4, 4, 4, 4)
				f.join(keys, opt)
				f.expect(settle, 3, 3, 3, 3, 3)
				f.join(keys, opt)
				f.expect(settle, 2, 3, 3, 2, 2, 2)
				f.expect(time.Minute, 0, 3, 3, 2, 2, 2)

				second.stop()
				f.expect(settle, 3, 3, 3, 3, 3)
				first.stop()
				f.expect(settle, 3, 4, 4, 4)
				assert.Equal(f, context.Canceled, <-first.result)
			})
		})
	}
}

func TestSpareWorkersStandBy(t *testing.T) {
	simulate(t, func(f *fleet) {
		keys := numbered(0, 1)
		first := f.join(keys)
		f.expect(0, 1, 1)
		f.join(keys)
		f.join(keys)
		f.expect(time.Minute, 0, 1)
		first.stop()
		f.expect(settle, 1, 1)
	})
}

func TestAShardMovesOnlyOnceItsFunctionHasReturned(t *testing.T) {
	simulate(t, func(f *fleet) {
		f.windDown = time.Minute // far longer than the TTL
		keys := numbered(0, 4)
		first := f.join(keys)
		f.expect(0, 4, 4)
		second := f.join(keys)
		f.expect(f.windDown-time.Second, 0, 4)
		f.expect(settle, 2, 2, 2)

		second.stop()
		began := time.Now()
		require.ErrorIs(f, <-second.result, context.Canceled)
		assert.Equal(f, f.windDown, time.Since(began))
		f.expect(0, 2, 4) // it was queueing for them

		// A shard comes back while its function is still stopping.
		third := f.join(keys)
		time.Sleep(settle)
		third.stop()
		f.expect(f.windDown+settle, 2, 4)
		first.stop()
	})
}

func TestAFunctionThatReturnsIsCalledAgainAfterABackoff(t *testing.T) {
	for _, result := range []error{nil, errors.New("no luck"), locker.ErrInvalid} {
		simulate(t, func(f *fleet) {
			ctx, stop := context.WithCancel(f.Context())
			defer stop()
			var delays []time.Duration
			var fences []int64
			last := time.Now()
			err := shards.Run(ctx, f.client(), "group", []string{"k"}, func(ctx context.Context, _ string) error {
				delays, fences = append(delays, time.Since(last)), append(fences, locker.FromContext(ctx).Fence())
				switch len(delays) {
				case 12:
					time.Sleep(time.Minute)
				case 13:
					stop()
				}
				last = time.Now()
				return result
			})
			require.ErrorIs(f, err, context.Canceled)
			for i, limit := range []float64{0, 100, 200, 400, 800, 1600, 3200, 6400, 10000, 10000, 10000, 10000, 100} {
				assert.InDelta(f, limit*3/4, delays[i].Seconds()*1000, limit/4, "call %d", i)
			}
			assert.Len(f, slices.Compact(fences), 1)
		})
	}
}

func TestARollingDeployServesTheUnionThroughout(t *testing.T) {
	simulate(t, func(f *fleet) {
		old, next := numbered(0, 40), numbered(10, 58)
		var leavers []*worker
		for range 4 {
			leavers = append(leavers, f.join(old))
		}
		f.after(settle)
		served := func(keys []string) {
			f.Helper()
			f.after(settle)
			_, starts := f.after(time.Minute)
			assert.Zero(f, starts)
			assert.ElementsMatch(f, keys, slices.Collect(maps.Keys(f.serving)))
		}
		for _, leaver := range leavers {
			f.join(next)
			served(numbered(0, 58))
			leaver.stop()
		}
		served(next)
		f.expect(0, 0, 12, 12, 12, 12)
	})
}

func TestLossesAndOutagesPass(t *testing.T) {
	simulate(t, func(f *fleet) {
		keys := numbered(0, 9)
		for range 3 {
			f.join(keys)
		}
		f.after(settle)

		f.store.Lose(keys[4])
		f.expect(10*time.Second, 1, 3, 3, 3)

		f.store.Lose("group:workers")
		f.expect(time.Minute, 0, 3, 3, 3)

		f.store.SetError(errors.New("no route"))
		f.expect(2*time.Second, 0, 3, 3, 3)
		f.expect(time.Minute, 0)
		f.store.SetError(nil)
		sizes, _ := f.after(settle)
		assert.Equal(f, []int{3, 3, 3}, sizes)
	})
}

// middleware makes an option of a function that may refuse or change a request.
func middleware(before func(context.Context, *locker.Request) error) locker.Option {
	return locker.WithMiddleware(func(next locker.Locker) locker.Locker {
		return locker.Func(func(ctx context.Context, req locker.Request) (*locker.Lock, error) {
			if err := before(ctx, &req); err != nil {
				return nil, err
			}
			return next.Acquire(ctx, req)
		})
	})
}

func TestErrorsOfMiddlewarePass(t *testing.T) {
	simulate(t, func(f *fleet) {
		closes := time.Now().Add(time.Minute)
		f.join(numbered(0, 3), middleware(func(_ context.Context, req *locker.Request) error {
			if left := time.Until(closes); left > 30*time.Second || left > 0 && !req.Shared {
				return errors.New("circuit open")
			}
			return nil
		}))
		f.expect(time.Minute+settle, 3, 3)
	})
}

func TestAWorkerThatCannotTellItsGroupStillRecoversItsShards(t *testing.T) {
	simulate(t, func(f *fleet) {
		var blocked atomic.Bool
		keys := numbered(0, 3)
		f.join(keys, middleware(func(ctx context.Context, req *locker.Request) error {
			if req.Shared && blocked.Load() {
				<-ctx.Done()
			}
			return nil
		}))
		f.expect(settle, 3, 3)
		blocked.Store(true)
		f.store.Lose(keys[0])
		f.expect(30*time.Second, 1, 3)
	})
}

func TestMiddlewareThatChangesMetadataIsRefused(t *testing.T) {
	simulate(t, func(f *fleet) {
		w := f.join(numbered(0, 3), middleware(func(_ context.Context, req *locker.Request) error {
			req.Metadata = "host"
			return nil
		}))
		err := <-w.result
		require.ErrorIs(f, err, locker.ErrInvalid)
		assert.ErrorContains(f, err, "metadata")
	})
}

func TestBreakRescuesAShardWhoseFunctionIsStuck(t *testing.T) {
	simulate(t, func(f *fleet) {
		ctx, stop := context.WithCancel(f.Context())
		defer stop()
		locks, began := f.client(), time.Now()
		time.AfterFunc(time.Minute, func() { assert.NoError(f, locks.Break(ctx, "k")) })
		var calls atomic.Int64
		err := shards.Run(ctx, locks, "group", []string{"k"}, func(context.Context, string) error {
			if calls.Add(1) == 1 {
				time.Sleep(time.Hour)
			} else {
				assert.InDelta(f, 63.5, time.Since(began).Seconds(), 0.5)
				stop()
			}
			return nil
		})
		require.ErrorIs(f, err, context.Canceled)
		assert.EqualValues(f, 2, calls.Load())
		assert.Equal(f, time.Hour, time.Since(began))
	})
}

func TestRunStopsItsShardsForWhatWaitingCannotCure(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(*fleet, *locker.Client)
		want error
	}{
		"Close":    {func(_ *fleet, locks *locker.Client) { _ = locks.Close() }, locker.ErrClosed},
		"Shutdown": {func(f *fleet, locks *locker.Client) { assert.NoError(f, locks.Shutdown(f.Context())) }, locker.ErrClosed},
		"refusal":  {func(f *fleet, _ *locker.Client) { f.store.SetError(locker.ErrRefused) }, locker.ErrRefused},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(f *fleet) {
				w := f.join(numbered(0, 3))
				f.expect(settle, 3, 3)
				c.end(f, w.locks)
				require.ErrorIs(f, <-w.result, c.want)
				assert.Empty(f, f.serving)
			})
		})
	}
}

// stub is a store that counts acquires, and may find data at every key.
type stub struct {
	backend.Backend
	acquires atomic.Int64
	data     bool
}

func (s *stub) Acquire(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	if s.acquires.Add(1); s.data {
		return backend.AcquireResult{Holder: backend.Holder{TTL: -1}}, nil
	}
	return s.Backend.Acquire(ctx, req)
}

func idle(ctx context.Context, _ string) error {
	<-ctx.Done()
	return nil
}

func TestBadInputIsRefusedAndNothingIsSent(t *testing.T) {
	store := &stub{Backend: memory.New()}
	locks, ctx, keys := locker.New(store), t.Context(), numbered(0, 3)
	defer locks.Close()
	for cause, err := range map[string]error{
		"client is nil":       shards.Run(ctx, nil, "g", keys, idle),
		"function for the":    shards.Run(ctx, locks, "g", keys, nil),
		"needs a name":        shards.Run(ctx, locks, "", keys, idle),
		"the limit is 16384":  shards.Run(ctx, locks, strings.Repeat("g", 1<<14), keys, idle),
		"0 keys":              shards.Run(ctx, locks, "g", nil, idle),
		"has 1 to 16384":      shards.Run(ctx, locks, "g", numbered(0, 16385), idle),
		"empty key":           shards.Run(ctx, locks, "g", []string{"a", ""}, idle),
		"reserved":            shards.Run(ctx, locks, "g", []string{"a", "__locker:b"}, idle),
		"the group's own key": shards.Run(ctx, locks, "g", []string{"g:workers"}, idle),
		"option is nil":       shards.Run(ctx, locks, "g", keys, idle, nil),
		"TTL of 0s":           shards.Run(ctx, locks, "g", keys, idle, locker.WithTTL(0)),
		"the limit is 4096":   shards.Run(ctx, locks, "g", keys, idle, locker.WithMetadata(strings.Repeat("m", 5000))),
		"Shared":              shards.Run(ctx, locks, "g", keys, idle, locker.Shared()),
		"WithPermits":         shards.Run(ctx, locks, "g", keys, idle, locker.WithPermits(2)),
	} {
		require.ErrorIs(t, err, locker.ErrInvalid, cause)
		require.ErrorContains(t, err, cause)
	}
	assert.Zero(t, store.acquires.Load())

	store.data = true
	require.ErrorContains(t, shards.Run(ctx, locks, "g", keys, idle), "looks like data")
}

func TestAQuorumIsUnsupported(t *testing.T) {
	store, err := quorum.New([]backend.Backend{memory.New()})
	require.NoError(t, err)
	locks := locker.New(store)
	defer locks.Close()
	require.ErrorIs(t, shards.Run(t.Context(), locks, "g", numbered(0, 3), idle), errors.ErrUnsupported)
}
