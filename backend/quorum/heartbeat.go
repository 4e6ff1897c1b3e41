package quorum

import (
	"context"
	"errors"
	"sync"
)

// heartbeat reports the changes of all nodes together. The renewals that follow a
// change repair a node that has restarted, or find that the majority is gone.
func (b *Backend) heartbeat(ctx context.Context, report func(changes uint64)) error {
	errs := make([]error, len(b.nodes))
	var wg sync.WaitGroup
	for node, f := range b.offers {
		if f.Heartbeat != nil {
			wg.Go(func() { errs[node] = f.Heartbeat(ctx, func(n uint64) { report(b.changes.note(node, n)) }) })
		}
	}
	wg.Wait()
	return errors.Join(errs...)
}

// changes counts what the nodes' heartbeats have seen.
type changes struct {
	mu     sync.Mutex
	byNode map[int]uint64
	total  uint64
}

// note takes in one node's count, and returns the total.
func (c *changes) note(node int, n uint64) uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n > c.byNode[node] {
		c.total += n - c.byNode[node]
		c.byNode[node] = n
	}
	return c.total
}
