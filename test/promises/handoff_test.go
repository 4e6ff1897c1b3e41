package promises

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
)

// handOffAfter has a client behind the proxy wait for key, and then get it from
// the rival. It also returns a time just before the hand-off.
func (s *scene) handOffAfter(wait time.Duration, c *locker.Client, opts ...locker.LockOption) (*locker.Lock, time.Time) {
	s.t.Helper()
	holder := s.hold(s.rival)
	pending := s.enqueue(s.t.Context(), c, opts...)
	s.awaitSubscriptions(1)
	time.Sleep(wait)
	before := time.Now()
	require.NoError(s.t, holder.Unlock())
	return s.granted(pending), before
}

// longWait is longer than shortTTL and than the life of an address. It ends late between two
// of the waiter's heartbeats, when the least is left of a claim.
const longWait = 3800 * time.Millisecond

func TestHandOffAfterALongWaitGivesTheWholeLease(t *testing.T) {
	slow(t)
	onEachCaseOnce(t, modes, func(t *testing.T, s *scene, mode locker.LockOption) {
		lock, _ := s.handOffAfter(longWait, s.client(noRetries), mode)
		until(t, "the claim has become a lease", func() bool { return s.ttlOf(key) > longTTL-patience })
		time.Sleep(shortTTL) // past the end of the claim
		s.requireHolders(lock)
	})
}

func TestHandOffAfterALongWaitGivesTheWholeFixedLease(t *testing.T) {
	slow(t)
	ttls := map[string]time.Duration{"shorter than a claim": time.Second, "longer than a claim": 5 * time.Second}
	onEachCaseOnce(t, ttls, func(t *testing.T, s *scene, ttl time.Duration) {
		lock, handed := s.handOffAfter(longWait, s.client(noRetries), locker.WithTTL(ttl), locker.WithoutRenewal())
		assert.LessOrEqual(t, s.ttlOf(key), ttl)
		awaitLoss(t, lock)
		assert.Greater(t, time.Since(handed), ttl*85/100, "all but the margin for being told first")
	})
}

func TestToldFirstWhenCutOffJustAfterAHandOff(t *testing.T) {
	slow(t)
	waits := map[string]time.Duration{"short wait": 0, "long wait": longWait}
	onEachCaseOnce(t, waits, func(_ *testing.T, s *scene, wait time.Duration) {
		// If the claim's renewal slips through after all, the lease is still one
		// that the test can wait out.
		locks := s.client(noRetries, on(locker.EventGrant, s.proxy.Silence))
		lock, _ := s.handOffAfter(wait, locks, locker.WithTTL(3*shortTTL))
		s.requireToldFirst(lock)
	})
}

// A claim counted from the wake-up's arrival would end after the key does.
func TestToldFirstWhenTheWakeUpWasSlow(t *testing.T) {
	slow(t)
	onOneAdapter(t, func(t *testing.T, s *scene) {
		holder := s.hold(s.rival)
		locks := s.client(noRetries, on(locker.EventGrant, s.proxy.Silence))
		pending := s.enqueue(t.Context(), locks, locker.WithTTL(3*shortTTL))
		s.awaitSubscriptions(1)
		s.proxy.SetLatency(time.Second)

		require.NoError(t, holder.Unlock())
		s.requireToldFirst(s.granted(pending))
	})
}

func TestHandOffPassesOnWhenItsWaiterGivesUp(t *testing.T) {
	onEachCaseOnce(t, modes, func(t *testing.T, s *scene, mode locker.LockOption) {
		holder := s.hold(s.rival)
		locks := s.client(noRetries)
		ctx, cancel := context.WithCancel(t.Context())
		quitter := s.enqueue(ctx, locks, mode, locker.WithMetadata("quitter"))
		next := s.enqueue(t.Context(), s.rival, locker.WithMetadata("next"))
		s.awaitSubscriptions(1)

		// The quitter hears neither a wake-up nor a reply that grants it the key.
		s.proxy.DropMessages()
		reply := s.proxy.HoldReply(onKey)
		require.NoError(t, holder.Unlock())
		reply.Wait(t) // a heartbeat has told it to ask
		require.Equal(t, "quitter", s.inspect().Holders[0].Metadata)

		cancel()
		require.ErrorIs(t, receive(t, quitter).err, context.Canceled)
		reply.Release()
		require.NoError(t, locks.Close()) // waits for the clean-up, but not for the claim to lapse
		holders := s.inspect().Holders
		require.Len(t, holders, 1)
		assert.Equal(t, "next", holders[0].Metadata)
		s.granted(next)
	})
}

func TestHandOffRacingWithCancellationStrandsNothing(t *testing.T) {
	onOneAdapter(t, func(t *testing.T, s *scene) {
		store := s.store()
		for i := range 30 {
			locks := s.clientOn(store, noRetries)
			holder := s.granted(request(t.Context(), s.rival))
			ctx, cancel := context.WithCancel(t.Context())
			quitter := s.enqueue(ctx, locks)
			s.awaitSubscriptions(1)
			time.AfterFunc(time.Duration(i)*30*time.Microsecond, cancel)
			require.NoError(t, holder.Unlock())

			if result := receive(t, quitter); result.err == nil {
				require.NoError(t, result.lock.Unlock())
			} else {
				require.ErrorIs(t, result.err, context.Canceled)
			}
			require.NoError(t, locks.Close()) // waits for the clean-up
			require.False(t, s.taken(), "the claim was left to lapse")
			s.awaitSubscriptions(0)
		}
	})
}
