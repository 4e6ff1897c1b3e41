package promises

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/testkit/adapters"
)

func TestHonestErrorsWhenTheWaitEndsOnAHeldKey(t *testing.T) {
	onOneAdapter(t, func(t *testing.T, s *scene) {
		holder := s.hold(s.rival, locker.WithMetadata("host a,\n100% busy"))
		_, err := s.client().Lock(t.Context(), key, locker.WithWait(2*time.Second))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.NotErrorIs(t, err, locker.ErrUnavailable)

		var busy *locker.BusyError
		require.ErrorAs(t, err, &busy)
		assert.Equal(t, holder.Fence(), busy.Holder.Fence)
		assert.Equal(t, "host a,\n100% busy", busy.Holder.Metadata)
	})
}

func TestHonestErrorsWhenTheWaitEndsInAnOutage(t *testing.T) {
	slow(t)
	outages := map[string]func(*scene){
		"refused": func(s *scene) { s.proxy.Down() },
		"silent":  func(s *scene) { s.proxy.Silence() },
		"crashed": func(s *scene) { s.server.Kill() },
	}
	onEachCase(t, outages, func(t *testing.T, s *scene, interrupt func(*scene)) {
		s.server.Do("SET", key, "theirs")
		pending := s.enqueue(t.Context(), s.client(usualTimeout), locker.WithWait(6*time.Second))
		interrupt(s)

		err := receive(t, pending).err
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorIs(t, err, locker.ErrUnavailable)
		require.NotErrorIs(t, err, locker.ErrBusy)
	})
}

func TestHonestErrorsARefusalFailsAtOnce(t *testing.T) {
	type refusal struct {
		change []any // to the user's ACL
		want   string
	}
	refusals := map[string]refusal{
		"wrong password": {[]any{"resetpass", ">another"}, "WRONGPASS"},
		"no scripts":     {[]any{"-@scripting"}, "NOPERM"},
		"other keys":     {[]any{"resetkeys", "~other:*"}, "NOPERM"},
	}
	onEachCase(t, refusals, func(t *testing.T, s *scene, r refusal) {
		// The user is changed later, since rueidis connects when it is made.
		const password = "open-sesame"
		s.server.Do("ACL", "SETUSER", "app", "on", ">"+password, "~*", "&*", "+@all")
		store := s.adapter.Open(t, adapters.Config{Addr: s.proxy.Addr, Username: "app", Password: password})
		s.server.Do(append([]any{"ACL", "SETUSER", "app"}, r.change...)...)
		s.proxy.Cut()

		var attempts atomic.Int64
		_, err := s.clientOn(store, countingAttempts(&attempts)).Lock(t.Context(), key)
		require.ErrorIs(t, err, backend.ErrRefused)
		require.NotErrorIs(t, err, locker.ErrUnavailable)
		require.ErrorContains(t, err, r.want)
		assert.NotContains(t, err.Error(), password)
		assert.EqualValues(t, 1, attempts.Load())
	})
}

func TestCheckedInputSendsNothing(t *testing.T) {
	onOneAdapter(t, func(t *testing.T, s *scene) {
		locks := s.client()
		lock := s.hold(locks)
		scripts := s.count(scriptsButHeartbeats)

		for _, ttl := range []time.Duration{0, -time.Second, 500 * time.Microsecond, 10*time.Millisecond - 1, 2 * 366 * 24 * time.Hour} {
			_, lockErr := locks.Lock(t.Context(), key, locker.WithTTL(ttl))
			_, reentryErr := locks.Lock(lock.Context(), key, locker.WithTTL(ttl))
			_, onceErr := locks.Once(t.Context(), "job", ttl, noWork)
			_, detachErr := lock.Detach(t.Context(), ttl)
			for _, err := range []error{lockErr, reentryErr, onceErr, detachErr, lock.Extend(t.Context(), ttl)} {
				require.ErrorIs(t, err, locker.ErrInvalid)
				require.ErrorContains(t, err, ttl.String())
			}
		}
		for _, name := range []string{"", strings.Repeat("k", 16<<10+1), fenceCounter} {
			_, lockErr := locks.Lock(t.Context(), name)
			_, allErr := locks.LockAll(t.Context(), []string{"a", name})
			_, inspectErr := locks.Inspect(t.Context(), name)
			for _, err := range []error{lockErr, allErr, inspectErr, locks.Break(t.Context(), name)} {
				require.ErrorIs(t, err, locker.ErrInvalid)
			}
		}

		assert.Zero(t, scripts.Load())
		s.requireHolders(lock)
		assert.Greater(t, s.ttlOf(key), longTTL/2)
	})
}

func TestCheckedInputKeysAreAnyBytes(t *testing.T) {
	onEachAdapter(t, func(t *testing.T, s *scene) {
		locks := s.client()
		for _, name := range []string{"k", " ", "a\r\nb", "\x00\xff", "склад:42", "'); error('", "%s{}*", strings.Repeat("k", 16<<10)} {
			err := locks.Do(t.Context(), name, func(context.Context) error {
				assert.Positive(t, s.ttlOf(name), "the lock is the user's own key")
				_, err := s.rival.TryLock(t.Context(), name)
				return err
			})
			require.ErrorIs(t, err, locker.ErrBusy, "%.20q", name)
		}
		assert.ElementsMatch(t, []string{fenceCounter, serverRecords}, s.keys())
	})
}
