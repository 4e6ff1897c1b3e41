package rpc

import (
	"context"
	"errors"
	"sync"

	"github.com/locker/locker/backend"
)

// BatchOf returns all three batch functions for b, given its usable features. Where b
// lacks one, BatchOf supplies a function that calls start to run each request on a
// goroutine of its own. The booleans report whether Extend and Release are b's own.
func BatchOf(b backend.Backend, features backend.Features, start func(func())) (batch backend.Batch, ownExtend, ownRelease bool) {
	batch = backend.Batch{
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
		Release: func(ctx context.Context, reqs []backend.ReleaseRequest, done func(int, error)) {
			for i, req := range reqs {
				start(func() { done(i, b.Release(ctx, req)) })
			}
		},
	}
	own := features.Batch
	if own == nil || own.Acquire == nil || own.Extend == nil {
		return batch, false, false
	}
	batch.Acquire, batch.Extend = own.Acquire, own.Extend
	if own.Release != nil {
		batch.Release = own.Release
	}
	return batch, true, own.Release != nil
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
