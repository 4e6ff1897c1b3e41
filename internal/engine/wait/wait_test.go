package wait

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/clock"
	"github.com/locker/locker/internal/engine/lease"
	"github.com/locker/locker/internal/engine/lifecycle"
	"github.com/locker/locker/internal/engine/rpc"
)

var errCut = errors.New("connection cut")

// rig is a table over a store that answers as the test says. By default every key is
// busy, and its waiter gets a place in the partition that is the length of its name.
type rig struct {
	*testing.T
	table *Table

	mu         sync.Mutex
	answer     func(backend.AcquireRequest) (backend.AcquireResult, error)
	result     backend.HeartbeatResult // its Wakes and More are given once
	failure    error                   // of heartbeats
	requests   []backend.AcquireRequest
	heartbeats []backend.HeartbeatRequest
	releases   []backend.ReleaseRequest
}

func inRig(t *testing.T, test func(r *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r, life := &rig{T: t, result: backend.HeartbeatResult{Epoch: 1}}, lifecycle.New()
		r.answer = func(req backend.AcquireRequest) (backend.AcquireResult, error) {
			return backend.AcquireResult{Epoch: r.result.Epoch, Partition: len(req.Key)}, nil
		}
		keeper := lease.NewKeeper(r, r.Features(), life, clock.New(clock.ThisMachine()), 2*time.Second)
		r.table = NewTable(Config{
			Store: r, Features: r.Features(), Life: life, Keeper: keeper, Timeout: 2 * time.Second,
			Busy: func(string, backend.Holder) error { return ErrBusy },
		})
		defer keeper.Stop()
		defer life.Stop()
		test(r)
	})
}

func (r *rig) Features() backend.Features {
	return backend.Features{
		Tombstones: true,
		Listen:     func(ctx context.Context, _ string, _ func(backend.Wake)) { <-ctx.Done() },
		QueueHeartbeat: func(_ context.Context, reqs []backend.HeartbeatRequest, done func(int, backend.HeartbeatResult, error)) {
			for i, req := range reqs {
				r.mu.Lock()
				res, err := r.result, r.failure
				r.heartbeats, r.result.Wakes, r.result.More = append(r.heartbeats, req), nil, false
				r.mu.Unlock()
				done(i, res, err)
			}
		},
	}
}

func (r *rig) Acquire(_ context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.requests = append(r.requests, req)
	return r.answer(req)
}

func (r *rig) Extend(context.Context, backend.ExtendRequest) error { return nil }

func (r *rig) Release(_ context.Context, req backend.ReleaseRequest) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.releases = append(r.releases, req)
	return nil
}

// with runs fn once all that can happen at this instant has happened. It may read and
// change the store's fields.
func (r *rig) with(fn func()) {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	fn()
}

// caller is a call that waits until it wins or is stopped.
type caller struct {
	token string
	stop  context.CancelFunc
	won   chan Grant
}

func (r *rig) queue(key string) (q caller) {
	ctx, stop := context.WithCancel(r.Context())
	q.stop, q.won = stop, make(chan Grant, 1)
	go func() {
		c := r.table.Start([]string{key}, Terms{TTL: 10 * time.Second, Patient: true})
		defer c.End()
		for {
			grants, err := c.Attempt(ctx)
			if err == nil {
				q.won <- grants[0]
				c.HandedOver()
				return
			}
			if !Retryable(err) || c.Pause(ctx, nil, time.Hour, err) != nil {
				return
			}
		}
	}()
	r.with(func() { q.token = r.requests[len(r.requests)-1].Token })
	return q
}

// claim is a wake-up with a claim that counts from now.
func (r *rig) claim(token string) backend.Wake {
	return backend.Wake{Token: token, Key: "k", Attempt: 1, Beat: beatAt(r.table.Keeper.Now()), Claim: backend.AddressLife, Fence: 7}
}

func TestAPlaceGoesThroughItsStates(t *testing.T) {
	type answer struct {
		res backend.AcquireResult
		err error
	}
	inQueue, noPlace := answer{res: backend.AcquireResult{Epoch: 1}}, answer{}
	for name, c := range map[string]struct {
		answer          answer
		overtaken       bool // by a wake-up
		want            state
		owed, tombstone bool // a release is owed, and it needs a tombstone
	}{
		"a place":              {answer: inQueue, want: queued, owed: true},
		"a place and a wake":   {answer: inQueue, overtaken: true, want: woken, owed: true},
		"no place":             {answer: noPlace, want: outside},
		"a grant":              {answer: answer{res: backend.AcquireResult{Outcome: backend.Granted}}, want: granted, owed: true},
		"a record":             {answer: answer{res: backend.AcquireResult{Outcome: backend.Done}}, want: refused},
		"a refusal":            {answer: answer{err: backend.ErrRefused}, want: refused},
		"a failure, not run":   {answer: answer{err: backend.ErrNotApplied}, want: outside},
		"a failure, maybe run": {answer: answer{err: errCut}, want: outside, owed: true, tombstone: true},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, func(r *rig) {
				p := r.table.newWaiter([]string{"k"}, &Terms{TTL: time.Second, Patient: true}, true).group.places[0]
				r.table.mu.Lock()
				defer r.table.mu.Unlock()
				require.Equal(r, untried, p.state)
				req := p.request(true)
				if c.overtaken {
					p.wake(backend.Wake{Token: req.Token, Attempt: 1})
				}
				_ = p.note(c.answer.res, c.answer.err)
				assert.Equal(r, c.want, p.state)

				var want []lease.Release
				if c.owed {
					want = append(want, lease.Release{Key: "k", Token: req.Token, Tombstone: c.tombstone, Lasts: time.Second})
				}
				if c.answer.res.Epoch != 0 {
					want[0].Queued = true
				}
				assert.Equal(r, want, p.withdraw(nil))
				assert.Equal(r, untried, p.state)
				assert.Empty(r, r.table.places)
			})
		})
	}
}

func TestEachPartitionGetsOneHeartbeatASecondWhileItHasPlaces(t *testing.T) {
	inRig(t, func(r *rig) {
		var calls []caller
		for _, key := range []string{"a", "b", "c", "long", "long"} {
			calls = append(calls, r.queue(key))
		}
		time.Sleep(time.Second)
		r.with(func() { r.heartbeats = nil })
		time.Sleep(time.Minute)
		r.with(func() {
			assert.Len(r, r.heartbeats, 2*60)
			assert.Len(r, r.requests, len(calls))
		})

		for _, c := range calls {
			c.stop()
		}
		time.Sleep(2 * time.Second)
		r.with(func() { r.heartbeats = nil })
		time.Sleep(time.Minute)
		r.with(func() { assert.Empty(r, r.heartbeats) })
		assert.Empty(r, r.table.heartbeats.partitions)
	})
}

func TestHeartbeatsPollWhileWakeUpsDoNotArrive(t *testing.T) {
	inRig(t, func(r *rig) {
		r.result.Poll = true
		q := r.queue("k")
		time.Sleep(time.Minute)
		r.with(func() {
			assert.InEpsilon(r, int(time.Minute/maxPoll), len(r.heartbeats), 0.15)
			r.result.Wakes = []backend.Wake{r.claim(q.token)}
		})
		began := time.Now()
		assert.EqualValues(r, 7, (<-q.won).Fence)
		assert.LessOrEqual(r, time.Since(began), maxPoll)
	})
}

func TestWakeUpsAreReportedAsReceivedAfterTheLastPlaceHasGone(t *testing.T) {
	inRig(t, func(r *rig) {
		q := r.queue("k")
		time.Sleep(time.Second)
		wakes := []backend.Wake{r.claim(q.token)}
		r.table.deliver(wakes[0])
		<-q.won
		r.with(func() { r.result.Wakes = wakes })
		time.Sleep(time.Minute)
		r.with(func() {
			assert.Equal(r, wakes, r.heartbeats[len(r.heartbeats)-1].Received)
			assert.Empty(r, r.releases, "the repeated wake-up is for a token that holds the key")
		})
	})
}

func TestAClaimIsUsedOnlyWhileMostOfItIsLeft(t *testing.T) {
	for age, asks := range map[time.Duration]bool{0: false, 1400 * time.Millisecond: false, 1500 * time.Millisecond: true, -time.Second: true} {
		inRig(t, func(r *rig) {
			q := r.queue("k")
			time.Sleep(time.Minute)
			wake := r.claim(q.token)
			wake.Beat = beatAt(r.table.Keeper.Now() - age)
			r.table.deliver(wake)
			r.with(func() {
				assert.Equal(r, asks, len(r.requests) == 2, "at an age of %v", age)
				assert.Equal(r, !asks, len(q.won) == 1, "at an age of %v", age)
			})
		})
	}
}

func TestAWakeUpThatAnAnswerHasOutdatedIsIgnored(t *testing.T) {
	inRig(t, func(r *rig) {
		q := r.queue("k")
		r.table.deliver(backend.Wake{Token: q.token, Attempt: 1})
		synctest.Wait()
		r.table.deliver(r.claim(q.token))
		r.with(func() {
			assert.Len(r, r.requests, 2)
			assert.Empty(r, q.won)
		})
	})
}

func TestOnlyThePlacesOfAnotherEpochAskAgain(t *testing.T) {
	inRig(t, func(r *rig) {
		old := r.queue("a")
		time.Sleep(time.Second)
		r.with(func() { r.result.Epoch = 2 })
		r.queue("b") // it makes the address anew, before any heartbeat has seen the loss
		time.Sleep(time.Minute)
		r.with(func() {
			require.Len(r, r.requests, 3)
			assert.Equal(r, old.token, r.requests[2].Token)
		})
	})
}

func TestAWakeUpForAnUnknownTokenIsAnsweredWithARelease(t *testing.T) {
	inRig(t, func(r *rig) {
		r.queue("k")
		time.Sleep(1500 * time.Millisecond)
		r.table.deliver(r.claim("forged"))
		r.with(func() {
			assert.Empty(r, r.releases, "the listener's word is not enough")
			r.result.Wakes = []backend.Wake{r.claim("stray")}
		})
		r.table.deliver(r.claim("stray"))
		r.with(func() { assert.Equal(r, []backend.ReleaseRequest{{Key: "k", Token: "stray"}}, r.releases) })
	})
}

func TestALateWakeUpNeverReleasesATokenThatWasWon(t *testing.T) {
	for _, late := range []time.Duration{0, time.Second, 4 * time.Second, 7 * time.Second, time.Minute} {
		for _, othersWait := range []bool{false, true} {
			inRig(t, func(r *rig) {
				if time.Sleep(time.Second); othersWait {
					r.queue("other")
				}
				// A second copy of the request finds the claim that the first has led to.
				var wake backend.Wake
				busy := r.answer
				r.with(func() {
					r.answer = func(req backend.AcquireRequest) (backend.AcquireResult, error) {
						wake, r.answer = r.claim(req.Token), busy
						return backend.AcquireResult{Outcome: backend.Granted}, nil
					}
				})
				<-r.queue("k").won
				time.Sleep(late)
				r.queue("k")
				r.with(func() { r.result.Wakes = []backend.Wake{wake} })
				time.Sleep(2 * time.Second)
				r.with(func() {
					assert.True(r, slices.ContainsFunc(r.heartbeats, func(h backend.HeartbeatRequest) bool { return len(h.Received) > 0 }))
					assert.Empty(r, r.releases, "after %v", late)
				})
			})
		}
	}
}

func TestPlacesAskForThemselvesWhileHeartbeatsAreRefused(t *testing.T) {
	inRig(t, func(r *rig) {
		r.failure = backend.ErrRefused
		r.queue("k")
		time.Sleep(time.Minute)
		r.with(func() { assert.InDelta(r, 60, len(r.requests), 3) })
	})
}

func TestHeartbeatsThatFailAreThePlacesAnswerAndCostNoMore(t *testing.T) {
	inRig(t, func(r *rig) {
		r.failure = errCut
		q := r.queue("k")
		time.Sleep(time.Minute)
		r.with(func() {
			assert.InDelta(r, 60, len(r.heartbeats), 3)
			assert.Len(r, r.requests, 1)
		})
		r.table.mu.Lock()
		defer r.table.mu.Unlock()
		answer := r.table.places[q.token].latestAnswer()
		require.ErrorIs(r, answer, rpc.ErrUnavailable)
		require.ErrorIs(r, answer, errCut)
	})
}

func TestAPlaceAsksAgainEveryFewMinutesInCaseItWasLostUnseen(t *testing.T) {
	inRig(t, func(r *rig) {
		r.queue("k")
		time.Sleep(minTrust - time.Second)
		r.with(func() { assert.Len(r, r.requests, 1) })
		time.Sleep(minTrust + 2*reviewPause)
		r.with(func() { assert.Contains(r, []int{2, 3}, len(r.requests)) })
	})
}
