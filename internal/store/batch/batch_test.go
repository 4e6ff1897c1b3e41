package batch_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/store/batch"
)

const (
	items    = 16
	maxItems = 256
	maxBytes = 1000
	near     = time.Millisecond
)

type op struct {
	batch.Job[*op]
	err error
}

func ops(n int, p batch.Priority) []*op {
	all := make([]*op, n)
	for i := range all {
		all[i] = new(op)
		all[i].Priority = p
	}
	return all
}

// store records the batches that it gets.
type store struct {
	*batch.Batcher[*op]

	mu             sync.Mutex
	batches        [][]*op
	inFlight, most int
}

// newStore returns a store that answers a batch when serve returns.
func newStore(serve func(ops []*op) error) *store {
	return newPooledStore(0, func(_ context.Context, ops []*op) error { return serve(ops) })
}

func newPooledStore(poolSize int, serve func(context.Context, []*op) error) *store {
	s := new(store)
	send := func(ctx context.Context, ops []*op) error {
		s.mu.Lock()
		s.batches = append(s.batches, slices.Clone(ops))
		s.inFlight++
		s.most = max(s.most, s.inFlight)
		s.mu.Unlock()
		err := serve(ctx, ops)
		s.mu.Lock()
		s.inFlight--
		s.mu.Unlock()
		for _, o := range ops {
			o.err = err
			o.Finish()
		}
		return err
	}
	s.Batcher = batch.New(batch.Config[*op]{Send: send, Items: items, MaxItems: maxItems, MaxBytes: maxBytes, PoolSize: poolSize})
	return s
}

func taking(d time.Duration) func([]*op) error {
	return func([]*op) error {
		time.Sleep(d)
		return nil
	}
}

// until serves nothing before the channel yields.
func until(open <-chan struct{}) func([]*op) error {
	return func([]*op) error {
		<-open
		return nil
	}
}

// newStuckStore returns a store whose ordinary senders are all stuck. Until the test
// ends, it answers only batches with urgent items.
func newStuckStore(t *testing.T, poolSize int) *store {
	s := newPooledStore(poolSize, func(_ context.Context, ops []*op) error {
		if ops[0].Priority != batch.Urgent {
			<-t.Context().Done()
		}
		return nil
	})
	s.saturate(t.Context())
	return s
}

// saturate submits a backlog, and gives it the time to start every sender that it may.
func (s *store) saturate(ctx context.Context) {
	s.start(ctx, ops(10_000, batch.Normal))
	time.Sleep(time.Minute)
}

func (s *store) sent() [][]*op {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.batches)
}

func (s *store) start(ctx context.Context, ops []*op) {
	s.Submit(ctx, ops, func(*op, error) {})
	synctest.Wait()
}

// finish submits ops, and returns how long they took.
func (s *store) finish(t *testing.T, ops []*op) time.Duration {
	start := time.Now()
	var wg sync.WaitGroup
	wg.Add(len(ops))
	s.Submit(t.Context(), ops, func(_ *op, err error) {
		defer wg.Done()
		assert.NoError(t, err)
	})
	wg.Wait()
	return time.Since(start)
}

// clog leaves no sender for anything but urgent items, if the store is silent.
func (s *store) clog(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	s.start(ctx, ops(100*items, batch.Normal))
	time.Sleep(time.Second)
	cancel()
	synctest.Wait()
}

func TestALoneItemIsSentAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(taking(near))
		for range 3 {
			start := time.Now()
			require.NoError(t, s.Do(t.Context(), new(op)))
			assert.Equal(t, near, time.Since(start))
		}
	})
}

func TestTheMostUrgentGoFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		open := make(chan struct{})
		defer close(open)
		s := newStore(until(open))
		s.clog(t.Context())
		before := len(s.sent())

		keepAlives, normal := ops(2, batch.PriorityOf(backend.KeepAlive)), ops(2, batch.PriorityOf(backend.Arrive))
		collects, urgent := ops(2, batch.PriorityOf(backend.Collect)), ops(10, batch.Urgent)
		s.start(t.Context(), slices.Concat(keepAlives, normal, collects, urgent))
		time.Sleep(time.Second)
		assert.True(t, slices.Equal(slices.Concat(urgent, collects, normal, keepAlives), s.sent()[before]))
	})
}

func TestKeepAlivesDoNotStarve(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(taking(near))
		ctx, cancel := context.WithCancel(t.Context())
		s.start(ctx, ops(10_000, batch.Normal))
		assert.Less(t, s.finish(t, ops(100, batch.KeepAlive)), 10*near)
		cancel()
		time.Sleep(near)
	})
}

func TestBatchesAreBoundedInBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(taking(near))
		all := ops(100, batch.Normal)
		for i, o := range all {
			o.Size = []int{1, 300, 600, 5 * maxBytes}[i%4]
		}
		s.finish(t, all)
		for _, sent := range s.sent() {
			size := 0
			for _, o := range sent {
				size += o.Size
			}
			assert.True(t, size <= maxBytes || len(sent) == 1, "%d items of %d bytes", len(sent), size)
		}
	})
}

func TestBatchesFollowTheRoundTripTime(t *testing.T) {
	for trip, want := range map[time.Duration]int{near: items, 20 * time.Millisecond: 5 * items, time.Second: maxItems} {
		synctest.Test(t, func(t *testing.T) {
			s := newStore(taking(trip))
			require.NoError(t, s.Do(t.Context(), new(op)))
			synctest.Wait()
			s.finish(t, ops(5000, batch.Normal))
			assert.Len(t, slices.MaxFunc(s.sent(), func(a, b []*op) int { return len(a) - len(b) }), want)
			assert.Less(t, s.most, batch.MaxSenders)
		})
	}
}

func TestABacklogOfUrgentItemsFillsTheLargestBatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(taking(near))
		s.finish(t, ops(20*maxItems, batch.Urgent))
		assert.Len(t, s.sent()[0], maxItems)
	})
}

func TestUrgentItemsHaveRoomWhenEverySenderIsStuck(t *testing.T) {
	for _, poolSize := range []int{0, 3, 4, 10, 100} {
		synctest.Test(t, func(t *testing.T) {
			s := newStuckStore(t, poolSize)
			assert.LessOrEqual(t, s.finish(t, ops(1, batch.Urgent)), 250*time.Millisecond, "a pool of %d", poolSize)
		})
	}
}

func TestSendersAreBoundedThroughAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		open := make(chan struct{})
		s := newStore(until(open))
		time.AfterFunc(time.Minute, func() { close(open) })
		assert.Equal(t, time.Minute, s.finish(t, ops(100_000, batch.Urgent)))
		assert.Equal(t, batch.MaxSenders, s.most)
	})
}

func TestWhenTheContextEndsOnlyUnsentItemsFail(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(taking(time.Second))
		ctx, cancel := context.WithTimeout(t.Context(), near)
		defer cancel()
		var results sync.Map
		all := ops(1000, batch.Normal)
		s.Submit(ctx, all, func(o *op, err error) {
			_, twice := results.Swap(o, []error{err})
			assert.False(t, twice)
		})
		time.Sleep(time.Minute)

		sent := slices.Concat(s.sent()...)
		require.NotEmpty(t, sent)
		require.Less(t, len(sent), len(all))
		for _, o := range all {
			result, ok := results.Load(o)
			require.True(t, ok)
			if err := result.([]error)[0]; slices.Contains(sent, o) {
				require.NoError(t, err)
			} else {
				require.ErrorIs(t, err, backend.ErrNotApplied)
				require.ErrorIs(t, err, context.DeadlineExceeded)
			}
		}
	})
}

func TestWithdrawnItemsDoNotPileUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		open := make(chan struct{})
		defer close(open)
		s := newStore(until(open))
		s.clog(t.Context())
		s.start(t.Context(), ops(1, batch.Normal)) // one that stays, ahead of them

		withdraw := func() []weak.Pointer[op] {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			two := ops(2, batch.Normal)
			s.start(ctx, two[:1])
			require.ErrorIs(t, s.Do(ctx, two[1]), backend.ErrNotApplied)
			synctest.Wait()
			return []weak.Pointer[op]{weak.Make(two[0]), weak.Make(two[1])}
		}
		withdrawn := withdraw()
		runtime.GC()
		for _, o := range withdrawn {
			assert.Nil(t, o.Value())
		}
	})
}

func TestACallerThatGivesUpIsToldTheLastError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		s := newStore(func([]*op) error {
			if calls.Add(1) == 1 {
				return errors.Join(backend.ErrNotApplied, errors.New("connection refused"))
			}
			time.Sleep(time.Second)
			return nil
		})
		giveUp := func() error {
			ctx, cancel := context.WithTimeout(t.Context(), near)
			defer cancel()
			defer time.Sleep(2 * time.Second)
			return s.Do(ctx, new(op))
		}
		require.NoError(t, s.Do(t.Context(), new(op)))

		err := giveUp()
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorContains(t, err, "connection refused")
		require.NotErrorIs(t, err, backend.ErrNotApplied, "this one was sent")
		assert.Equal(t, context.DeadlineExceeded, giveUp(), "the store has answered since")
	})
}

func TestItemsThatAreDueGoInOrderOfThatTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, due := newStore(taking(near)), ops(4, batch.Urgent)
		for i, after := range []time.Duration{3, 1, 4, 2} {
			due[i].Due = time.Now().Add(after)
		}
		s.finish(t, due)
		for i, want := range []int{1, 3, 0, 2} {
			assert.Same(t, due[want], s.sent()[0][i])
		}
	})
}

func TestUnderABacklogNewWorkThatCanStillBeAnsweredInTimeGoesFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const trip, wait = 4 * time.Millisecond, 50 * time.Millisecond
		s := newPooledStore(1, func(_ context.Context, ops []*op) error { return taking(trip)(ops) })
		var inTime atomic.Int64
		var callers sync.WaitGroup
		for range 1000 { // four times what the store can do
			time.Sleep(time.Millisecond)
			for _, o := range ops(items, batch.Normal) {
				callers.Go(func() {
					ctx, cancel := context.WithTimeout(t.Context(), wait)
					defer cancel()
					if s.Do(ctx, o) == nil {
						inTime.Add(1)
					}
				})
			}
		}
		callers.Wait()
		time.Sleep(trip)
		assert.Greater(t, inTime.Load(), int64(1000/4*items*9/10))
	})
}

func TestABatchThatIsWrittenOffLeavesItsPlaceToTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		silent := ops(1, batch.Normal)
		s := newPooledStore(1, func(_ context.Context, ops []*op) error {
			if ops[0] == silent[0] {
				<-t.Context().Done()
			}
			return nil
		})
		s.start(t.Context(), silent)
		s.start(t.Context(), ops(1, batch.Urgent))
		time.Sleep(time.Second)
		require.Len(t, s.sent(), 1)
		spell, _ := s.Busy()
		assert.Equal(t, time.Second, spell)

		silent[0].WriteOff()
		synctest.Wait()
		assert.Len(t, s.sent(), 2)
		spell, _ = s.Busy()
		assert.Zero(t, spell)
	})
}
