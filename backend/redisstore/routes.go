package redisstore

import (
	"context"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

const (
	routesLife      = 30 * time.Second
	routesRetryTime = time.Second
)

// routes groups a Cluster's slots by master, so that a batch needs one pipeline
// and a master that hangs holds up only its own. It is a hint: the client does
// the routing, and a wrong group costs a redirection.
type routes struct {
	table   atomic.Pointer[routeTable]
	loading atomic.Bool
	doubted atomic.Bool
}

type routeTable struct {
	loaded time.Time
	bySlot [slotCount]*lanes
	byNode map[string]*lanes
}

// doubt asks for the table to be read again, after an error that a change of
// masters would explain.
func (r *routes) doubt() { r.doubted.Store(true) }

// route returns the lanes for a slot, and reads the table again in the
// background if that is due.
func (s *Store) route(slot uint16) *lanes {
	r := s.routes
	t := r.table.Load()
	life := routesLife
	if r.doubted.Load() {
		life = routesRetryTime
	}
	if (t == nil || time.Since(t.loaded) > life) && !r.loading.Swap(true) {
		go s.loadRoutes()
	}
	if t == nil || t.bySlot[slot] == nil {
		return s.lanes
	}
	return t.bySlot[slot]
}

func (s *Store) loadRoutes() {
	r := s.routes
	defer r.loading.Store(false)
	r.doubted.Store(false)
	ctx, cancel := context.WithTimeout(context.Background(), minBatchTime)
	defer cancel()
	cmds := []Command{{Args: []string{"CLUSTER", "NODES"}}}
	s.conn.Send(ctx, cmds)

	old := r.table.Load()
	if old == nil {
		old = new(routeTable)
	}
	t := &routeTable{loaded: time.Now(), byNode: make(map[string]*lanes)}
	if cmds[0].Err != nil {
		t.bySlot, t.byNode = old.bySlot, old.byNode
	}
	for _, owned := range parseNodes(cmds[0].Reply) {
		lanes := t.byNode[owned.node]
		if lanes == nil {
			if lanes = old.byNode[owned.node]; lanes == nil {
				lanes = s.newLanes(false)
			}
			t.byNode[owned.node] = lanes
		}
		for slot := owned.first; slot <= owned.last; slot++ {
			t.bySlot[slot] = lanes
		}
	}
	r.table.Store(t)
}

type slotRange struct {
	node        string
	first, last int
}

// parseNodes reads the reply to CLUSTER NODES, in which each line is a node's
// ID, seven other fields and the node's slots. It skips what it cannot read,
// which includes the notes on slots that are migrating.
func parseNodes(reply string) (ranges []slotRange) {
	for line := range strings.Lines(reply) {
		fields := strings.Fields(line)
		for _, field := range fields[min(8, len(fields)):] {
			from, to, isRange := strings.Cut(field, "-")
			if !isRange {
				to = from
			}
			first, firstErr := strconv.Atoi(from)
			last, lastErr := strconv.Atoi(to)
			if firstErr == nil && lastErr == nil && first <= last && last < slotCount {
				ranges = append(ranges, slotRange{fields[0], first, last})
			}
		}
	}
	return ranges
}
