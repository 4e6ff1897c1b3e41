package redisstore

import (
	"cmp"
	"context"

	"github.com/locker/locker/internal/batch"
)

// heartbeat implements [backend.Features.Heartbeat]. It reaches each server by the
// slot that last led to it. If another server answers, leases may be gone.
func (s *Store) heartbeat(ctx context.Context, report func(changes uint64)) (failure error) {
	known := &s.servers
	var asked []*server
	var slots []uint16
	known.mu.Lock()
	for _, srv := range known.byID {
		if srv.routed {
			asked, slots = append(asked, srv), append(slots, srv.slot)
		}
	}
	known.mu.Unlock()

	answers := make(chan error, len(asked))
	s.doAll(ctx, len(asked), func(i int) *op { return s.heartbeatOp(slots[i]) }, func(i int, out outcome) {
		err := out.status()
		if err == nil {
			report(known.reached(asked[i], slots[i], out.server))
		}
		answers <- err
	})
	for range asked {
		select {
		case err := <-answers:
			failure = cmp.Or(failure, err)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return failure
}

// heartbeatOp has no key but the counter, so it works while the slot migrates.
func (s *Store) heartbeatOp(slot uint16) *op {
	o := s.newSlotOp(opHeartbeat, slot)
	o.Priority, o.fenced = batch.Urgent, true
	return o
}

// reached notes who answered a heartbeat that was meant for asked, and returns the
// number of changes so far.
func (known *servers) reached(asked *server, slot uint16, answered *server) uint64 {
	known.mu.Lock()
	defer known.mu.Unlock()
	if answered != asked {
		known.changes++
		// If only the slot has moved, the checks of leases will find the server again.
		asked.routed = asked.routed && asked.slot != slot
	}
	return known.changes
}
