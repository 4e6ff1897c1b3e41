package lockcron_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/memory"
	"github.com/locker/locker/contrib/lockcron"
)

func TestTheLeaderRunsEveryTickUntilItStops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, ran := memory.New(), make(chan string, 100)
		var electors sync.WaitGroup
		for i, host := range []string{"a", "b", "c"} {
			locks := locker.New(store)
			defer locks.Close()
			elector := lockcron.NewElector(locks, "lock:scheduler", host)
			require.Error(t, elector.IsLeader(t.Context()))

			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second+time.Duration(i+1)*2*time.Minute)
			defer cancel()
			electors.Go(func() { assert.ErrorIs(t, elector.Run(ctx), context.DeadlineExceeded) })
			synctest.Wait()

			scheduler, err := gocron.NewScheduler(gocron.WithDistributedElector(elector))
			require.NoError(t, err)
			defer func() { assert.NoError(t, scheduler.Shutdown()) }()
			_, err = scheduler.NewJob(gocron.CronJob("* * * * *", false), gocron.NewTask(func() { ran <- host }))
			require.NoError(t, err)
			scheduler.Start()
		}
		electors.Wait()
		time.Sleep(2 * time.Minute) // nobody leads

		var hosts []string
		for len(ran) > 0 {
			hosts = append(hosts, <-ran)
		}
		assert.Equal(t, []string{"a", "a", "b", "b", "c", "c"}, hosts)
	})
}

// The doc comments and the manual say that gocron ignores lockers beside an elector. They
// must change if this test fails.
func TestGocronIgnoresLockersBesideAnElector(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		locks := locker.New(memory.New())
		defer locks.Close()
		elector := lockcron.NewElector(locks, "lock:scheduler", "a")
		ctx, resign := context.WithCancel(t.Context())
		defer resign()
		go func() { assert.ErrorIs(t, elector.Run(ctx), context.Canceled) }()

		// Either locker would allow one run an hour.
		hourly, ran := lockcron.New(locks, time.Hour), make(chan struct{}, 100)
		scheduler, err := gocron.NewScheduler(gocron.WithDistributedElector(elector), gocron.WithDistributedLocker(hourly))
		require.NoError(t, err)
		defer func() { assert.NoError(t, scheduler.Shutdown()) }()
		_, err = scheduler.NewJob(gocron.CronJob("* * * * *", false), gocron.NewTask(func() { ran <- struct{}{} }),
			gocron.WithDistributedJobLocker(hourly))
		require.NoError(t, err)
		scheduler.Start()

		time.Sleep(3*time.Minute + time.Second)
		assert.Len(t, ran, 3)
	})
}
