// Package lockcron lets several gocron schedulers share a job, so that it runs once for each
// tick and on one scheduler at a time. [New] locks each run of a job. [NewElector] instead
// has one scheduler run every job. Give a scheduler one or the other: if it has an elector,
// gocron ignores every locker.
//
// gocron unlocks as soon as a job returns, so with a plain lock a short job
// runs again on a scheduler whose clock is behind. With New the key stays taken
// for a minimum hold. A job that runs longer keeps its lock by renewal, and the
// ticks that it overlaps are skipped.
//
// The schedulers must agree on when the ticks are, since gocron tells a locker
// only the job's name. They do for a cron expression, in one time zone. But
// [gocron.DurationJob] and "@every" count from each scheduler's own start, so a
// fleet runs such a job up to once for each minimum hold. Give it this option,
// which puts its ticks on whole multiples of its period:
//
//	gocron.WithStartAt(gocron.WithStartDateTimePast(time.Now().Truncate(period)))
//
// Schedulers cannot agree on the ticks of [gocron.DurationRandomJob] or
// [gocron.WithIntervalFromCompletion]. Use an elector for those.
//
// The key is "cron:" and the job's name. Set that with [gocron.WithName]: the
// default is the name of the Go function, which two jobs may share and which
// may differ between builds.
//
// gocron skips a run whenever it gets no lock, and discards the error of
// Unlock. To tell a busy key from a store that is down or a wrong option, and
// to hear of a loss, give the client a logger or a hook. gocron gives a locker
// no way to stop a job or to pass it a fence. A job that needs either should
// call [locker.Client.Do] itself, with WithWait(0) and WithMinHold.
package lockcron

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/locker/locker"
)

const keyPrefix = "cron:"

// New returns a locker for [gocron.WithDistributedLocker], or for
// [gocron.WithDistributedJobLocker] where jobs have different periods.
//
// minHold is how long a job's key stays taken at least. It must be longer than the
// difference between the schedulers' clocks, or a tick may run twice. It must be shorter
// than the job's period, or ticks are skipped. Half the period is a good choice. Zero only
// keeps runs from overlapping.
//
// A [gocron.DurationJob] also needs a start that all schedulers share, as in the
// example. A scheduler that has an elector never calls the locker.
//
// The lock is exclusive and renewed, whatever the client's defaults. The options may set its
// TTL, metadata and maximum hold. A tick that falls in a lock delay runs when the delay is
// over.
func New(locks *locker.Client, minHold time.Duration, opts ...locker.LockOption) gocron.Locker {
	own := []locker.LockOption{locker.Exclusive(), locker.WithRenewal(), locker.WithMinHold(minHold)}
	return &jobLocker{locks: locks, minHold: minHold, opts: append(own, opts...)}
}

type jobLocker struct {
	locks   *locker.Client
	minHold time.Duration
	opts    []locker.LockOption
}

// Lock does not wait for the key, because a scheduler that got it next would run
// the same tick again. It does wait for a lock delay, so that the tick runs late and
// is not skipped.
func (j *jobLocker) Lock(ctx context.Context, name string) (gocron.Lock, error) {
	for {
		lock, err := j.locks.TryLock(ctx, keyPrefix+name, j.opts...)
		if err == nil {
			return jobLock{lock}, nil
		}
		delay, delayed := errors.AsType[*locker.DelayError](err)
		if !delayed {
			return nil, err
		}
		// Another scheduler's delay may end sooner, and it then runs this tick. Ask again
		// within its minimum hold, so as to find the key busy and not run the tick twice.
		pause := min(delay.Left, cmp.Or(j.minHold/2, delay.Left))
		select {
		case <-time.After(max(pause, time.Millisecond)):
		case <-ctx.Done():
			return nil, err
		}
	}
}

type jobLock struct{ lock *locker.Lock }

func (j jobLock) Unlock(context.Context) error { return j.lock.Unlock() }
