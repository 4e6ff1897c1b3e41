package lockcron_test

import (
	"fmt"
	"log"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/google/uuid"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/memory"
	"github.com/locker/locker/contrib/lockcron"
)

func Example() {
	locks := locker.New(memory.New()) // Redis, in a real fleet
	defer locks.Close()

	// The second scheduler comes to the tick after the first has finished it.
	for _, host := range []string{"web-1", "web-2"} {
		scheduler, err := gocron.NewScheduler(gocron.WithDistributedLocker(
			lockcron.New(locks, 30*time.Minute, locker.WithMetadata(host))))
		if err != nil {
			log.Panic(err)
		}
		result := make(chan string)
		_, err = scheduler.NewJob(
			gocron.CronJob("@hourly", false),
			gocron.NewTask(func() { result <- "sent the report" }),
			gocron.WithName("report"),
			gocron.WithStartAt(gocron.WithStartImmediately()),
			gocron.WithEventListeners(gocron.AfterLockError(func(_ uuid.UUID, _ string, err error) {
				result <- err.Error()
			})),
		)
		if err != nil {
			log.Panic(err)
		}
		scheduler.Start()
		fmt.Println(host, <-result)
		if err := scheduler.Shutdown(); err != nil {
			log.Panic(err)
		}
	}
	// Output:
	// web-1 sent the report
	// web-2 locker: lock is busy: "cron:report" is held by "web-1"
}

// A DurationJob counts from its scheduler's start, unless it is given a start
// that every scheduler shares.
func ExampleNew_durationJob() {
	locks := locker.New(memory.New()) // Redis, in a real fleet
	defer locks.Close()

	const period = time.Hour
	scheduler, err := gocron.NewScheduler(gocron.WithDistributedLocker(lockcron.New(locks, period/2)))
	if err != nil {
		log.Panic(err)
	}
	scheduler.Start()
	job, err := scheduler.NewJob(
		gocron.DurationJob(period),
		gocron.NewTask(func() { log.Print("sent the report") }),
		gocron.WithName("report"),
		gocron.WithStartAt(gocron.WithStartDateTimePast(time.Now().Truncate(period))),
	)
	if err != nil {
		log.Panic(err)
	}
	next, err := job.NextRun()
	if err != nil {
		log.Panic(err)
	}
	fmt.Println("every scheduler ticks at", next.UTC().Format("04:05"), "past the hour")
	if err := scheduler.Shutdown(); err != nil {
		log.Panic(err)
	}
	// Output: every scheduler ticks at 00:00 past the hour
}
