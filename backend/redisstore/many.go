package redisstore

import (
	"context"

	"github.com/locker/locker/backend"
)

// many implements [backend.Features.Batch].
func (s *Store) many() *backend.Batch {
	return &backend.Batch{Of: s, Acquire: s.acquireMany, Extend: s.extendMany, Release: s.releaseMany}
}

func (s *Store) acquireMany(ctx context.Context, reqs []backend.AcquireRequest, done func(int, backend.AcquireResult, error)) {
	s.doAll(ctx, len(reqs),
		func(i int) *op { return s.acquireOp(&reqs[i]) },
		func(i int, out outcome) { s.finishAcquire(ctx, reqs, i, out, done) })
}

// finishAcquire reports the outcome of a request, or sends it again.
func (s *Store) finishAcquire(ctx context.Context, reqs []backend.AcquireRequest, i int, out outcome, done func(int, backend.AcquireResult, error)) {
	if !out.unfinished() {
		res, err := s.acquired(&reqs[i], out)
		done(i, res, err)
		return
	}
	s.doAll(ctx, 1,
		func(int) *op { return s.acquireOp(&reqs[i]) },
		func(_ int, out outcome) { s.finishAcquire(ctx, reqs, i, out, done) })
}

func (s *Store) extendMany(ctx context.Context, reqs []backend.ExtendRequest, done func(int, error)) {
	s.doAll(ctx, len(reqs),
		func(i int) *op { return s.extendOp(&reqs[i]) },
		func(i int, out outcome) {
			switch {
			case out.unfinished():
				s.extendMany(ctx, reqs[i:i+1], func(_ int, err error) { done(i, err) })
			case isMigrating(out.err):
				s.extendApart(ctx, &reqs[i], func(err error) { done(i, err) })
			default:
				done(i, out.status())
			}
		})
}

func (s *Store) releaseMany(ctx context.Context, reqs []backend.ReleaseRequest, done func(int, error)) {
	s.doAll(ctx, len(reqs),
		func(i int) *op { return s.releaseOp(&reqs[i]) },
		func(i int, out outcome) {
			switch {
			case out.unfinished():
				s.releaseMany(ctx, reqs[i:i+1], func(_ int, err error) { done(i, err) })
			case isMigrating(out.err):
				go func() { done(i, s.Release(ctx, reqs[i])) }() // it takes several steps then
			default:
				done(i, out.status())
			}
		})
}
