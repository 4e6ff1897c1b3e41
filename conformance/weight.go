package conformance

import (
	"time"

	"github.com/locker/locker/backend"
)

func permits(n int) trait { return inMode(backend.Mode{Permits: n}) }

var weightRules = []rule{
	{"Weights", "With Weights, a token takes as many permits as its weight, and Holder shows a weight above one.", func(t *trial) {
		t.needs(t.Weights, "Weights")
		start := time.Now()
		heavy := t.actor("holder of 3 of 5", permits(5), weighing(3)).takes()
		heavy.takes() // a resend takes no more
		t.describes(t.actor("caller for 3", permits(5), weighing(3)).isRefused().Holder, heavy, start)
		light := t.actor("holder of 1", permits(5)).takes()
		t.actor("caller for 2", permits(5), weighing(2)).isRefused()
		if t.Inspect != nil {
			s := t.inspect()
			t.require(s.Permits == 5 && len(s.Holders) == 2 && s.Holders[0].Weight == 3, "the state is %+v", s)
			t.describes(s.Holders[0], heavy, start)
			t.describes(s.Holders[1], light, start)
		}
		heavy.holds() // nor does a renewal give any back
		t.actor("holder of the last", permits(5), weighing(1)).takes()
		t.actor("caller for 1", permits(5)).isRefused()
		heavy.releases()
		heavy.withdraw(backend.ReleaseRequest{}) // a resend frees no more
		t.actor("successor with 3", permits(5), weighing(3)).takes()
		t.actor("caller for 1", permits(5)).isRefused()
	}},
	{"MaxWeight", "A holder may take as many as MaxWeight permits.", func(t *trial) {
		t.needs(t.Weights, "Weights")
		limit, most := permits(backend.MaxWeight+1), weighing(backend.MaxWeight)
		heavy := t.actor("holder of all but one", limit, most).takes()
		t.actor("caller for 2", limit, weighing(2)).isRefused()
		t.actor("holder of the last", limit).takes()
		heavy.releases()
		t.actor("successor", limit, most).takes()
	}},
	{"WeightsAreAtomic", "Of tokens that ask at once, as many are granted as their weights allow.", func(t *trial) {
		t.needs(t.Weights, "Weights")
		t.race(2, permits(5), weighing(2))
	}},
	{"WeightLapses", "All of a holder's permits are free when its lease lapses.", func(t *trial) {
		t.needs(t.Weights, "Weights")
		t.actor("holder of 1 of 4", permits(4)).takes()
		start := time.Now()
		t.actor("holder of 3", permits(4), weighing(3), lasting(t.short)).takes()
		t.actor("successor with 3", permits(4), weighing(3)).awaits()
		t.lasted("a lease", start, t.short)
	}},
	{"HeavyWaiter", "A waiter that wants several permits is granted them when all are free, and nobody overtakes it.", func(t *trial) {
		t.needs(t.Weights && t.Listen != nil, "Weights and Listen")
		first, second := t.actor("first holder", permits(2)).takes(), t.actor("second holder", permits(2)).takes()
		heavy, light := t.lineUp(1, permits(2), weighing(2))[0], t.lineUp(1, permits(2))[0]
		first.releases()
		light.waits()
		heavy.waits()
		t.actor("newcomer", permits(2)).isRefused()
		t.serves(second, []*actor{heavy, light})
	}},
	{"Resizable", "A resizable token is granted only if all weights stay within its own limit and that of every holder.", func(t *trial) {
		t.needs(t.Resizable, "Resizable")
		strict := t.actor("holder that allows 2", permits(2), resizable).takes()
		t.actor("holder that allows 3", permits(3), resizable).takes()
		t.showsLimit(2)
		strict.holds()
		next := t.actor("caller that allows 4", permits(4), resizable)
		next.isRefused()
		strict.releases()
		t.showsLimit(3)
		next.takes()
		t.actor("caller that allows 2", permits(2), resizable).isRefused()
		t.actor("third holder", permits(4), resizable).takes()
		t.actor("fourth caller", permits(4), resizable).isRefused()
	}},
	{"ResizableBesideFixed", "A resizable token may hold beside one that is not, whose limit binds it. Only that one must agree with the holders.", func(t *trial) {
		t.needs(t.Resizable, "Resizable")
		fixed := t.actor("holder that insists on 2", permits(2)).takes()
		t.actor("holder that allows 3", permits(3), resizable).takes()
		next := t.actor("caller that allows 3", permits(3), resizable)
		next.isRefused()
		fixed.releases()
		next.takes()
		_, err := t.actor("caller that insists on 4", permits(4)).try()
		t.expect("Acquire with another number", err, backend.ErrInvalid)
		t.actor("holder that insists on 3", permits(3)).takes()
	}},
	{"ResizableLimitLapses", "A holder's limit ends with its lease.", func(t *trial) {
		t.needs(t.Resizable, "Resizable")
		t.actor("holder that allows 3", permits(3), resizable).takes()
		t.actor("holder that allows 2", permits(2), resizable, lasting(t.short)).takes()
		t.actor("second holder that allows 3", permits(3), resizable).awaits()
		t.actor("third holder that allows 3", permits(3), resizable).takes()
	}},
	{"ResizableWaiter", "A resizable waiter is granted the key when every limit allows it.", func(t *trial) {
		t.needs(t.Resizable && t.Listen != nil, "Resizable and Listen")
		holder := t.actor("holder that allows 1", permits(1), resizable).takes()
		loose, strict := t.lineUp(2, permits(3), resizable), t.lineUp(1, permits(2), resizable)[0]
		holder.releases()
		strict.waits()
		loose[0].takes()
		loose[1].takes()
		strict.waits()
		loose[0].releases()
		strict.takes()
		t.actor("newcomer that allows 3", permits(3), resizable).isRefused()
	}},
}

func (t *trial) showsLimit(want int) {
	if t.Inspect != nil {
		got := t.inspect().Permits
		t.require(got == want, "State.Permits is %d, and the holders' least limit is %d", got, want)
	}
}
