package wait

import (
	"context"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/lease"
)

// maxYield is the longest that a group stands back after its turn. The default retry
// policy asks at least that often.
const maxYield = time.Second

// stage is how far a turn has got. It goes through them in this order, and may skip some.
type stage uint8

const (
	passing  stage = iota // each holder may pass the lease to the next member
	holding               // the present holder is the last
	yielding              // the key is released, and the group leaves it to other clients
	ended
)

// Turn is the time for which a shared group has a key. All exported methods accept a
// nil Turn.
type Turn struct {
	group *group
	lease *lease.Lease
	busy  error // the answer for the group's other members
	began time.Time
	timer *time.Timer // ends the stage, in a group for local hand-off
	stage stage       // guarded by the table's mutex

	// These belong to whoever has the lease.
	fence    int64 // the last fence given to a holder
	reserved int64 // the last fence that the store has set aside
}

// startTurn notes that p has won its key. The caller holds the mutex.
func (g *group) startTurn(p *place, won Grant) *Turn {
	t := g.table
	turn := &Turn{
		group: g, lease: won.Lease, stage: holding, fence: won.Fence,
		busy: t.Busy(p.key, backend.Holder{Fence: won.Fence, Metadata: g.terms.Metadata}),
	}
	if g.id.sharing == handOff {
		turn.stage, turn.began, turn.timer = passing, time.Now(), time.AfterFunc(t.Turn, turn.Stop)
	}
	g.turns[p.key] = turn
	turn.markHeld(p)
	if g.id.sharing != anyKey {
		g.setAnswer(turn.busy)
	}
	return turn
}

// markHeld tells an untried place that its own group has the key, unless turn is nil.
// A sweep then passes it by.
func (turn *Turn) markHeld(p *place) {
	if turn != nil {
		p.state, p.answer = outside, turn.busy
	}
}

// silencesGroup reports whether the turn keeps its group from asking the store. It does
// while the lease is being passed on, and until its end if there is no queue to join.
func (turn *Turn) silencesGroup() bool {
	return turn != nil && (turn.stage == passing || !turn.group.joinsQueues())
}

// Pass gives the lease to the next member, if there is one, the turn is not over
// and the lease is not suspect. Otherwise the caller must release the lease, and
// then call End.
func (turn *Turn) Pass() bool {
	if turn == nil || turn.group.id.sharing != handOff || turn.lease.Suspect() || turn.lease.HandTo(nil, true, 0) != nil {
		return false
	}
	t := turn.group.table
	t.mu.Lock()
	defer t.mu.Unlock()
	next := turn.group.first
	if next == nil || turn.stage != passing || turn.usedUp() {
		turn.stopLocked()
		return false
	}
	next.passed = turn
	next.ring()
	return true
}

func (turn *Turn) usedUp() bool { return time.Since(turn.began) >= turn.group.table.Turn }

// Wanted returns a channel that is closed once a member of the group waits. The store
// cannot tell of those, since a group takes no place in the queue of a key that it holds.
func (turn *Turn) Wanted() <-chan struct{} {
	if turn == nil {
		return nil
	}
	g := turn.group
	g.table.mu.Lock()
	defer g.table.mu.Unlock()
	if g.wanted == nil {
		g.wanted = make(chan struct{})
	}
	wanted := g.wanted
	if g.first != nil && g.answer != nil {
		g.tellHolders()
	}
	return wanted
}

// Stop keeps the lease from being passed on.
func (turn *Turn) Stop() {
	if turn != nil {
		turn.group.table.mu.Lock()
		defer turn.group.table.mu.Unlock()
		turn.stopLocked()
	}
}

func (turn *Turn) stopLocked() {
	if turn.stage == passing {
		turn.stage = holding
		turn.timer.Stop()
		turn.group.prompt()
	}
}

// End says that the group no longer has the key, which may well be free.
//
// Where the store has no queue, other clients can get the key only by asking while it
// is free. So a group that has used up its turn, and wants more, first stands back for
// half as long as it had the key.
func (turn *Turn) End() {
	if turn == nil {
		return
	}
	g := turn.group
	g.table.mu.Lock()
	defer g.table.mu.Unlock()
	turn.stopLocked()
	switch {
	case turn.stage != holding:
	case g.id.sharing == handOff && !g.joinsQueues() && g.first != nil && turn.usedUp():
		turn.stage = yielding
		turn.timer = time.AfterFunc(min(time.Since(turn.began)/2, maxYield), func() {
			g.table.mu.Lock()
			defer g.table.mu.Unlock()
			turn.endLocked()
		})
	default:
		turn.endLocked()
	}
}

func (turn *Turn) endLocked() {
	g, key := turn.group, turn.lease.Key
	turn.stage = ended
	if g.turns[key] != turn {
		return
	}
	delete(g.turns, key)
	for _, p := range g.places {
		if p.key == key && p.state == outside && p.exchange == nil {
			p.state = untried
		}
	}
	g.prompt()
}

// abort ends a turn whose lease no holder has, and returns the release for it.
func (turn *Turn) abort() lease.Release {
	defer turn.End()
	r, _ := turn.lease.End() // lost or not, it is released
	return r
}

// nextFence returns a fence for the next holder, unless the lease is lost or no
// more can be set aside.
func (turn *Turn) nextFence(ctx context.Context) (int64, bool) {
	if !turn.group.table.Features.Fences {
		return 0, turn.lease.Check() == nil
	}
	if turn.fence >= turn.reserved {
		last, err := turn.lease.Reserve(ctx)
		if err != nil || last <= turn.fence {
			return 0, false
		}
		turn.reserved = last
	}
	turn.fence++
	return turn.fence, turn.lease.Check() == nil
}
