package contrib

import (
	"testing"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/locker/locker"
	"github.com/locker/locker/contrib/lockcron"
	"github.com/locker/locker/internal/testkit/redistest"
	"github.com/locker/locker/redisv9"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestShortJobRunsOnceOnRedis(t *testing.T) {
	server := redistest.Start(t)
	results := make(chan error, 3)
	for i := range cap(results) {
		rdb := redis.NewClient(&redis.Options{Addr: server.Addr})
		defer rdb.Close()
		locks := locker.New(redisv9.New(rdb))
		defer locks.Close()
		scheduler, err := gocron.NewScheduler()
		require.NoError(t, err)
		defer func() { assert.NoError(t, scheduler.Shutdown()) }()

		_, err = scheduler.NewJob(
			gocron.DurationJob(time.Hour),
			gocron.NewTask(func() { results <- nil }),
			gocron.WithName("report"),
			gocron.WithStartAt(gocron.WithStartImmediately()),
			gocron.WithDistributedJobLocker(lockcron.New(locks, 30*time.Minute)),
			gocron.WithEventListeners(gocron.AfterLockError(func(_ uuid.UUID, _ string, err error) { results <- err })),
		)
		require.NoError(t, err)
		time.AfterFunc(time.Duration(i)*300*time.Millisecond, scheduler.Start)
	}

	runs := 0
	for range cap(results) {
		if err := <-results; err == nil {
			runs++
		} else {
			require.ErrorIs(t, err, locker.ErrBusy)
		}
	}
	assert.Equal(t, 1, runs)
}
