package postgres

import (
	"context"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/store/batch"
)

// noteEpoch takes in an answer, and returns the lock delay that it was given under, if any.
// The store sends the latest epoch back, so that a server that is behind it starts a delay too.
func (s *Store) noteEpoch(a *answer) *backend.DelayError {
	witnessed := s.epochs.Note(a.Epoch, time.Now())
	if a.DelayLeft == 0 {
		return nil
	}
	return &backend.DelayError{Cause: backend.CauseFailover, Left: a.DelayLeft.duration(), FirstContact: !witnessed}
}

// heartbeat is [backend.Features.Heartbeat]. It asks for nothing, since every answer
// names the marker's epoch.
func (s *Store) heartbeat(ctx context.Context, report func(changes uint64)) error {
	if _, err := s.doIn(ctx, s.heartbeats, newCall(batch.Urgent, request{Op: "heartbeat"})); err != nil {
		return err
	}
	report(s.epochs.Changes())
	return nil
}
