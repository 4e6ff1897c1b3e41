package lockcron_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/memory"
	"github.com/locker/locker/contrib/lockcron"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// slowClock is the clock of a machine that is behind.
type slowClock struct {
	clockwork.Clock
	behind time.Duration
}

func (c slowClock) Now() time.Time { return c.Clock.Now().Add(-c.behind) }

// fleet is three schedulers, 0, 2 and 7 seconds behind, that share a job for
// every minute. Each has a client of its own.
type fleet struct {
	job, minHold time.Duration
	defaults     []locker.LockOption
}

// starts returns the seconds at which the job began in the first five ticks.
// It needs the fake time of synctest, which begins on a whole minute.
func (f fleet) starts(t *testing.T) (seconds []int) {
	var mu sync.Mutex
	store, begin := memory.New(), time.Now()
	task := gocron.NewTask(func() {
		mu.Lock()
		seconds = append(seconds, int(time.Since(begin).Seconds()))
		mu.Unlock()
		time.Sleep(f.job)
	})

	time.Sleep(30 * time.Second) // so that all agree on which tick is next
	for _, behind := range []time.Duration{0, 2 * time.Second, 7 * time.Second} {
		locks := locker.New(store, locker.WithDefaults(f.defaults...))
		defer locks.Close()
		scheduler, err := gocron.NewScheduler(
			gocron.WithClock(slowClock{clockwork.NewRealClock(), behind}),
			gocron.WithStopTimeout(time.Hour),
			gocron.WithDistributedLocker(lockcron.New(locks, f.minHold)),
		)
		require.NoError(t, err)
		defer func() { assert.NoError(t, scheduler.Shutdown()) }()
		_, err = scheduler.NewJob(gocron.CronJob("* * * * *", false), task,
			gocron.WithName("report"), gocron.WithStopAt(gocron.WithStopDateTime(begin.Add(330*time.Second))))
		require.NoError(t, err)
		scheduler.Start()
	}
	time.Sleep(10 * time.Minute)
	mu.Lock()
	defer mu.Unlock()
	return seconds
}

func TestEachTickRunsOnceOnSkewedSchedulers(t *testing.T) {
	const short, long, half = 50 * time.Millisecond, 90 * time.Second, 30 * time.Second
	for name, tc := range map[string]struct {
		fleet
		want []int
	}{
		"a short job": {fleet{job: short, minHold: half}, []int{60, 120, 180, 240, 300}},
		"a short job repeats without a minimum hold": {
			fleet{job: short}, []int{60, 62, 67, 120, 122, 127, 180, 182, 187, 240, 242, 247, 300, 302, 307},
		},
		"a job longer than the TTL keeps its lock": {fleet{job: long, minHold: half}, []int{60, 180, 300}},
		"a job that ends within the next tick":     {fleet{job: 61 * time.Second, minHold: half}, []int{60, 122, 187, 300}},
		"whatever the client's defaults": {
			fleet{job: long, minHold: half, defaults: []locker.LockOption{locker.Shared(), locker.WithoutRenewal()}},
			[]int{60, 180, 300},
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { assert.Equal(t, tc.want, tc.starts(t)) })
		})
	}
}

// runsInAnHour counts the runs of a job that five schedulers share, with a minimum
// hold of 30 seconds. They start 12 seconds apart, and each one's clock is a
// second further behind. options is given the time on that clock.
func runsInAnHour(t *testing.T, schedule gocron.JobDefinition, options func(now time.Time) []gocron.JobOption) int64 {
	var runs atomic.Int64
	store := memory.New()
	time.Sleep(5 * time.Second)
	for i := range 5 {
		locks := locker.New(store)
		defer locks.Close()
		clock := slowClock{clockwork.NewRealClock(), time.Duration(i) * time.Second}
		scheduler, err := gocron.NewScheduler(gocron.WithClock(clock), gocron.WithDistributedLocker(lockcron.New(locks, 30*time.Second)))
		require.NoError(t, err)
		defer func() { assert.NoError(t, scheduler.Shutdown()) }()
		_, err = scheduler.NewJob(schedule, gocron.NewTask(func() { runs.Add(1) }), options(clock.Now())...)
		require.NoError(t, err)
		scheduler.Start()
		time.Sleep(12 * time.Second)
	}
	time.Sleep(time.Second) // so that the hour neither begins nor ends on a tick
	before := runs.Load()
	time.Sleep(time.Hour)
	return runs.Load() - before
}

func TestAJobWithAPeriodNeedsASharedStart(t *testing.T) {
	ownStart := func(time.Time) []gocron.JobOption { return nil }
	sharedStart := func(now time.Time) []gocron.JobOption {
		return []gocron.JobOption{gocron.WithStartAt(gocron.WithStartDateTimePast(now.Truncate(time.Minute)))}
	}
	for name, schedule := range map[string]gocron.JobDefinition{
		"DurationJob": gocron.DurationJob(time.Minute),
		"@every":      gocron.CronJob("@every 1m", false),
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { assert.EqualValues(t, 60, runsInAnHour(t, schedule, sharedStart)) })
			synctest.Test(t, func(t *testing.T) { assert.EqualValues(t, 100, runsInAnHour(t, schedule, ownStart)) })
		})
	}
}

func TestJobsHaveKeysOfTheirOwn(t *testing.T) {
	store := memory.New()
	locks := locker.New(store)
	defer locks.Close()
	jobs := lockcron.New(locks, 0)
	report, err := jobs.Lock(t.Context(), "report")
	require.NoError(t, err)
	backup, err := jobs.Lock(t.Context(), "backup")
	require.NoError(t, err)

	store.Lose("cron:report")
	require.ErrorIs(t, report.Unlock(t.Context()), locker.ErrLost)
	require.NoError(t, backup.Unlock(t.Context()))
}

func TestNoLockIsAnErrorThatNamesTheCause(t *testing.T) {
	store := memory.New()
	locks := locker.New(store)
	defer locks.Close()

	_, err := lockcron.New(locks, -time.Second).Lock(t.Context(), "report")
	require.ErrorContains(t, err, "minimum hold of -1s")

	store.SetError(errors.New("connection refused"))
	defer store.SetError(nil)
	lock, err := lockcron.New(locks, time.Minute).Lock(t.Context(), "report")
	require.ErrorIs(t, err, locker.ErrUnavailable)
	assert.Nil(t, lock)
}

// failedOver is a store that is under a lock delay for a time.
type failedOver struct {
	backend.Backend
	until        time.Time
	firstContact bool
}

func (f failedOver) Acquire(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	state, err := f.Features().Inspect(ctx, backend.InspectRequest{Key: req.Key})
	if left := time.Until(f.until); err == nil && left > 0 && state.Kind == backend.KindFree {
		return backend.AcquireResult{Delay: &backend.DelayError{Cause: backend.CauseFailover, Left: left, FirstContact: f.firstContact}}, nil
	}
	return f.Backend.Acquire(ctx, req)
}

func TestATickInALockDelayRunsOnceWhenThatIsOver(t *testing.T) {
	for name, firstContact := range map[string]bool{"in use": false, "at first contact": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store, begin := memory.New(), time.Now()
				var runs atomic.Int64
				var schedulers sync.WaitGroup
				for _, delay := range []time.Duration{3 * time.Second, 10 * time.Second, 10 * time.Second} {
					schedulers.Go(func() {
						locks := locker.New(failedOver{store, begin.Add(delay), firstContact})
						defer locks.Close()
						lock, err := lockcron.New(locks, 5*time.Second).Lock(t.Context(), "report")
						if !errors.Is(err, locker.ErrBusy) && assert.NoError(t, err) {
							runs.Add(1)
							assert.NoError(t, lock.Unlock(t.Context()))
						}
					})
				}
				schedulers.Wait()
				assert.EqualValues(t, 1, runs.Load())
			})
		})
	}
}
