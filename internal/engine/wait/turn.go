package wait

import (
	"context"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/lease"
)

// Turn is the time for which a group has a key. Until it is over, each holder
// may pass the lease to the next member. All methods accept a nil Turn.
type Turn struct {
	group *group
	lease *lease.Lease
	ends  time.Time
	timer *time.Timer
	over  bool // guarded by the table's mutex

	// These belong to whoever has the lease.
	fence    int64 // the last one given to a holder
	reserved int64 // the last one that may be
}

func (g *group) startTurnLocked(won Grant, terms *Terms) *Turn {
	t := g.table
	turn := &Turn{group: g, lease: won.Lease, over: !g.id.passes, fence: won.Fence}
	if g.id.passes {
		turn.ends, turn.timer = time.Now().Add(t.Turn), time.AfterFunc(t.Turn, turn.Stop)
	}
	g.turn = turn
	g.setAnswer(t.Busy(g.id.key, backend.Holder{Fence: won.Fence, Metadata: terms.Metadata}))
	return turn
}

// Pass gives the lease to the next member, if there is one, the turn is not over
// and the lease is not suspect. Otherwise the caller must release the lease, and
// then call End.
func (turn *Turn) Pass() bool {
	if turn == nil || turn.timer == nil || turn.lease.Suspect() || turn.lease.HandTo(nil, true, 0) != nil {
		return false
	}
	t := turn.group.table
	t.mu.Lock()
	defer t.mu.Unlock()
	next := turn.group.first()
	if next == nil || turn.over || turn.group.turn != turn || !time.Now().Before(turn.ends) {
		turn.stopLocked()
		return false
	}
	next.passed = turn
	next.ring()
	return true
}

// Stop keeps the lease from being passed on. The members go back to asking the store.
func (turn *Turn) Stop() {
	if turn != nil {
		turn.group.table.mu.Lock()
		defer turn.group.table.mu.Unlock()
		turn.stopLocked()
	}
}

func (turn *Turn) stopLocked() {
	if !turn.over {
		turn.over = true
		turn.timer.Stop()
		turn.group.prompt()
	}
}

// End says that the group no longer has the key, which may well be free.
func (turn *Turn) End() {
	if turn == nil {
		return
	}
	g := turn.group
	g.table.mu.Lock()
	defer g.table.mu.Unlock()
	if turn.stopLocked(); g.turn == turn {
		g.turn = nil
		g.prompt()
	}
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
