package faults

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/anishathalye/porcupine"
)

// A rule is something that no history may break.
type rule string

const (
	ruleExclusion rule = "only holders of one mode overlap, and no more than it admits"
	ruleOrder     rule = "a later grant has a larger fence"
	ruleUnique    rule = "no two grants have the same fence"
	ruleTicket    rule = "a ticket works once, and keeps its fence"
	ruleOnce      rule = "Once skips only work that succeeded, and never repeats recorded work"
	ruleValue     rule = "OnceValue gives every caller the result of the run that was recorded"
	ruleKept      rule = "a lease outlasts a fault that it allows for, also under load, and waiters are served"
	ruleInspect   rule = "Inspect shows every holder"
	ruleCounter   rule = "the fenced counter loses no update"
)

const never = time.Duration(math.MaxInt64)

// A verdict is what the checker made of a history.
type verdict struct {
	broken  map[rule]string // the first evidence against each rule
	checked int             // holds that had to exclude others
	excused int             // holds that met a loss, and from then on only had to be in order
	twins   int             // fences that two masters both issued
}

func (v *verdict) breaks(r rule, format string, args ...any) {
	if v.broken[r] == "" {
		v.broken[r] = fmt.Sprintf(format, args...)
	}
}

func check(h *history) *verdict {
	v := &verdict{broken: map[rule]string{}}
	holdsOf := groupBy(h.holds, func(h hold) string { return h.Key })
	oncesOf := groupBy(h.onces, func(c onceCall) string { return c.Key })
	sightingsOf := groupBy(h.sightings, func(s sighting) string { return s.Key })
	lossesOf := groupBy(h.losses, func(l loss) string { return l.Key })
	forgetsOf := groupBy(h.forgets, func(l loss) string { return l.Key })

	for key, calls := range oncesOf {
		faults := slices.Concat(lossesOf[""], forgetsOf[key])
		v.checkOnce(calls, holdsOf[key], faults)
		v.checkValues(calls, holdsOf[key], faults)
	}
	for _, b := range h.burdens {
		if b.Lost > 0 || b.Served < b.Waiters {
			v.breaks(ruleKept, "%+v", b)
		}
	}
	for key, holds := range holdsOf {
		holds = v.merge(holds, lossesOf[""])
		v.excuse(holds, slices.Concat(lossesOf[""], lossesOf[key]))
		v.checkSightings(holds, sightingsOf[key], h.upheavals)
		for _, round := range rounds(holds) {
			v.linearize(round)
		}
	}
	return v
}

func groupBy[T any](items []T, key func(T) string) map[string][]T {
	groups := map[string][]T{}
	for _, item := range items {
		groups[key(item)] = append(groups[key(item)], item)
	}
	return groups
}

// struck reports whether s overlaps a loss after which no promise stronger than p holds.
func struck(losses []loss, p promise, s span) bool {
	return slices.ContainsFunc(losses, func(l loss) bool { return l.Left <= p && l.overlaps(s) })
}

// merge returns one hold for each grant, in order of fences. A resumed lock
// lengthens the hold that was detached, so the key must stay taken in between.
func (v *verdict) merge(holds []hold, faults []loss) []hold {
	slices.SortFunc(holds, func(a, b hold) int {
		return cmp.Or(cmp.Compare(a.Fence, b.Fence), cmp.Compare(a.Asked, b.Asked))
	})
	var grants []hold
	for i, h := range holds {
		if i == 0 || h.Fence != holds[i-1].Fence {
			if h.Resumed {
				v.breaks(ruleTicket, "nobody detached %+v", h)
			}
			grants = append(grants, h)
			continue
		}
		previous, grant := holds[i-1], &grants[len(grants)-1]
		both := span{min(grant.earliest(), h.earliest()), max(previous.Granted, h.Granted)}
		switch {
		case h.Asked == previous.Asked, h.Resumed && !previous.Resumed:
			grant.Until, grant.Downgraded = max(grant.Until, h.Until), max(grant.Downgraded, h.Downgraded)
		case h.Resumed && !struck(faults, forgetful, both):
			v.breaks(ruleTicket, "%+v and %+v", previous, h)
		case !h.Resumed && struck(faults, twoMasters, both):
			v.twins++
		case !h.Resumed:
			v.breaks(ruleUnique, "%+v and %+v", previous, h)
		}
	}
	return grants
}

// excuse cuts each hold short at the start of the first loss that could have taken its
// lease. From then on, the hold need not exclude others.
func (v *verdict) excuse(holds []hold, losses []loss) {
	losses = slices.DeleteFunc(losses, func(l loss) bool { return l.Left > fenceOnly })
	slices.SortFunc(losses, func(a, b loss) int { return cmp.Compare(a.Until, b.Until) })
	earliest := suffixMinima(losses, func(l loss) time.Duration { return l.From })
	for i := range holds {
		h := &holds[i]
		from := earliest[sort.Search(len(losses), func(j int) bool { return losses[j].Until >= h.earliest() })]
		if from < h.Until {
			h.Until = from
			v.excused++
		} else if h.occupies() {
			v.checked++
		}
	}
}

// occupies reports whether there was a time at which the hold had to stand.
func (h hold) occupies() bool { return h.Until >= h.Granted }

// suffixMinima returns the least time in items[i:] for each i. The last element, for the
// empty suffix, is never.
func suffixMinima[T any](items []T, at func(T) time.Duration) []time.Duration {
	least := make([]time.Duration, len(items)+1)
	least[len(items)] = never
	for i, item := range slices.Backward(items) {
		least[i] = min(least[i+1], at(item))
	}
	return least
}

const roundSize = 500

// rounds cuts a key's holds, in order of fences, into pieces, because the
// memory that porcupine needs grows with the square of a history's length.
// Any part of a legal history is legal. No conflict falls between two pieces
// either: a hold stays in them until all later ones were asked for after its end.
func rounds(holds []hold) [][]hold {
	asked := suffixMinima(holds, hold.earliest)
	var all [][]hold
	var round []hold
	for i := 0; i < len(holds); i += roundSize {
		round = slices.DeleteFunc(slices.Clone(round), func(h hold) bool { return max(h.Granted, h.Until) < asked[i] })
		round = append(round, holds[i:min(i+roundSize, len(holds))]...)
		all = append(all, round)
	}
	return all
}

// lockState is a key in the model of a lock.
type lockState struct {
	grants           int
	writers, readers int
	weight           int                 // of the permits that are taken
	limits           [maxPermits + 1]int // how many of their holders have each limit
}

// with returns the state with one more holder, or one fewer if n is -1.
func (s lockState) with(m mode, n int) lockState {
	switch {
	case m.exclusive():
		s.writers += n
	case m.Shared:
		s.readers += n
	default:
		s.weight += n * max(m.Weight, 1)
		s.limits[m.Permits] += n
	}
	return s
}

// lawful reports whether the holders may hold together.
func (s lockState) lawful() bool {
	if s.weight == 0 {
		return s.writers == 0 || s.writers+s.readers == 1
	}
	least := slices.IndexFunc(s.limits[:], func(holders int) bool { return holders > 0 })
	return s.writers+s.readers == 0 && s.weight <= least
}

// A step is a grant, a downgrade or a release. Its rank is that of its fence in
// the round. A hold that never had to stand neither enters nor leaves.
type step struct {
	rank         int
	grant        bool
	enter, leave *mode
}

// lockModel grants in order of fences, which leaves porcupine little to search.
var lockModel = porcupine.Model{
	Init: func() any { return lockState{} },
	Step: func(state, input, _ any) (bool, any) {
		s, in := state.(lockState), input.(step)
		inTurn := in.rank < s.grants
		if in.grant {
			inTurn = in.rank == s.grants
			s.grants++
		}
		if in.leave != nil {
			s = s.with(*in.leave, -1)
		}
		if in.enter != nil {
			s = s.with(*in.enter, 1)
		}
		return inTurn && s.lawful(), s
	},
}

func (v *verdict) linearize(round []hold) {
	if legal(round, true) {
		return
	}
	r, exclude := ruleOrder, false
	if legal(round, false) {
		r, exclude = ruleExclusion, true
	}
	if v.broken[r] != "" {
		return
	}
	// The shortest illegal stretch starts and ends with culprits.
	end := sort.Search(len(round), func(n int) bool { return !legal(round[:n], exclude) })
	start := sort.Search(end, func(n int) bool { return legal(round[n+1:end], exclude) })
	v.breaks(r, "%+v and %+v", round[start], round[end-1])
}

// legal reports whether a lock could have made the grants in order of their
// fences, and, if exclude is set, with room for each.
func legal(round []hold, exclude bool) bool {
	var ops []porcupine.Operation
	add := func(s step, from, until time.Duration) {
		ops = append(ops, porcupine.Operation{Input: s, Call: int64(from), Return: int64(until)})
	}
	for rank, h := range round {
		if !exclude || !h.occupies() {
			add(step{rank: rank, grant: true}, h.earliest(), h.Granted)
			continue
		}
		held := &h.mode
		add(step{rank: rank, grant: true, enter: held}, h.earliest(), h.Granted)
		if h.Downgraded > 0 && h.Downgraded < h.Until {
			held = &mode{Shared: true}
			add(step{rank: rank, leave: &h.mode, enter: held}, h.Downgraded, h.Downgraded)
		}
		add(step{rank: rank, leave: held}, h.Until, h.Until)
	}
	return porcupine.CheckOperations(lockModel, ops)
}

// checkOnce checks the calls of Once on one key against the runs of its function.
func (v *verdict) checkOnce(calls []onceCall, runs []hold, faults []loss) {
	for _, c := range calls {
		if !slices.ContainsFunc(runs, func(run hold) bool { return run.Succeeded && run.Granted <= c.Until }) {
			v.breaks(ruleOnce, "no run had succeeded by %+v", c)
		}
		for _, run := range runs {
			// A run that was confirmed after the record must have been granted after it.
			if c.Ran && run.Until > c.Until && !struck(faults, forgetful, span{min(c.From, run.Asked), run.Until}) {
				v.breaks(ruleOnce, "%+v ran after %+v", run, c)
			}
		}
	}
}

// checkValues checks what the calls of OnceValue on one key returned.
func (v *verdict) checkValues(calls []onceCall, runs []hold, faults []loss) {
	for _, c := range calls {
		if c.Value == 0 {
			continue
		}
		i := slices.IndexFunc(runs, func(run hold) bool { return run.Succeeded && run.Fence == c.Value })
		if i < 0 {
			v.breaks(ruleValue, "no run made the value of %+v", c)
			continue
		}
		for _, other := range calls {
			whole := span{min(runs[i].Asked, other.From), max(c.Until, other.Until)}
			if other.Value > c.Value && !struck(faults, forgetful, whole) {
				v.breaks(ruleValue, "%+v and %+v", c, other)
			}
		}
	}
}

// checkSightings checks that Inspect showed the holders. It skips upheavals, in which a
// deposed master may answer, or a holder may have yet to hear that its lease is gone.
func (v *verdict) checkSightings(holds []hold, sightings []sighting, upheavals []span) {
	slices.SortFunc(sightings, func(a, b sighting) int { return cmp.Compare(a.From, b.From) })
	for _, h := range holds {
		first := sort.Search(len(sightings), func(i int) bool { return sightings[i].From >= h.Granted })
		for _, s := range sightings[first:] {
			if s.From > h.Until {
				break
			}
			// A quorum shows no fence if the nodes that answer disagree.
			shown := slices.Contains(s.Fences, h.Fence) || slices.Equal(s.Fences, []int64{0})
			// After a local hand-off, the store knows the lease by an earlier holder's fence.
			shown = shown || h.Inherited > 0 && len(s.Fences) > 0 && s.Fences[0] < h.Fence
			if s.Until <= h.Until && !shown && !slices.ContainsFunc(upheavals, s.overlaps) {
				v.breaks(ruleInspect, "%+v misses %+v", s, h)
			}
		}
	}
}

// checkCounter allows a lost update only for a fence that two masters issued.
func (v *verdict) checkCounter(c totals) {
	if c.lost > int64(v.twins) {
		v.breaks(ruleCounter, "%d of %d updates were lost", c.lost, c.accepted)
	}
}
