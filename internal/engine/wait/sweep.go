package wait

import (
	"context"
	"time"

	"github.com/locker/locker/internal/engine/lease"
)

// sweep is the first stage of LockAny. The group asks for a few keys at a time, in
// order and without queueing, and joins the queues only if too few were free. Asking
// for all at once would win every free key, and others would find none.
type sweep struct {
	misses int           // keys asked for since the last win
	round  []*place      // the latest to be asked for
	ends   time.Duration // when that round stops holding up the next
}

// waitFor returns how much longer to wait for the latest round. A node that hangs must
// not keep the other nodes' keys from use.
func (s *sweep) waitFor(now time.Duration) time.Duration {
	for _, p := range s.round {
		if p.exchange != nil && now < s.ends {
			return s.ends - now
		}
	}
	s.round = nil
	return 0
}

// sweepOn starts the next round, and reports whether any key was left to try. It asks
// for one key for each member. After many misses it asks for more, to save round trips
// at the risk of winning a key that has to be given back. The caller holds the mutex.
func (g *group) sweepOn(ctx context.Context) bool {
	s, t := &g.sweep, g.table
	size := max(g.size, s.misses/4)
	var round []*place
	for _, p := range g.places {
		if p.state == untried && p.exchange == nil && len(round) < size {
			round = append(round, p)
		}
	}
	if len(round) == 0 {
		return false
	}
	s.misses, s.round, s.ends = s.misses+len(round), round, t.Keeper.Now()+max(lease.Grace, 2*t.trip)
	g.askInBackground(ctx, plan{newWork: true}, round)
	return true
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
