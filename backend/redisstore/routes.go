package redisstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/locker/locker/internal/engine/rpc"
)

const (
	routesLife      = 30 * time.Second
	routesRetryTime = time.Second
	routesTimeout   = 2 * time.Second

	// The client may ask any node for the routes, a frozen one too. So a request
	// that is slow is joined by others, at growing intervals.
	routesHedgeTime = 25 * time.Millisecond

	// A batch without routes holds up its sender for stragglerTime at most, as
	// long as fewer than maxStragglers of their scripts are in flight.
	stragglerTime = 20 * time.Millisecond
	maxStragglers = 4096
)

// routes groups a Cluster's slots by master, so that a batch needs one pipeline
// and a master that hangs holds up only its own. It is a hint: the client does
// the routing, and a wrong group costs a redirection.
type routes struct {
	table    atomic.Pointer[routeTable]
	loading  atomic.Bool
	doubted  atomic.Bool
	unrouted atomic.Int64 // scripts in flight from sendUnrouted
}

type routeTable struct {
	loaded time.Time
	bySlot [slotCount]*node
	byID   map[string]*node
	slotOf map[*node]uint16 // one of each master's
}

// doubt asks for the table to be read again, after an error that a change of
// masters would explain.
func (r *routes) doubt() { r.doubted.Store(true) }

// route returns the node for a slot, and reads the table again in the
// background if that is due.
func (s *Store) route(slot uint16) *node {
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
		return s.node
	}
	return t.bySlot[slot]
}

// leaveDemoted has a Cluster client learn of the new master, if one of cmds has met a replica.
//
// A client that reads from replicas has sent READONLY. A master that is demoted then goes on
// running its scripts, up to their first write, and never says MOVED. It does say that to a
// plain write, such as this deletion of a key that never exists.
func (s *Store) leaveDemoted(ctx context.Context, cmds []Command) {
	if s.routes == nil {
		return
	}
	i := slices.IndexFunc(cmds, func(cmd Command) bool { return cmd.Err != nil && isDemoted(cmd.Err) })
	if i < 0 {
		return
	}
	slot := slotOf(cmds[i].Args[cmds[i].KeyIndex])
	s.sendWatched(ctx, []Command{{Args: []string{"DEL", s.companion(slot, trialKey, "")}, KeyIndex: 1}})
}

// sendUnrouted is send for slots whose masters are unknown. Each script goes by
// itself, and those that hang are left behind.
func (s *Store) sendUnrouted(ctx context.Context, ops []*op) error {
	wait, scripts := replicaWait(ops), s.pack(slices.Clone(ops))
	var leave <-chan time.Time
	if s.routes.unrouted.Add(int64(len(scripts))) < maxStragglers {
		leave = time.After(stragglerTime)
	}
	results := make(chan error, len(scripts))
	for i := range scripts {
		go func() {
			defer s.routes.unrouted.Add(-1)
			results <- s.run(ctx, exchange{scripts: scripts[i : i+1], wait: wait})
		}()
	}
	var failure error
	for range scripts {
		select {
		case err := <-results:
			if err != nil {
				failure = err
			}
		case <-leave:
			return failure
		}
	}
	return failure
}

func (s *Store) loadRoutes() {
	r := s.routes
	defer r.loading.Store(false)
	r.doubted.Store(false)
	ranges, err := s.slotRanges(context.Background())

	old := r.table.Load()
	if old == nil {
		old = new(routeTable)
	}
	t := &routeTable{loaded: time.Now(), byID: make(map[string]*node), slotOf: make(map[*node]uint16)}
	if err != nil {
		t.bySlot, t.byID, t.slotOf = old.bySlot, old.byID, old.slotOf
		if !rpc.Final(err) {
			r.doubt()
		}
	}
	for _, owned := range ranges {
		n := t.byID[owned.node]
		if n == nil {
			if n = old.byID[owned.node]; n == nil {
				n = s.serverNode()
			}
			t.byID[owned.node], t.slotOf[n] = n, uint16(owned.first)
		}
		for slot := owned.first; slot <= owned.last; slot++ {
			t.bySlot[slot] = n
		}
	}
	r.table.Store(t)
}

// slotRanges asks the Cluster which master has which slots.
func (s *Store) slotRanges(ctx context.Context) ([]slotRange, error) {
	// As with a batch, the caller's leaving must not cost a connection.
	sending, cancel := context.WithTimeout(context.Background(), routesTimeout)
	defer cancel()
	answers := make(chan Command, 1)
	for pause := routesHedgeTime; ; pause += pause / 2 {
		go func() {
			cmds := []Command{{Args: []string{"CLUSTER", "NODES"}}}
			s.conn.Send(sending, cmds)
			select {
			case answers <- cmds[0]:
			default:
			}
		}()
		var err error
		select {
		case <-time.After(pause):
			continue
		case <-ctx.Done():
			err = ctx.Err()
		case <-sending.Done():
			err = fmt.Errorf("no answer within %v", routesTimeout)
		case answer := <-answers:
			if answer.Err != nil {
				err = s.classify(answer.Err)
			} else if ranges := parseNodes(answer.Reply); len(ranges) > 0 {
				return ranges, nil
			} else {
				err = errors.New("no node has a slot")
			}
		}
		return nil, fmt.Errorf("redisstore: finding the masters with CLUSTER NODES: %w", err)
	}
}

type slotRange struct {
	node        string
	first, last int
}

// parseNodes reads the reply to CLUSTER NODES, in which each line is a node's
// ID, seven other fields and the node's slots. It skips what it cannot read,
// which includes the notes on slots that are migrating.
func parseNodes(reply string) (ranges []slotRange) {
	// rueidis leaves the format of a RESP3 verbatim string before its text.
	for line := range strings.Lines(strings.TrimPrefix(reply, "txt:")) {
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
