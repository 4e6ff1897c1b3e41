package main

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/memory"
)

// delayingStore is a store in memory that can act as if it had restarted.
type delayingStore struct {
	*memory.Backend
	delayEnd atomic.Int64 // in Unix nanoseconds
}

// delay puts a lock delay in force for d.
func (s *delayingStore) delay(d time.Duration) { s.delayEnd.Store(time.Now().Add(d).UnixNano()) }

func (s *delayingStore) Acquire(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	if left := time.Until(time.Unix(0, s.delayEnd.Load())); left > 0 {
		return backend.AcquireResult{Outcome: backend.Busy, Delay: &backend.DelayError{Cause: backend.CauseRestart, Left: left}}, nil
	}
	return s.Backend.Acquire(ctx, req)
}
