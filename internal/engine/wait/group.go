package wait

import (
	"hash/maphash"
	"slices"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/lease"
)

// maxAnswerAge is how long the answer to a poll serves those who arrive after it.
const maxAnswerAge = 50 * time.Millisecond

// group is the waiters that share one place for each of some keys. Its first member,
// the leader, asks the store and takes the next grant. The others repeat its answers.
// The table's mutex guards it.
//
// Most waiters have a group to themselves. They share one for a local hand-off, for
// LockAny on the same keys, and where requests that overlap can defeat one another.
type group struct {
	table *Table
	id    groupID
	keys  []string
	terms Terms // the leader's

	first, last *waiter
	size        int
	places      []*place // one for each key, while there are members
	exchanges   int      // that are running

	answer error     // what the leader's last attempt ended with, or nil before that
	heard  time.Time // when that was
	sweep  sweep

	turns map[string]*Turn // the latest for each key that a shared group holds
	// wanted is closed, and set to nil, when a member has to wait; see [Turn.Wanted].
	wanted chan struct{}
}

// groupID is what the members of a shared group have in common.
type groupID struct {
	sharing sharing
	key     string
	keys    uint64 // a hash, for LockAny
	terms   Terms
}

// sharing is why a group is shared.
type sharing uint8

const (
	private   sharing = iota
	handOff           // its members pass a lease from one to the next
	anyKey            // each of them wants one of the same keys
	pollAsOne         // their requests could split a vote
)

// sharingOf says whether a waiter with these terms shares its group, and why.
func (t *Table) sharingOf(terms *Terms, alone bool) sharing {
	exclusive := terms.Mode == backend.Mode{} && !terms.Once
	switch {
	case !terms.Patient || terms.Ticket != "":
	case terms.Any && exclusive:
		return anyKey
	case terms.Any:
	case t.Turn > 0 && alone && exclusive && !terms.NoRenewal && terms.MinHold == 0:
		return handOff
	case t.Features.SplitVotes:
		return pollAsOne
	}
	return private
}

// groupIDOf says which group a new waiter belongs in.
func (t *Table) groupIDOf(keys []string, terms *Terms, alone bool) groupID {
	switch t.sharingOf(terms, alone) {
	case anyKey:
		var h maphash.Hash
		h.SetSeed(t.seed)
		for _, key := range keys {
			maphash.WriteComparable(&h, key)
		}
		return groupID{sharing: anyKey, keys: h.Sum64(), terms: *terms}
	case handOff:
		return groupID{sharing: handOff, key: keys[0], terms: *terms}
	case pollAsOne:
		return groupID{sharing: pollAsOne, key: keys[0], terms: Terms{Mode: terms.Mode, Weight: terms.Weight, Once: terms.Once}}
	default:
		return groupID{}
	}
}

// sharedGroup returns the group for id, or nil if another list of keys has its hash.
func (t *Table) sharedGroup(id groupID, keys []string) *group {
	g := t.groups[id]
	if g == nil {
		g = &group{table: t, id: id, keys: slices.Clone(keys), turns: make(map[string]*Turn)}
		t.groups[id] = g
	}
	if !slices.Equal(g.keys, keys) {
		return nil
	}
	return g
}

func (g *group) add(w *waiter) {
	if g.leader() != nil && g.answer != nil && !g.inQueue() && time.Since(g.heard) > maxAnswerAge {
		g.answer = nil // nothing would have told the group if a key were free by now
		g.prompt()
	}
	if g.last == nil {
		g.first, g.terms = w, *w.terms
		g.open()
	} else {
		g.last.next = w
	}
	w.group, w.prev, g.last = g, g.last, w
	g.size++
}

// open gives the group its places.
func (g *group) open() {
	g.places = make([]*place, len(g.keys))
	for i, key := range g.keys {
		g.places[i] = &place{group: g, key: key}
		g.turns[key].markHeld(g.places[i])
	}
}

// remove takes a member out, and returns the releases that the store is owed. A leader
// leaves its places to the next, or callers whose patience is shorter than the queue
// would never get to its head.
func (g *group) remove(w *waiter) (owed []lease.Release) {
	led := g.first == w
	g.unlink(w)
	if !led {
		return nil
	}
	heir := g.first
	for _, p := range g.places {
		if heir == nil || *heir.terms != g.terms || p.state == refused {
			owed = p.withdraw(owed)
		}
	}
	if heir != nil {
		g.terms = *heir.terms
	} else {
		g.places, g.sweep = nil, sweep{}
		if g.id.sharing == anyKey {
			g.answer = nil
		}
	}
	g.prompt()
	return owed
}

func (g *group) unlink(w *waiter) {
	if w.prev == nil {
		g.first = w.next
	} else {
		w.prev.next = w.next
	}
	if w.next == nil {
		g.last = w.prev
	} else {
		w.next.prev = w.prev
	}
	g.size--
}

// leader returns the member that asks the store. It returns nil if the group has no
// members, or if a turn keeps them from asking.
func (g *group) leader() *waiter {
	if g.id.sharing == handOff && g.turns[g.id.key].silencesGroup() {
		return nil
	}
	return g.first
}

// ring has the leader look at the places again.
func (g *group) ring() {
	if g.first != nil {
		g.first.ring()
	}
}

// prompt has the leader make an attempt at once, and deletes a shared group that has
// no more use.
func (g *group) prompt() {
	if w := g.leader(); w != nil {
		w.prompted = true
		w.ring()
	} else if g.id.sharing != private && g.first == nil && len(g.turns) == 0 && g.table.groups[g.id] == g {
		delete(g.table.groups, g.id)
	}
}

// setAnswer gives the members that do not lead an answer to repeat.
func (g *group) setAnswer(err error) {
	if g.id.sharing == private {
		return
	}
	if g.answer == nil {
		for w := g.first; w != nil; w = w.next {
			w.ring()
		}
	}
	g.answer, g.heard = err, time.Now()
}

// tellHolders closes the channel of [Turn.Wanted], if a holder has asked for it, because
// a member is waiting.
func (g *group) tellHolders() {
	if g.wanted != nil {
		close(g.wanted)
		g.wanted = nil
	}
}

func (g *group) inQueue() bool { return slices.ContainsFunc(g.places, (*place).inQueue) }

func (g *group) joinsQueues() bool { return g.table.joinsQueues(&g.terms) }

// settled reports whether some place has a grant or a final answer.
func (g *group) settled() bool {
	return slices.ContainsFunc(g.places, func(p *place) bool {
		_, won := p.grant()
		return won || p.state == refused
	})
}

// latestAnswer returns what stands in the way of the places: a final error before a
// failure of the store or a lock delay, and those before a busy key.
func (g *group) latestAnswer() (answer error) {
	for _, p := range g.places {
		if p.state == refused {
			return p.answer
		}
		answer = weightier(answer, p.latestAnswer())
	}
	return answer
}
