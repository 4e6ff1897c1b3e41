package wait

import (
	"container/list"
	"context"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/lease"
	"github.com/locker/locker/internal/engine/rpc"
)

// maxAnswerAge is how long the answer to a poll serves those who arrive after it.
const maxAnswerAge = 50 * time.Millisecond

// group is a client's waiters for one key of whom only the first, the leader,
// asks the store. The others repeat its answers. Waiters form groups for a local
// hand-off, and where requests that overlap can defeat one another.
type group struct {
	table   *Table
	id      groupID
	members list.List // of *waiter, in order of arrival
	answer  error     // the store's latest to a leader
	heard   time.Time // when that came
	turn    *Turn     // the latest, until it ends
}

type groupID struct {
	key   string
	terms Terms
	// passes means that the members have these very terms, so that one's place
	// or lease serves any other.
	passes bool
}

// joinGroup puts a new waiter for one key in its group, if it belongs in one.
func (t *Table) joinGroup(w *waiter) {
	terms := w.terms
	id := groupID{key: w.keys[0], terms: terms}
	switch {
	case !terms.Patient || terms.Any || terms.Ticket != "":
		return
	case t.Turn > 0 && w.alone && terms.Mode == backend.Mode{} && !terms.Once && !terms.NoRenewal && terms.MinHold == 0:
		id.passes = true
	case t.Features.SplitVotes:
		id.terms = Terms{Mode: terms.Mode, Weight: terms.Weight, Once: terms.Once}
	default:
		return
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	g := t.groups[id]
	if g == nil {
		g = &group{table: t, id: id}
		t.groups[id] = g
	}
	if leader := g.leader(); leader != nil && g.answer != nil && !leader.queuedLocked() && time.Since(g.heard) > maxAnswerAge {
		g.answer = nil // nothing would have told the group if the key were free by now
		g.prompt()
	}
	w.group, w.member = g, g.members.PushBack(w)
}

// first returns nil if the group has no members.
func (g *group) first() *waiter {
	if e := g.members.Front(); e != nil {
		return e.Value.(*waiter)
	}
	return nil
}

// leader returns nil while a turn runs, since its members then need not ask.
func (g *group) leader() *waiter {
	if g.turn != nil && !g.turn.over {
		return nil
	}
	return g.first()
}

// prompt has the leader ask at once, and deletes a group that has no more use.
func (g *group) prompt() {
	if w := g.leader(); w != nil {
		w.prompted = true
		w.ring()
	} else if g.turn == nil && g.table.groups[g.id] == g {
		delete(g.table.groups, g.id)
	}
}

func (g *group) setAnswer(err error) {
	if g.answer == nil {
		for e := g.members.Front(); e != nil; e = e.Next() {
			e.Value.(*waiter).ring()
		}
	}
	g.answer, g.heard = err, time.Now()
}

// removeLocked takes a member out. A leader leaves its place to the next, or
// callers whose patience is shorter than the queue would never get to its head.
func (g *group) removeLocked(w *waiter) {
	led := g.first() == w
	if g.members.Remove(w.member); !led {
		return
	}
	if next := g.first(); next != nil && g.id.passes && w.places != nil {
		if p := w.places[0]; p.owner == w && (p.answer == nil || Retryable(p.answer)) {
			p.owner, next.places = next, append(next.first[:0], p)
		}
	}
	g.prompt()
}

// follow is the attempt of a member that does not lead. It returns neither a
// lease nor an error for one that does.
func (w *waiter) follow(ctx context.Context) (Grant, error) {
	t, g := w.table, w.group
	for {
		t.mu.Lock()
		passed, leads, answer := w.passed, g.leader() == w, g.answer
		var bell <-chan struct{}
		if !leads && answer == nil {
			bell = w.bellLocked()
		}
		t.mu.Unlock()

		switch {
		case passed != nil:
			fence, ok := passed.nextFence(ctx)
			if !ok && ctx.Err() != nil {
				return Grant{}, rpc.WaitEnded(ctx, answer) // leave passes the lease on
			}
			t.mu.Lock()
			w.passed = nil
			t.mu.Unlock()
			if ok {
				return Grant{Lease: passed.lease, Fence: fence, Turn: passed}, nil
			}
			lease.AwaitBriefly(t.Keeper.ReleaseLater(passed.abort()))
		case leads:
			return Grant{}, nil
		case answer != nil:
			return Grant{}, answer
		default:
			// Only the store can say that the key is busy, and it has yet to.
			if err := w.await(ctx, bell); err != nil {
				return Grant{}, err
			}
		}
	}
}
