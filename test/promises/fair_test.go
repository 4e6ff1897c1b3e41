package promises

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/testkit/testproc"
)

func TestFairOrderOfArrivalAcrossProcessesAndAdapters(t *testing.T) {
	onOneAdapter(t, func(t *testing.T, s *scene) {
		holder := s.hold(s.client())
		var processes []*testproc.Process
		for i := range 4 {
			processes = append(processes, s.spawn("visitor", part{Adapter: s.nthAdapter(i).Name, Polling: i == 3}))
		}
		arrivals := []int{2, 0, 3, 1, 1, 3, 0, 2, 2, 1, 0, 3}
		for i, p := range arrivals {
			processes[p].Send(strconv.Itoa(i))
			s.awaitWaiters(i + 1)
		}

		require.NoError(t, holder.Unlock())
		fences := make([]int64, len(arrivals))
		for i, p := range arrivals {
			fence, err := strconv.ParseInt(processes[p].Expect(strconv.Itoa(i)+" "), 10, 64)
			require.NoError(t, err)
			fences[i] = fence
		}
		assert.IsIncreasing(t, fences)
	})
}

func TestFairTryLockDoesNotOvertake(t *testing.T) {
	endings := map[string]func(*scene, *locker.Lock){
		"unlocked": func(s *scene, lock *locker.Lock) { require.NoError(s.t, lock.Unlock()) },
		"lapsed":   func(s *scene, _ *locker.Lock) { s.server.Do("DEL", key) }, // no hand-off: the key is free
	}
	onEachCaseOnce(t, endings, func(t *testing.T, s *scene, end func(*scene, *locker.Lock)) {
		holder := s.hold(s.rival)
		pending := s.enqueue(t.Context(), s.client())
		s.proxy.Silence() // the waiter cannot win by being quick

		end(s, holder)
		for _, mode := range modes {
			s.requireBusy(s.rival, mode)
		}
		s.proxy.Unsilence()
		s.requireHolders(s.granted(pending))
	})
}

func TestFairAWaitingWriterHoldsBackLaterReaders(t *testing.T) {
	onOneAdapter(t, func(t *testing.T, s *scene) {
		locks := s.client()
		reader := s.hold(locks, locker.Shared())
		writer := s.enqueue(t.Context(), s.rival)
		s.requireBusy(locks, locker.Shared())
		later := []<-chan outcome{s.enqueue(t.Context(), locks, locker.Shared()), s.enqueue(t.Context(), s.rival, locker.Shared())}

		require.NoError(t, reader.Unlock())
		lock := s.granted(writer)
		s.requireHolders(lock)
		require.NoError(t, lock.Unlock())
		s.requireHolders(s.granted(later[0]), s.granted(later[1]))
	})
}

// contest has goroutines take key again and again, and keeps the score.
type contest struct {
	grants atomic.Int64

	mu     sync.Mutex
	shares []int
	// longest is the most grants that went to others while one call was queued.
	longest int64
}

// queuedAt is a context key. Its value records how many grants had been made when the call
// queued.
type queuedAt struct{}

// referee returns the hook that notes when each call queues. Every client of the contest
// needs it.
func (c *contest) referee() locker.Option {
	return locker.WithHook(func(ctx context.Context, e locker.Event) {
		if at, ok := ctx.Value(queuedAt{}).(*int64); ok && e.Kind == locker.EventWait {
			*at = c.grants.Load()
		}
	})
}

// run spreads contenders over the clients, and starts once all are queued.
func (c *contest) run(s *scene, clients []*locker.Client, contenders int, grants int64) {
	c.shares = make([]int, contenders)
	gate := s.hold(s.rival)
	done := inBackground(func() error {
		return together(contenders, func(i int) (err error) {
			for err == nil && c.grants.Load() < grants {
				err = c.takeTurn(s.t.Context(), clients[i%len(clients)], i)
			}
			return err
		})
	})
	s.awaitWaiters(contenders)
	require.NoError(s.t, gate.Unlock())
	require.NoError(s.t, <-done)
}

func (c *contest) takeTurn(ctx context.Context, locks *locker.Client, contender int) error {
	at := int64(-1)
	return locks.Do(context.WithValue(ctx, queuedAt{}, &at), key, func(context.Context) error {
		time.Sleep(time.Millisecond)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.shares[contender]++
		if before := c.grants.Add(1) - 1; at >= 0 {
			c.longest = max(c.longest, before-at)
		}
		return nil
	})
}

// requireFair checks the order of grants. Equal shares follow from it, but only
// among contenders that come back at once, which a busy machine does not let them.
func (c *contest) requireFair(t *testing.T) {
	t.Helper()
	assert.Less(t, c.longest, int64(len(c.shares)), "a waiter was overtaken")
	assert.Positive(t, slices.Min(c.shares), "shares: %v", c.shares)
}

func TestFairSharesAmong32Contenders(t *testing.T) {
	slow(t)
	const contenders, rounds = 32, 25
	play(t, anyAdapter(t), func(t *testing.T, s *scene) {
		var c contest
		c.run(s, s.fleet(4, c.referee()), contenders, contenders*rounds)
		c.requireFair(t)
	})
}

func TestFairSharesBetweenPollingAndSubscribedClients(t *testing.T) {
	slow(t)
	const contenders, rounds = 8, 12
	onOneAdapter(t, func(t *testing.T, s *scene) {
		var c contest
		polling := s.clientOn(s.store(redisstore.WithPolling()), c.referee())
		c.run(s, append(s.fleet(1, c.referee()), polling), contenders, contenders*rounds)
		c.requireFair(t)
		assert.Zero(t, s.proxy.Count("SUBSCRIBE", "SSUBSCRIBE", "PSUBSCRIBE"))
	})
}
