package postgres

import (
	"context"
	"sync"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/store/batch"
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

// heartbeat is [backend.Features.Heartbeat]. It asks for nothing, since every answer
// names the marker's epoch.
func (s *Store) heartbeat(ctx context.Context, report func(changes uint64)) error {
	if _, err := s.doIn(ctx, s.heartbeats, newCall(batch.Urgent, request{Op: "heartbeat"})); err != nil {
		return err
	}
	report(s.epochs.count())
	return nil
}
