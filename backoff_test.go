package locker_test

import (
	"math"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
)

// delays lists what a policy says after each failure, until it gives up or has
// given n delays.
func delays(policy locker.Backoff, n int) []time.Duration {
	list := []time.Duration{}
	for len(list) < n {
		d, ok := policy(len(list) + 1)
		if !ok {
			break
		}
		list = append(list, d)
	}
	return list
}

func TestBackoffPolicies(t *testing.T) {
	const ms, s = time.Millisecond, time.Second
	linear := func(failed int) (time.Duration, bool) { return time.Duration(failed) * s, true }
	for name, c := range map[string]struct {
		policy locker.Backoff
		want   []time.Duration
	}{
		"constant":            {locker.ConstantBackoff(s), []time.Duration{s, s, s, s}},
		"constant zero":       {locker.ConstantBackoff(0), []time.Duration{ms, ms, ms, ms}},
		"constant negative":   {locker.ConstantBackoff(-s), []time.Duration{ms, ms, ms, ms}},
		"spin":                {locker.Spin(2, linear), []time.Duration{0, 0, s, 2 * s}},
		"spin negative":       {locker.Spin(-1, linear), []time.Duration{s, 2 * s, 3 * s, 4 * s}},
		"limit":               {locker.LimitAttempts(3, linear), []time.Duration{s, 2 * s}},
		"limit zero":          {locker.LimitAttempts(0, linear), []time.Duration{}},
		"limit negative":      {locker.LimitAttempts(-1, linear), []time.Duration{}},
		"limit huge":          {locker.LimitAttempts(math.MaxInt, linear), []time.Duration{s, 2 * s, 3 * s, 4 * s}},
		"limit inside a spin": {locker.Spin(1, locker.LimitAttempts(2, linear)), []time.Duration{0, s}},
	} {
		assert.Equal(t, c.want, delays(c.policy, 4), name)
	}
	assert.Equal(t, []time.Duration{0, s}, delays(locker.Spin(math.MaxInt, linear), 101)[99:], "a spin is bounded")
}

func TestBackoffExponentialStaysInTheUpperHalfOfItsRange(t *testing.T) {
	const ms, forever = time.Millisecond, time.Duration(math.MaxInt64)
	for _, c := range []struct {
		first, limit time.Duration
		failed       int
		most         time.Duration
	}{
		{100 * ms, time.Second, 1, 100 * ms},
		{100 * ms, time.Second, 4, 800 * ms},
		{100 * ms, time.Second, 5, time.Second},
		{100 * ms, time.Second, 64, time.Second},
		{100 * ms, time.Second, math.MaxInt, time.Second},
		{100 * ms, time.Second, 0, 100 * ms},
		{100 * ms, time.Second, -1, 100 * ms},
		{100 * ms, time.Second, math.MinInt, 100 * ms},
		{time.Hour, time.Second, 1, time.Second},
		{0, -1, 9, ms},
		{ms, forever, 45, forever},
		{forever, forever, 2, forever},
	} {
		policy, distinct := locker.ExponentialBackoff(c.first, c.limit), map[time.Duration]bool{}
		for range 100 {
			d, ok := policy(c.failed)
			require.True(t, ok && d >= c.most/2 && d <= c.most, "%+v gave %v, %v", c, d, ok)
			distinct[d] = true
		}
		assert.Greater(t, len(distinct), 50, "%+v has no jitter", c)
	}
}

func TestBackoffNilPolicyIsTheDefault(t *testing.T) {
	for name, policy := range map[string]locker.Backoff{"limit": locker.LimitAttempts(3, nil), "spin": locker.Spin(0, nil)} {
		assert.NotPanics(t, func() {
			assert.InDelta(t, 75*time.Millisecond, delays(policy, 1)[0], float64(25*time.Millisecond), name)
		}, name)
	}
}

func TestBackoffSharedByGoroutinesGivesEachItsWholeBudget(t *testing.T) {
	const callers, attempts = 100, 7
	simulate(t, func(t *testing.T, w *world) {
		w.occupy("k")
		policy := locker.LimitAttempts(attempts, locker.Spin(2, locker.ExponentialBackoff(time.Millisecond, time.Second)))
		locks := w.client(minimal{w.link}, locker.WithRetry(policy))
		var wg sync.WaitGroup
		for range callers {
			wg.Go(func() { assertMatches(t, errOf(locks.Lock(w.ctx, "k")), locker.ErrBusy) })
		}
		wg.Wait()

		requests := map[string]int{}
		for _, token := range w.link.sent(opAcquire) {
			requests[token]++
		}
		require.Len(t, requests, callers)
		for _, n := range requests {
			assert.Equal(t, attempts, n)
		}
	})
}

func TestBackoffAnyLimitMakesTheFirstAttempt(t *testing.T) {
	simulateEach(t, storeKinds, func(t *testing.T, w *world, kind func(backend.Backend) backend.Backend) {
		w.occupy("taken")
		for _, n := range []int{1, 0, -1, math.MinInt} {
			locks := w.client(kind(w.link), locker.WithRetry(locker.LimitAttempts(n, locker.ConstantBackoff(time.Second))))
			assert.Zero(t, timed(func() { assertMatches(t, errOf(locks.Lock(w.ctx, "taken")), locker.ErrBusy) }))
			assert.Zero(t, w.info("taken").Waiters)

			lock := w.must(locks.Lock(w.ctx, "free"))
			w.assertTaken("free")
			w.unlock(lock)
		}
	})
}

func TestBackoffWithoutEndStillFollowsTheQueue(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		w.occupy("k", locker.WithoutRenewal())
		w.must(w.locks.Lock(w.within(time.Minute), "k"))
	}, locker.WithRetry(locker.ConstantBackoff(math.MaxInt64)))
}
