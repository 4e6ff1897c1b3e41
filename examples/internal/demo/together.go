package demo

import (
	"context"
	"sync"
)

// Together calls fn(ctx, 0) to fn(ctx, n-1) concurrently, and waits for them. The first
// error cancels the others' context, and is returned.
func Together(ctx context.Context, n int, fn func(ctx context.Context, i int) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() {
			if err := fn(ctx, i); err != nil {
				cancel(err)
			}
		})
	}
	calls.Wait()
	return context.Cause(ctx)
}
