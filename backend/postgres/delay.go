package postgres

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/locker/locker/backend"
)

// recentContact is how lately a store must have heard from the earlier server to
// count as having been in use at a failover.
const recentContact = time.Minute

// epochs is what a store remembers of its servers. Each answer names the epoch of
// the schema's marker, which is new after every failover. The store sends the
// latest back, so that a server that is behind it starts a lock delay too.
type epochs struct {
	mu        sync.Mutex
	epoch     int64     // the largest so far, or 0 before the first answer
	heard     time.Time // when an answer last named it
	witnessed bool      // the store was in use when that epoch began
	changes   uint64
}

func (e *epochs) latest() int64 {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.epoch
}

func (e *epochs) count() uint64 {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.changes
}

// note takes in an answer, and returns the lock delay that it was given under, if any.
func (e *epochs) note(a *answer) *backend.DelayError {
	e.mu.Lock()
	defer e.mu.Unlock()
	// A late answer from an earlier epoch counts too: it may carry a grant that
	// the present server lacks.
	if e.epoch != 0 && a.Epoch != e.epoch {
		e.changes++
	}
	now := time.Now()
	if a.Epoch > e.epoch {
		e.witnessed = e.epoch != 0 && now.Sub(e.heard) < recentContact
	}
	if a.Epoch >= e.epoch {
		e.epoch, e.heard = a.Epoch, now
	}
	if a.DelayLeft == 0 {
		return nil
	}
	return &backend.DelayError{Cause: backend.CauseFailover, Left: a.DelayLeft.duration(), FirstContact: !e.witnessed}
}

// heartbeat sends a transaction with no requests. It goes past the batcher, since
// a batch may wait for the disk or for a standby.
func (s *Store) heartbeat(ctx context.Context, report func(changes uint64)) error {
	if s.invalid != nil {
		return s.invalid
	}
	// The statement outlives ctx and a short deadline, as a batch does. Interrupting
	// it would close its connection, and the store would then replace all the others.
	deadline, _ := ctx.Deadline()
	timeout := max(time.Until(deadline), answerTime)
	result := make(chan error, 1)
	go func() {
		_, err := s.run(timeout, [][]*request{{}})
		result <- err
	}()
	select {
	case <-ctx.Done():
		return fmt.Errorf("postgres: %w", ctx.Err())
	case err := <-result:
		if err == nil {
			report(s.epochs.count())
		}
		return err
	}
}
