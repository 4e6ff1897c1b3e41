package faults

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// TestCheckerJudgesKnownHistories pins down what is allowed and what is not.
func TestCheckerJudgesKnownHistories(t *testing.T) {
	held := func(fence int64, from, until time.Duration, traits ...func(*hold)) hold {
		h := hold{Key: "k", Fence: fence, Asked: from - 1, Granted: from, Until: until}
		for _, trait := range traits {
			trait(&h)
		}
		return h
	}
	reader := func(h *hold) { h.Shared = true }
	permit := func(h *hold) { h.Permits = 2 }
	heavy := func(h *hold) { h.Weight = 2 }
	larger := func(h *hold) { h.mode = mode{Permits: 3, Resizable: true} }
	downgraded := func(h *hold) { h.Downgraded = 20 }
	inherited := func(h *hold) { h.Inherited = 9 }
	passedOn := []hold{held(1, 10, 20), held(2, 30, 50, inherited), held(9, 26, 40)}
	twoValues := []onceCall{{span{5, 30}, "k", false, 1}, {span{35, 60}, "k", false, 2}}
	resumed := func(h *hold) { h.Resumed = true }
	succeeded := func(h *hold) { h.Succeeded = true }
	waited := func(h *hold) { h.Asked = 1 }
	lost := func(key string, from, until time.Duration, left promise) []loss {
		return []loss{{span{from, until}, key, left}}
	}
	overlapping := []hold{held(1, 10, 40), held(2, 30, 50)}
	twoRuns := []hold{held(1, 10, 20, succeeded), held(2, 40, 50, succeeded)}
	twins := []hold{held(1, 10, 40), held(1, 30, 50)}

	// One reader holds on through several rounds of others, and then comes a writer.
	long := []hold{held(1, 10, 1e6, reader), held(1e6, 9e5, 9e5)}
	for i := range 3 * roundSize {
		long = append(long, held(int64(2+i), time.Duration(20+10*i), time.Duration(25+10*i), reader))
	}

	for name, c := range map[string]struct {
		history
		want []rule
	}{
		"writers in turn":          {history{holds: []hold{held(1, 10, 20), held(2, 30, 40, waited)}}, nil},
		"writers overlap":          {history{holds: overlapping}, []rule{ruleExclusion}},
		"a grant never confirmed":  {history{holds: []hold{held(1, 35, 0, waited), held(2, 30, 40)}}, nil},
		"readers overlap":          {history{holds: []hold{held(1, 10, 40, reader), held(2, 20, 30, reader)}}, nil},
		"a reader and a permit":    {history{holds: []hold{held(1, 10, 40, reader), held(2, 20, 30, permit)}}, []rule{ruleExclusion}},
		"two of two permits":       {history{holds: []hold{held(1, 10, 40, permit), held(2, 20, 40, permit)}}, nil},
		"three of two permits":     {history{holds: []hold{held(1, 10, 40, permit), held(2, 20, 40, permit), held(3, 30, 40, permit)}}, []rule{ruleExclusion}},
		"an overlap across rounds": {history{holds: long}, []rule{ruleExclusion}},

		"a weight of two and a permit": {history{holds: []hold{held(1, 10, 40, permit, heavy), held(2, 20, 40, permit)}}, []rule{ruleExclusion}},
		"two limits, within the least": {history{holds: []hold{held(1, 10, 40, permit), held(2, 20, 40, larger)}}, nil},
		"two limits, above the least":  {history{holds: []hold{held(1, 10, 40, permit), held(2, 20, 40, larger, heavy)}}, []rule{ruleExclusion}},
		"a reader after a downgrade":   {history{holds: []hold{held(1, 10, 40, downgraded), held(2, 30, 50, reader)}}, nil},
		"a reader before it":           {history{holds: []hold{held(1, 10, 40, downgraded), held(2, 15, 50, reader)}}, []rule{ruleExclusion}},
		"a writer after it":            {history{holds: []hold{held(1, 10, 40, downgraded), held(2, 30, 50)}}, []rule{ruleExclusion}},

		"a lease is passed on after a loss": {history{holds: passedOn, losses: lost("k", 22, 24, fenceOnly)}, nil},
		"and beside a rival without one":    {history{holds: passedOn}, []rule{ruleExclusion}},

		"a burden is kept":         {history{burdens: []burden{{Locks: 9, Waiters: 2, Served: 2}}}, nil},
		"one of its locks is lost": {history{burdens: []burden{{Locks: 9, Lost: 1}}}, []rule{ruleKept}},
		"one of its waiters fails": {history{burdens: []burden{{Waiters: 2, Served: 1}}}, []rule{ruleKept}},

		"a value from nowhere":    {history{holds: twoRuns[:1], onces: twoValues}, []rule{ruleValue}},
		"two values":              {history{holds: twoRuns, onces: twoValues}, []rule{ruleValue}},
		"two values and a Forget": {history{holds: twoRuns, onces: twoValues, forgets: lost("k", 31, 33, fenceOnly)}, nil},

		"a loss excuses an overlap":       {history{holds: overlapping, losses: lost("", 20, 25, fenceOnly)}, nil},
		"one under a lock delay does not": {history{holds: overlapping, losses: lost("", 20, 25, forgetful)}, []rule{ruleExclusion}},
		"an earlier loss does not":        {history{holds: overlapping, losses: lost("", 1, 5, fenceOnly)}, []rule{ruleExclusion}},
		"a later loss does not":           {history{holds: overlapping, losses: lost("", 35, 38, fenceOnly)}, []rule{ruleExclusion}},
		"nor a Break of another key":      {history{holds: overlapping, losses: lost("other", 20, 25, fenceOnly)}, []rule{ruleExclusion}},

		"a fence falls in a loss":   {history{holds: []hold{held(2, 10, 20), held(1, 30, 40)}, losses: lost("", 1, 50, twoMasters)}, []rule{ruleOrder}},
		"a fence repeats in a loss": {history{holds: twins, losses: lost("", 1, 50, fenceOnly)}, []rule{ruleUnique}},
		"two masters repeat one":    {history{holds: twins, losses: lost("", 1, 50, twoMasters)}, nil},

		"a ticket is resumed":       {history{holds: []hold{held(1, 10, 20), held(1, 50, 60, resumed)}}, nil},
		"a ticket works twice":      {history{holds: []hold{held(1, 10, 20), held(1, 30, 40, resumed), held(1, 50, 60, resumed)}}, []rule{ruleTicket}},
		"a ticket gets a new fence": {history{holds: []hold{held(1, 10, 20), held(2, 50, 60, resumed)}}, []rule{ruleTicket}},
		"a grant on its journey":    {history{holds: []hold{held(1, 10, 20), held(2, 30, 40), held(1, 50, 60, resumed)}}, []rule{ruleExclusion}},

		"Once skips done work":   {history{holds: []hold{held(1, 10, 20, succeeded)}, onces: []onceCall{{span{5, 30}, "k", false, 0}}}, nil},
		"Once skips failed work": {history{holds: []hold{held(1, 10, 20)}, onces: []onceCall{{span{5, 30}, "k", false, 0}}}, []rule{ruleOnce}},
		"Once runs again":        {history{holds: []hold{held(1, 10, 20, succeeded), held(2, 40, 50)}, onces: []onceCall{{span{9, 30}, "k", true, 0}}}, []rule{ruleOnce}},

		"Inspect shows the holder": {history{holds: []hold{held(1, 10, 40)}, sightings: []sighting{{span{20, 30}, "k", []int64{1}}}}, nil},
		"Inspect misses it":        {history{holds: []hold{held(1, 10, 40)}, sightings: []sighting{{span{20, 30}, "k", nil}}}, []rule{ruleInspect}},
	} {
		t.Run(name, func(t *testing.T) {
			broken := check(&c.history).broken
			assert.ElementsMatch(t, c.want, slices.Collect(maps.Keys(broken)), "%v", broken)
		})
	}
}
