package redisstore

import (
	"cmp"
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/locker/locker/internal/store/batch"
)

// newMasterTime is how soon the heartbeats find a master that joins a Cluster.
const newMasterTime = 4 * time.Second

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

	if slices.ContainsFunc(asked, func(srv *server) bool { return srv.id != unidentified }) {
		slots = append(slots, s.slotsElsewhere(slots)...)
	}

	answers := make(chan error, len(slots))
	s.doAll(ctx, len(slots), func(i int) *op { return s.heartbeatOp(slots[i]) }, func(i int, out outcome) {
		err := out.status()
		switch {
		case i >= len(asked):
			report(known.reached(out.server, slots[i], out.server))
			err = nil // no lease is known to be there
		case err == nil:
			report(known.reached(asked[i], slots[i], out.server))
		}
		answers <- err
	})
	for range slots {
		select {
		case err := <-answers:
			failure = cmp.Or(failure, err)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return failure
}

// slotsElsewhere returns slots that may lead to other masters than the given ones do.
// A reshard can move a lease to a master that the store has never used.
func (s *Store) slotsElsewhere(slots []uint16) []uint16 {
	if !s.sharded {
		return nil
	}
	var table *routeTable
	if s.routes != nil {
		table = s.routes.table.Load()
	}
	if table == nil || len(table.slotOf) == 0 {
		return []uint16{rand.N[uint16](slotCount)} // the masters are not known
	}
	if time.Since(table.loaded) > newMasterTime {
		s.routes.doubt()
	}
	others := maps.Clone(table.slotOf)
	for _, slot := range slots {
		delete(others, table.bySlot[slot])
	}
	return slices.Collect(maps.Values(others))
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
