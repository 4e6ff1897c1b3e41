// Package reach has what lockctl's commands and its doctor share in talking to servers.
package reach

import (
	"context"
	"sync"

	"github.com/locker/locker/internal/address"
	"github.com/locker/locker/internal/engine/rpc"
)

// SentinelPasswordVariable is where the sentinels' own password comes from.
const SentinelPasswordVariable = "REDIS_SENTINEL_PASSWORD"

// Send runs a request of the store's own as the client would: within the
// operation timeout, and again after a failure in transit.
func Send(ctx context.Context, request func(context.Context) error) error {
	return rpc.NewSender(context.Background(), address.AnswerTime).Send(ctx, request)
}

// InParallel returns what f returns for each item, in order.
func InParallel[Item, Result any](items []Item, f func(Item) Result) []Result {
	results := make([]Result, len(items))
	var calls sync.WaitGroup
	for i, item := range items {
		calls.Go(func() { results[i] = f(item) })
	}
	calls.Wait()
	return results
}
