package sqlstore

import (
	"slices"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/store/machine"
)

const (
	// A part has at least spareEntries of each kind, and two more for each call.
	spareEntries = 8
	// stepEntries is how many it has for a call that clears or serves a crowd.
	stepEntries = 256
	// maxDropped is the most leases that one commit ends.
	maxDropped = 2048
	// allEntries stands for no limit.
	allEntries = 1 << 30
)

// keyRun is one key's share of a batch.
type keyRun struct {
	hash     hash
	calls    []*call // nil once they are finished
	part     *part   // what it needs loaded, if the key is not small
	unloaded bool    // the batch had no room for that

	row     keyRow // as loaded
	guarded []string

	change     *keyChange // nil if there is nothing to write
	wakes      []machine.Notice
	unfinished bool // the key is due again at once
}

// partToLoad returns nil if the key has all that the calls need.
func (r *keyRun) partToLoad(loaded *loadedKey) *part {
	if loaded == nil || !slices.ContainsFunc(r.calls, func(c *call) bool { return c.purpose != forWatch }) {
		return nil
	}
	var state keyState
	if decode(loaded.state, state.fields) != nil || state.entries() == len(loaded.entries) {
		return nil
	}
	least := spareEntries + 2*len(r.calls)
	p := &part{hash: r.hash, leases: least, places: min(least, stepEntries), marks: least}
	for _, c := range r.calls {
		p.leases, p.places = max(p.leases, c.need.leases), max(p.places, c.need.places)
		if c.purpose == forSweep {
			p.marks = max(p.marks, stepEntries)
		}
		for _, token := range c.need.tokens {
			for k := leaseEntry; k <= foundEntry && token != ""; k++ {
				p.named = append(p.named, entryID{k, token})
			}
		}
		if c.need.wantValue {
			p.named = append(p.named, valueID)
		}
	}
	return p
}

// run has the machine apply the calls to what was loaded, and works out the change.
func (r *keyRun) run(w *world) error {
	loaded := w.keys[r.hash]
	if loaded == nil {
		loaded = &loadedKey{keyRow: keyRow{hash: r.hash}}
	}
	r.row = loaded.keyRow
	var wants purposes
	for _, c := range r.calls {
		if r.row.name == "" {
			r.row.name = c.name
		}
		c.version, c.short.token, wants[c.purpose] = loaded.version, "", true
		r.guarded = append(r.guarded, c.guarded...)
	}
	if r.row.name == "" || wants == (purposes{forWatch: true}) {
		return nil // a key that was due has gone, or there is nothing to run
	}

	k, err := restoreKey(loaded, r.part, r.guarded, w.now)
	if err != nil {
		return err
	}
	base := max(loaded.version, w.fence, int64(w.now)-1)
	w.partition.SwapFence(base)
	broken, heard := r.apply(w, k)
	fence := w.partition.SwapFence(0)
	change, changed := k.save(r.row, fence+1)
	r.unfinished = k.unfinished
	// A request for a place always commits. Otherwise another client, which took its address for dead,
	// could drop the place just after this request was told that it has one.
	if !changed && fence == base && len(r.wakes) == 0 && !heard && !wants[forAdvance] && !wants[forSweep] {
		return nil
	}
	change.loaded, change.base = loaded.version, base
	k.plan(change, r.row, wants == purposes{forSweep: true})
	r.post(change, broken)
	r.change = change
	return nil
}

// apply runs the calls on k. It reports whether one broke a lease, and whether one counts as its address's heartbeat.
func (r *keyRun) apply(w *world, k *key) (broken, heard bool) {
	step := func(op func(*machine.Step)) {
		s := w.partition.Begin(r.row.name, k.machine, w.now.time())
		op(&s)
		r.wakes, broken = append(r.wakes, s.Wakes...), broken || s.Broken
	}

	behind := k.catchUp(step)
	for _, c := range r.calls {
		switch {
		case c.purpose == forWatch:
		case behind:
			c.again = true
		case c.purpose == forAdvance:
			if due, waiting := k.machine.Due(); waiting && !due.After(w.now.time()) {
				step((*machine.Step).Advance)
			}
		case c.purpose != forSweep:
			step(func(s *machine.Step) { c.err = c.apply(s) })
		}
		if c.purpose == forAcquire && !c.again {
			// A holder's request is a sign of life too, if the key has waiters.
			counts := c.acquired.Outcome == backend.Busy || c.acquired.Outcome == backend.Granted && k.state.places > 0
			heard = heard || c.need.address != "" && counts
			// A call that does not wait is not turned away for waiters that were not loaded: all
			// those before them were dead, so they may be too.
			c.again = c.need.address == "" && c.acquired.Outcome == backend.Busy && k.machine.Unread()
			w.complete(&c.acquired)
		}
		if c.again {
			c.need.leases, c.need.places = max(c.need.leases, maxDropped), max(c.need.places, stepEntries)
		}
	}
	return broken, heard
}

// purposes says which purposes a key's calls have.
type purposes [forWatch + 1]bool

// complete adds to the machine's result what only the store knows.
func (w *world) complete(res *backend.AcquireResult) {
	res.Epoch = w.epoch(res.Epoch)
	if res.Delay != nil {
		*res.Delay = w.life.delay
	}
}

// post adds the wake-ups to the change, and the notice of a break.
func (r *keyRun) post(change *keyChange, broken bool) {
	for _, n := range r.wakes {
		if n.Wake.Beat > 0 { // an address that sends no heartbeats would never fetch it
			change.mail = append(change.mail, mailRow{address: n.Address, token: n.Wake.Token, attempt: n.Wake.Attempt, beat: n.Wake.Beat})
		}
	}
	if broken {
		change.mail = append(change.mail, mailRow{address: breaksAddress, token: breakToken(r.hash)})
	}
}

// finish hands the calls back with their results.
func (r *keyRun) finish() {
	for _, c := range r.calls {
		c.guarded = r.guarded
		c.Finish()
	}
	r.calls = nil
}

// retry has the calls try again after a pause.
func (r *keyRun) retry(pause time.Duration) {
	slices.Sort(r.guarded)
	r.guarded = slices.Compact(r.guarded)
	for _, c := range r.calls {
		c.again, c.pause = true, pause
	}
	r.finish()
}

// fail finishes any calls that are left with an error.
func (r *keyRun) fail(err error) {
	for _, c := range r.calls {
		c.again, c.err = false, err
	}
	r.finish()
}
