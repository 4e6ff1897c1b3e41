package rpc

import (
	"context"
	"errors"
	"sync"

	"github.com/locker/locker/backend"
)

// BatchOf returns b's own batch functions, and true. If it has none, it returns
// some that start a goroutine for each request, by calling start.
func BatchOf(b backend.Backend, features backend.Features, start func(func())) (backend.Batch, bool) {
	if own := features.Batch; own != nil && own.Of == b && own.Acquire != nil && own.Extend != nil {
		return *own, true
	}
	return backend.Batch{
		Acquire: func(ctx context.Context, reqs []backend.AcquireRequest, done func(int, backend.AcquireResult, error)) {
			for i, req := range reqs {
				start(func() {
					res, err := b.Acquire(ctx, req)
					done(i, res, err)
				})
			}
		},
		Extend: func(ctx context.Context, reqs []backend.ExtendRequest, done func(int, error)) {
			for i, req := range reqs {
				start(func() { done(i, b.Extend(ctx, req)) })
			}
		},
	}, false
}

// Each calls fn for all items at once, so that they share one timeout and the
// backend can batch them. It returns the first loss, or else the first error.
func Each[T any](items []T, fn func(*T) error) error {
	if len(items) == 1 {
		return fn(&items[0])
	}
	errs := make([]error, len(items))
	var wg sync.WaitGroup
	for i := range items {
		wg.Go(func() { errs[i] = fn(&items[i]) })
	}
	wg.Wait()

	var first error
	for _, err := range errs {
		if errors.Is(err, backend.ErrLost) {
			return err
		}
		if first == nil {
			first = err
		}
	}
	return first
}
