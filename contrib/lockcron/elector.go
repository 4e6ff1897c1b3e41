package lockcron

import (
	"context"
	"errors"

	"github.com/locker/locker"
	"github.com/locker/locker/election"
)

var errNotLeader = errors.New("lockcron: this scheduler is not the leader")

// Elector has one scheduler run all the jobs, for gocron.WithDistributedElector.
//
// Ticks that come while nobody leads are skipped. When the leader changes, a scheduler whose
// clock is behind may run a tick again, and a job that the old leader began keeps running.
// Where that matters, use the locker of [New] instead of an elector. Do not use both: gocron
// then ignores the locker.
type Elector struct {
	election *election.Election
}

// NewElector returns an elector that leads only while [Elector.Run] runs. The
// arguments are those of [election.New].
func NewElector(locks *locker.Client, key, name string, opts ...locker.LockOption) *Elector {
	return &Elector{election.New(locks, key, name, opts...)}
}

// Run stands for election until ctx ends, as [election.Election.Run] does. End
// ctx after the scheduler has shut down, so that its jobs finish before the
// next leader starts any.
func (e *Elector) Run(ctx context.Context) error {
	return e.election.Run(ctx, func(ctx context.Context) error {
		<-ctx.Done()
		return nil
	})
}

// IsLeader returns nil if this scheduler leads. It sends no request.
func (e *Elector) IsLeader(context.Context) error {
	if !e.election.Leading() {
		return errNotLeader
	}
	return nil
}
