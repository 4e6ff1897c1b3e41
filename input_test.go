package locker_test

import (
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
)

const (
	year    = 365 * 24 * time.Hour
	tooLong = 2 * year
)

// assertInvalid checks that err is ErrInvalid and says why.
func assertInvalid(t *testing.T, err error, why string) {
	t.Helper()
	assertMatches(t, err, locker.ErrInvalid)
	assert.ErrorContains(t, err, why)
}

func numberedKeys(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = strconv.Itoa(i)
	}
	return keys
}

func TestCheckedInputKeys(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		for key, why := range map[string]string{
			"":                            "empty key",
			strings.Repeat("k", 16<<10+1): "16385 bytes; the limit is 16384",
			backend.ReservedPrefix + "k":  "reserved",
		} {
			assertInvalid(t, errOf(w.locks.Lock(w.ctx, key)), why)
			assertInvalid(t, errOf(w.locks.TryLock(w.ctx, key)), why)
			assertInvalid(t, errOf(w.locks.LockAll(w.ctx, []string{"0", key})), why)
			assertInvalid(t, errOf(w.locks.Once(w.ctx, key, time.Hour, nothing)), why)
			assertInvalid(t, errOf(w.locks.Inspect(w.ctx, key)), why)
			assertInvalid(t, w.locks.Do(w.ctx, key, nothing), why)
			assertInvalid(t, w.locks.Break(w.ctx, key), why)
		}
		assertInvalid(t, errOf(w.locks.LockAll(w.ctx, nil)), "0 keys")
		assertInvalid(t, errOf(w.locks.LockAll(w.ctx, numberedKeys(1025))), "1024")
		assert.Empty(t, w.link.sent())
	})
}

func TestCheckedInputOptions(t *testing.T) {
	type mistake struct {
		opts []locker.LockOption
		why  string
	}
	simulateEach(t, map[string]mistake{
		"no TTL":               {options(locker.WithTTL(0)), "TTL of 0s"},
		"negative TTL":         {options(locker.WithTTL(-time.Second)), "TTL of -1s"},
		"TTL without a unit":   {options(locker.WithTTL(30)), "30ns; it must be from 10ms to a year"},
		"endless TTL":          {options(locker.WithTTL(math.MaxInt64)), "a year"},
		"negative wait":        {options(locker.WithWait(-time.Second)), "wait of -1s"},
		"negative minimum":     {options(locker.WithMinHold(-time.Second)), "minimum hold of -1s"},
		"endless minimum":      {options(locker.WithMinHold(tooLong)), "a year"},
		"negative maximum":     {options(locker.WithMaxHold(-time.Second)), "maximum hold of -1s"},
		"minimum over maximum": {options(locker.WithMinHold(time.Hour), locker.WithMaxHold(time.Minute)), "exceeds"},
		"long metadata":        {options(locker.WithMetadata(strings.Repeat("m", 4<<10+1))), "the limit is 4096"},
		"no permits":           {options(locker.WithPermits(0)), "0 permits"},
		"negative permits":     {options(locker.WithPermits(-1)), "-1 permits"},
		"shared with permits":  {options(locker.Shared(), locker.WithPermits(2)), "Shared() contradicts WithPermits(2)"},
		"shared and exclusive": {options(locker.Exclusive(), locker.Shared()), "Exclusive() contradicts Shared()"},
	}, func(t *testing.T, w *world, m mistake) {
		assertInvalid(t, errOf(w.locks.Lock(w.ctx, "k", m.opts...)), m.why)
		assertInvalid(t, errOf(w.client(w.link, locker.WithDefaults(m.opts...)).Lock(w.ctx, "k")), m.why)
		assert.Empty(t, w.link.sent())

		held := w.hold("k")
		assertInvalid(t, errOf(w.locks.Lock(held.Context(), "k", m.opts...)), m.why)
	})
}

func TestCheckedInputOtherArguments(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		lock := w.hold("k")
		for _, d := range []time.Duration{0, -time.Second, 500 * time.Microsecond, tooLong} {
			assertInvalid(t, lock.Extend(w.ctx, d), "10ms to a year")
			assertInvalid(t, errOf(lock.Detach(w.ctx, d)), "10ms to a year")
			assertInvalid(t, errOf(w.locks.Once(w.ctx, "job", d, nothing)), "time to remember")
		}
		assertInvalid(t, w.locks.Do(w.ctx, "job", nil), "nil")
		assertInvalid(t, errOf(w.locks.Once(w.ctx, "job", time.Hour, nil)), "nil")
		assertInvalid(t, errOf(w.locks.Once(w.ctx, "job", time.Hour, nothing, locker.Shared())), "Shared() contradicts Once")
		assertInvalid(t, errOf(w.locks.Acquire(w.ctx, locker.Request{Keys: []string{"job"}, Shared: true, Permits: 2})), "contradicts")

		hasty := w.client(w.link, locker.WithOperationTimeout(0))
		assertInvalid(t, errOf(hasty.Lock(w.ctx, "job")), "operation timeout")
		assertInvalid(t, errOf(hasty.Inspect(w.ctx, "job")), "operation timeout")

		assert.Len(t, w.link.sent(), 1)
		w.unlock(lock)
	})
}

func TestCheckedInputAcceptsAllWithinTheLimits(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		for _, key := range []string{"k", "K", "k ", "\x00\xff\r\n", "{}", "库存:42", "x" + backend.ReservedPrefix, strings.Repeat("k", 16<<10)} {
			w.hold(key)
		}
		w.unlock(w.must(w.locks.LockAll(w.ctx, numberedKeys(1024))))
		for i, opt := range options(
			locker.WithTTL(10*time.Millisecond), locker.WithTTL(year), locker.WithMinHold(year), locker.WithMaxHold(math.MaxInt64),
			locker.WithMetadata(strings.Repeat("m", 4<<10)), locker.WithPermits(math.MaxInt32),
		) {
			lock := w.hold(strconv.Itoa(i), opt, opt)
			pass(time.Second)
			require.NoError(t, lock.Unlock(), "option %d", i)
		}
	})
}
