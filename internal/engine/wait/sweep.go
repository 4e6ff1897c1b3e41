package wait

import (
	"context"
	"slices"
	"time"

	"github.com/locker/locker/internal/engine/lease"
)

// sweep is the first stage of LockAny. The group asks for a few keys at a time, in
// order and without queueing, and joins the queues only if too few were free. Asking
// for all at once would win every free key, and others would find none.
type sweep struct {
	misses int           // keys asked for since the last win
	round  []*place      // the places of the latest round
	ends   time.Duration // when that round stops holding up the next
}

// waitFor returns how much longer to wait for the latest round. A node that hangs must
// not keep the other nodes' keys from use.
func (s *sweep) waitFor(clock *lease.Keeper) time.Duration {
	if !slices.ContainsFunc(s.round, func(p *place) bool { return p.exchange != nil }) {
		s.round = nil
		return 0
	}
	return s.ends - clock.Now()
}

// nextRound returns the untried places to ask about next: one for each member. After many
// misses it returns more, to save round trips at the risk of winning a key that has to be
// given back.
func (g *group) nextRound() (round []*place) {
	size := max(g.size, g.sweep.misses/4)
	for _, p := range g.places {
		if p.state == untried && p.exchange == nil && len(round) < size {
			round = append(round, p)
		}
	}
	return round
}

// sweepOn starts a round. The caller holds the mutex.
func (g *group) sweepOn(ctx context.Context, round []*place) {
	s, t := &g.sweep, g.table
	s.misses, s.round, s.ends = s.misses+len(round), round, t.Keeper.Now()+max(lease.Grace, 2*t.trip)
	g.askInBackground(ctx, plan{newWork: true}, round)
}

// sweepAgain makes the next attempt start a new sweep. It is for a store that has no
// queues. The caller holds the mutex.
func (g *group) sweepAgain() {
	g.sweep.misses = 0
	for _, p := range g.places {
		if p.state == outside && p.exchange == nil && g.turns[p.key] == nil {
			p.state = untried
		}
	}
}
