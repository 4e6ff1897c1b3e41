package promises

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
)

func TestMinHoldOutlastsUnlock(t *testing.T) {
	onEachCaseOnce(t, modes, func(t *testing.T, s *scene, mode locker.LockOption) {
		end := time.Now().Add(shortTTL)
		lock := s.hold(s.client(), mode, locker.WithMinHold(shortTTL))
		cut := s.proxy.CutReply(onKey) // the resend must not end the hold
		require.NoError(t, lock.Unlock())
		cut.Wait(t)
		s.requireBusy(s.rival)

		s.granted(request(t.Context(), s.rival)) // long before the TTL
		assert.Greater(t, time.Now(), end)
	})
}

func TestMinHoldOutlastsACrash(t *testing.T) {
	slow(t)
	const ttl, minHold = time.Second, 2 * shortTTL
	onEachCaseOnce(t, map[string]bool{"direct grant": false, "hand-off": true}, func(t *testing.T, s *scene, handOff bool) {
		var gate *locker.Lock
		if handOff {
			gate = s.hold(s.rival)
		}
		beforeGrant := time.Now()
		holder := s.spawn("holder", part{TTL: ttl, MinHold: minHold})
		if handOff {
			s.awaitWaiters(1)
			beforeGrant = time.Now()
			require.NoError(t, gate.Unlock())
		}
		s.lockedBy(holder)
		time.Sleep(ttl) // its renewals must not shorten the hold
		holder.Kill()

		s.granted(request(t.Context(), s.rival))
		assert.Greater(t, time.Since(beforeGrant), minHold)
	})
}

func TestMinHoldDoesNotApplyToAGrantThatNeverReachedItsCaller(t *testing.T) {
	onEachCaseOnce(t, modes, func(t *testing.T, s *scene, mode locker.LockOption) {
		ctx, cancel := context.WithCancel(t.Context())
		reply := s.proxy.HoldReply(onKey)
		pending := request(ctx, s.client(), mode, locker.WithMinHold(time.Hour))
		reply.Wait(t)
		require.Greater(t, s.ttlOf(key), 59*time.Minute)

		cancel()
		require.ErrorIs(t, receive(t, pending).err, context.Canceled)
		reply.Release()
		s.awaitFree()
	})
}
