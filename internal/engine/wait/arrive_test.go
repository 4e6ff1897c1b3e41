package wait

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
)

// slowStore holds each answer back until it is told to go on.
type slowStore struct {
	*rig
	resume chan struct{}
}

func (s slowStore) Acquire(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	res, err := s.rig.Acquire(ctx, req)
	<-s.resume
	return res, err
}

func (r *rig) holdAnswers() (resume func()) {
	s := slowStore{r, make(chan struct{})}
	r.with(func() { r.table.Store = s })
	return func() { close(s.resume) }
}

func TestAFreeKeyCostsOneRequestAndLeavesNoToken(t *testing.T) {
	inRig(t, func(r *rig) {
		r.answer = func(backend.AcquireRequest) (backend.AcquireResult, error) {
			return backend.AcquireResult{Outcome: backend.Granted, Fence: 7}, nil
		}
		won := <-r.queue("k").won
		assert.EqualValues(r, 7, won.Fence)
		r.with(func() {
			require.Len(r, r.requests, 1)
			assert.EqualValues(r, 1, r.requests[0].Place.Attempt, "a busy key would have needed a second request")
			assert.Empty(r, r.table.places)
			assert.False(r, r.table.listening)
		})
	})
}

func TestAWakeUpThatOvertakesTheFirstAnswerIsKept(t *testing.T) {
	for name, c := range map[string]struct {
		wake     func(r *rig, token string)
		claimed  bool
		requests int
	}{
		"a claim": {func(r *rig, token string) { r.table.deliver(r.claim(token)) }, true, 1},
		"a hint":  {func(r *rig, token string) { r.table.deliver(backend.Wake{Token: token, Attempt: 1}) }, false, 2},
		"a claim in a heartbeat": {func(r *rig, token string) {
			time.Sleep(time.Millisecond) // or the token might have been won just now, and would never be released
			r.with(func() { r.result.Wakes = []backend.Wake{r.claim(token)} })
			time.Sleep(backend.HeartbeatInterval)
		}, true, 1},
		"word that some were missed": {func(r *rig, _ string) {
			r.table.Features.QueueHeartbeat = nil
			r.table.deliver(backend.Wake{})
		}, false, 3}, // the other waiter asks again too
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, func(r *rig) {
				r.queue("x") // so that heartbeats are sent
				resume := r.holdAnswers()
				q := r.queue("k")
				c.wake(r, q.token)
				resume()
				r.with(func() {
					assert.Equal(r, c.claimed, len(q.won) == 1)
					assert.Len(r, r.requests[1:], c.requests)
					assert.Empty(r, r.releases)
				})
			})
		})
	}
}

type panickingStore struct{ *rig }

func (panickingStore) Acquire(context.Context, backend.AcquireRequest) (backend.AcquireResult, error) {
	panic("after the grant")
}

func TestAFirstRequestThatPanicsIsGivenBack(t *testing.T) {
	inRig(t, func(r *rig) {
		r.table.Store = panickingStore{r}
		c := r.table.Start([]string{"k"}, Terms{TTL: 10 * time.Second, Patient: true})
		assert.Panics(r, func() { _, _ = c.Attempt(r.Context()) })
		c.GiveUp()
		r.with(func() {
			require.Len(r, r.releases, 1)
			assert.True(r, r.releases[0].Tombstone)
			assert.Empty(r, r.table.places)
		})
	})
}

func TestRequestsShareARecentBeatThatIsNeverBehindAHeartbeat(t *testing.T) {
	inRig(t, func(r *rig) {
		beat := func() (beat int64) {
			r.queue("k")
			r.with(func() { beat = r.requests[len(r.requests)-1].Place.Beat })
			return beat
		}
		first := beat()
		assert.Positive(r, first)
		time.Sleep(time.Millisecond / 2)
		assert.Equal(r, first, beat())

		r.table.deliver(backend.Wake{}) // which brings the heartbeat forward
		synctest.Wait()
		next := beat()
		r.with(func() {
			require.Len(r, r.heartbeats, 1)
			assert.Greater(r, r.heartbeats[0].Beat, first)
			assert.Equal(r, r.heartbeats[0].Beat, next)
		})
	})
}
