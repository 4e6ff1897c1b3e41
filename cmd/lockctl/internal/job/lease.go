package job

import (
	"context"
	"sync"
	"time"

	"github.com/locker/locker/backend"
)

// LeaseWatch is a store that notes when the lease of lockctl's one lock can lapse.
// A lock's context does not tell that in advance, and the keeper has to know.
type LeaseWatch struct {
	backend.Backend
	ttl time.Duration // the most of a lease that counts; a minimum hold asks for more

	mu        sync.Mutex
	end       time.Time
	followers []func(end time.Time)
}

// WatchLease wraps store, for a lock with the given TTL.
func WatchLease(store backend.Backend, ttl time.Duration) *LeaseWatch {
	return &LeaseWatch{Backend: store, ttl: ttl}
}

// Acquire notes the lease of a grant.
func (w *LeaseWatch) Acquire(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	sent := time.Now()
	res, err := w.Backend.Acquire(ctx, req)
	if err == nil && res.Outcome == backend.Granted {
		w.confirm(sent, req.TTL)
	}
	return res, err
}

// Extend notes the lease of a renewal.
func (w *LeaseWatch) Extend(ctx context.Context, req backend.ExtendRequest) error {
	sent := time.Now()
	err := w.Backend.Extend(ctx, req)
	if err == nil {
		w.confirm(sent, req.TTL)
	}
	return err
}

// confirm notes that a request sent at the given time secured the key for length.
func (w *LeaseWatch) confirm(sent time.Time, length time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	end := sent.Add(min(length, w.ttl))
	if !end.After(w.end) {
		return
	}
	w.end = end
	for _, follower := range w.followers {
		follower(end)
	}
}

// follow calls follower with the lease's end, now and after each renewal.
func (w *LeaseWatch) follow(follower func(end time.Time)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.followers = append(w.followers, follower)
	follower(w.end)
}
