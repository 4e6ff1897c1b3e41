package parity

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/locker/locker/backend"
)

// coverage counts the situations without which a run would show little.
type coverage map[string]int

// note counts what the machine showed of a program.
func (c coverage) note(sub subject, p program, seen []observation) {
	before := map[string]keyFacts{}
	for i, o := range seen {
		st := p.steps[i]
		c.add(inAnswer(st, o.facts))
		for key, now := range o.Keys {
			c.add(inKey(now))
			if !sub.asksFirst {
				c.add(map[string]bool{"a claim that spares a request": slices.ContainsFunc(now.Wakes, func(w backend.Wake) bool { return w.Claim > 0 })})
			}
			if sub.timing.passes {
				c.add(asTimePasses(st, o.facts, before[key], now))
			}
			before[key] = now
		}
	}
}

func inAnswer(st step, f facts) map[string]bool {
	return map[string]bool{
		"a grant":                       f.Outcome == backend.Granted,
		"a transfer":                    st.kind == transfer && f.Err == nil,
		"a downgrade":                   st.kind == downgrade && f.Err == nil,
		"a reservation":                 st.kind == reservation && f.Err == nil,
		"a value":                       f.Value != "",
		"a fingerprint":                 f.Fingerprint != "",
		"work that is done":             f.Outcome == backend.Done,
		"a loss":                        errors.Is(f.Err, backend.ErrLost),
		"the wrong permits":             errors.Is(f.Err, backend.ErrInvalid),
		"a place with heartbeats":       st.kind == acquisition && f.Epoch > 0,
		"a place without heartbeats":    f.Rechecks && f.Epoch == 0,
		"a wake-up in a heartbeat":      len(f.Brought) > 0,
		"a wake-up that was received":   f.Received > 0,
		"a late copy that kept a place": st.kind == lateCopy && (f.Epoch > 0 || f.Rechecks),
	}
}

func inKey(k keyFacts) map[string]bool {
	holders := k.State.Holders
	return map[string]bool{
		"a heavy holder":          slices.ContainsFunc(holders, func(h backend.Holder) bool { return h.Weight > 1 }),
		"a claim to be asked for": slices.ContainsFunc(holders, func(h backend.Holder) bool { return h.Claimed }),
		"a result":                k.Result.Value != "",
		"several readers":         k.State.Kind == backend.KindShared && len(holders) > 1,
		"several permits":         k.State.Kind == backend.KindPermits && len(holders) > 1,
		"a long queue":            k.State.Waiters > 2,
		"several woken at once":   len(k.Wakes) > 1,
	}
}

func asTimePasses(st step, f facts, before, now keyFacts) map[string]bool {
	beat, left := st.kind == heartbeat, before.State.Waiters-now.State.Waiters
	return map[string]bool{
		"a dropped place":          beat && left > len(now.Wakes),
		"a spared place":           st.kind == acquisition && now.State.Kind == backend.KindFree && now.State.Waiters > 0,
		"a changed epoch":          f.Epoch > 1,
		"a hint before a lapse":    beat && left == 0 && len(now.Wakes) > 0,
		"a claim by heartbeat":     beat && left > 0 && len(now.Wakes) >= left,
		"a recheck before a lapse": f.Rechecks && f.Epoch > 0,
	}
}

func (c coverage) add(situations map[string]bool) {
	for name, met := range situations {
		n := c[name]
		if met {
			n++
		}
		c[name] = n
	}
}

func (c coverage) require(t *testing.T) {
	if testing.Short() {
		return // rapid then runs a fifth of the programs, which is too few to meet everything
	}
	t.Log(c)
	for name, n := range c {
		assert.True(t, n > 0 || t.Failed(), "no program met %s", name)
	}
}
