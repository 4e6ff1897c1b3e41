package locker_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/memory"
)

// journal keeps a client's events.
type journal struct {
	mu     sync.Mutex
	events []locker.Event
}

// observe replaces the client under test with one whose events are kept.
func (w *world) observe(opts ...locker.Option) *journal {
	j := new(journal)
	w.locks = w.client(w.link, append(opts, locker.WithHook(j.hook))...)
	return j
}

func (j *journal) hook(_ context.Context, e locker.Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.events = append(j.events, e)
}

func (j *journal) all() []locker.Event {
	synctest.Wait()
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.events)
}

// story names each event, with its outcome if it has an error.
func (j *journal) story() string {
	var words []string
	for _, e := range j.all() {
		words = append(words, strings.TrimSuffix(e.Kind.String()+":"+e.Outcome(), ":ok"))
	}
	return strings.Join(words, " ")
}

var everySecond = locker.WithRetry(locker.ConstantBackoff(time.Second))

// stories are the ways that a call can go, with the events that tell of them.
var stories = map[string]story{
	"uncontended": {"attempt grant renew release", func(w *world) {
		lock := w.hold("k")
		pass(defaultTTL / 3)
		w.unlock(w.reenter(lock, "k"), lock, lock)
	}},
	"busy": {"attempt:busy fail:busy", func(w *world) {
		w.occupy("k")
		_, _ = w.locks.TryLock(w.ctx, "k")
	}},
	"invalid": {"fail:invalid", func(w *world) { _, _ = w.locks.Lock(w.ctx, "") }},
	"won after a wait": {"attempt:busy wait:busy retry:busy attempt:busy retry:busy attempt grant wait_end release", func(w *world) {
		w.occupy("k", locker.WithTTL(1500*time.Millisecond), locker.WithoutRenewal())
		_ = w.locks.Do(w.ctx, "k", nothing)
	}},
	"wait abandoned": {"attempt:busy wait:busy wait_end:busy fail:busy", func(w *world) {
		w.occupy("k")
		_, _ = w.locks.Lock(w.ctx, "k", locker.WithWait(promptly))
	}},
	"closed in a wait": {"attempt:busy wait:busy wait_end:closed fail:closed", func(w *world) {
		w.occupy("k")
		queue(w.ctx, w.locks, "k")
		w.close()
	}},
	"renewal fails": {"attempt grant renew:refused renew release", func(w *world) {
		lock := w.hold("k")
		w.link.next(opExtend, failWith(errPassword))
		pass(defaultTTL / 2)
		w.unlock(lock)
	}},
	"release fails": {"attempt grant release:unavailable", func(w *world) {
		w.link.always(failWith(errCut), opRelease)
		_ = w.hold("k").Unlock()
	}},
	"lost while held": {"attempt grant loss:lost", func(w *world) {
		lock := w.hold("k")
		w.store.Lose("k")
		lifetime(lock)
		_ = lock.Unlock()
	}},
	"lost at Unlock": {"attempt grant loss:lost", func(w *world) {
		lock := w.hold("k")
		w.store.Lose("k")
		_ = lock.Unlock()
	}},
	"held at Close": {"attempt grant loss:closed", func(w *world) {
		w.hold("k")
		w.close()
	}},
	"detached and resumed": {"attempt grant renew detach attempt grant release", func(w *world) {
		lock := w.hold("k")
		w.unlock(w.must(w.locks.Resume(w.ctx, w.detach(lock))), lock)
	}},
	"several keys": {"attempt grant grant release release", func(w *world) { w.unlock(w.must(w.queueAll().wait())) }},
	"several keys, one busy": {"attempt:busy fail:busy", func(w *world) {
		w.occupy("b")
		w.queueAll(locker.WithWait(0))
	}},
	"already done": {"attempt", func(w *world) {
		w.once(w.rival)
		w.once(w.locks)
	}},
}

type story struct {
	events string
	play   func(*world)
}

func TestEventsComeInOrder(t *testing.T) {
	simulateEach(t, stories, func(t *testing.T, w *world, s story) {
		j := w.observe(everySecond)
		s.play(w)
		pass(time.Minute)
		assert.Equal(t, s.events, j.story())
	})
}

func TestEventsDescribeTheirCall(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		j := w.observe(everySecond)
		holder := w.occupy("k")
		waiter := queue(w.ctx, w.locks, "k", locker.WithMetadata("job"), locker.WithoutRenewal())
		pass(promptly)
		w.unlock(holder)
		lock := w.must(waiter.wait())
		pass(time.Second)
		w.unlock(lock)

		want := []locker.Event{
			{Kind: locker.EventAttempt, Attempt: 1},
			{Kind: locker.EventWait, Attempt: 1},
			{Kind: locker.EventRetry, Attempt: 1, Wait: promptly},
			{Kind: locker.EventAttempt, Attempt: 2, Wait: promptly},
			{Kind: locker.EventGrant, Wait: promptly, Fence: lock.Fence()},
			{Kind: locker.EventWaitEnd, Attempt: 2, Wait: promptly},
			{Kind: locker.EventRelease, Wait: promptly, Fence: lock.Fence(), Hold: time.Second},
		}
		got := j.all()
		require.Len(t, got, len(want))
		for i, e := range want {
			e.ID, e.Key, e.Metadata, e.Err = got[0].ID, "k", "job", got[i].Err
			assert.Equal(t, e, got[i])
		}
	})
}

func TestEventsReachEveryHookInOrderWithTheCallersValues(t *testing.T) {
	var trail []string
	note := func(name string) locker.Option {
		return locker.WithHook(func(ctx context.Context, e locker.Event) {
			trail = append(trail, fmt.Sprint(name, " ", e.Kind, " ", ctx.Value(contextKey{})))
		})
	}
	simulate(t, func(t *testing.T, w *world) {
		lock := w.must(w.locks.Lock(context.WithValue(w.within(time.Second), contextKey{}, "trace"), "k"))
		pass(defaultTTL / 3)
		w.unlock(lock)
		assert.Equal(t, []string{
			"a attempt trace", "b attempt trace", "a grant trace", "b grant trace",
			"a renew trace", "b renew trace", "a release trace", "b release trace",
		}, trail)
	}, note("a"), note("b"))
}

func TestEventsPairUpWhateverHappens(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		const callers, rounds = 16, 40
		j, keys := w.observe(), numberedKeys(4)
		var wg sync.WaitGroup
		for seed := range uint64(callers) {
			random := rand.New(rand.NewPCG(seed, 0))
			// Few distinct times make goroutines meet at the same instant.
			moment := func() time.Duration { return time.Duration(random.IntN(12)) * promptly }
			wg.Go(func() {
				for range rounds {
					w.link.next(allOperations[random.IntN(3)], []fault{nil, nil, cutReply, swallowReply}[random.IntN(4)])
					pair := []string{keys[random.IntN(4)], keys[random.IntN(4)]}
					lock, err := w.locks.LockAll(w.ctx, pair, locker.WithTTL(time.Second), locker.WithWait(moment()), locker.WithMaxHold(moment()))
					if err != nil {
						continue
					}
					if random.IntN(4) == 0 {
						w.store.Lose(pair[0])
					}
					time.Sleep(moment())
					_ = lock.Unlock() // its result is in the events
				}
			})
		}
		wg.Wait()
		pass(time.Minute)
		w.assertFree(keys...)

		calls, holds := map[uint64]string{}, map[string]string{}
		for _, e := range j.all() {
			if e.Kind <= locker.EventGrant {
				calls[e.ID] += e.Kind.String() + " "
			}
			if e.Kind >= locker.EventGrant && e.Kind != locker.EventRenew {
				holds[fmt.Sprint(e.ID, " ", e.Key)] += e.Kind.String() + " "
			}
		}
		assert.Len(t, calls, callers*rounds)
		for _, call := range calls {
			assert.Regexp(t, `^attempt ((grant )+|fail |wait (retry attempt )*((grant )+wait_end |wait_end fail ))$`, call)
		}
		assert.NotEmpty(t, holds)
		for _, hold := range holds {
			assert.Regexp(t, `^grant (release|loss) $`, hold)
		}
	})
}

func TestEventOutcomeIsOneOfAFewWords(t *testing.T) {
	for want, err := range map[string]error{
		"ok": nil, "error": errWork, "lost": locker.ErrLost, "invalid": locker.ErrInvalid,
		"unsupported": errors.ErrUnsupported, "refused": backend.ErrRefused,
		"canceled": context.Canceled, "timeout": context.DeadlineExceeded,
		"busy":        errors.Join(context.DeadlineExceeded, &locker.BusyError{}),
		"unavailable": errors.Join(context.Canceled, locker.ErrUnavailable),
		"closed":      errors.Join(locker.ErrLost, locker.ErrClosed),
	} {
		assert.Equal(t, want, locker.Event{Err: err}.Outcome())
	}
	assert.Equal(t, "EventKind(0) EventKind(99)", fmt.Sprint(locker.EventKind(0), locker.EventKind(99)))
}

// A client that built its events and then found nobody to tell would allocate
// as much without a hook as with one.
func TestEventsCostNoAllocationWithoutAHook(t *testing.T) {
	allocations := func(opts ...locker.Option) float64 {
		locks := locker.New(memory.New(), opts...)
		defer locks.Close()
		return testing.AllocsPerRun(200, func() { require.NoError(t, locks.Do(context.Background(), "k", nothing)) })
	}
	bare := allocations()
	assert.Zero(t, allocations(locker.WithHook(nil), locker.WithLogger(nil))-bare)
	assert.Less(t, bare, allocations(locker.WithHook(func(context.Context, locker.Event) {})))
}
