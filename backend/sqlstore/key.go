package sqlstore

import (
	"cmp"
	"slices"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/store/machine"
)

// valueID names the entry with a record's value.
var valueID = entryID{valueEntry, "value"}

// key is a key as it was loaded, and as the machine is changing it.
type key struct {
	machine *machine.Key
	now     micros
	state   keyState
	entries []loadedEntry        // by kind, and then by pos
	leases  map[string]leaseData // of those entries

	unreadLeases bool // some leases were not read, and may have lapsed like the ones that were
	unfinished   bool // there is work for another step at once
	soonest      micros
}

func (s *keyState) entries() int {
	n := s.places + s.marks + min(s.valueBytes, 1)
	for _, t := range s.totals {
		n += t.leases
	}
	return n
}

// restoreKey makes the machine's key from rows. They are all of its rows if p is nil.
func restoreKey(loaded *loadedKey, p *part, guarded []string, now micros) (*key, error) {
	k := &key{now: now, entries: loaded.entries}
	if loaded.version != 0 {
		if err := decode(loaded.state, k.state.fields); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(k.entries, func(a, b loadedEntry) int { return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.pos, b.pos)) })

	// Lapsed leases go in steps, however many were asked for.
	if len(k.entries) > maxDropped && k.entries[maxDropped].kind == leaseEntry && micros(k.entries[maxDropped].pos) <= now {
		k.entries = slices.Delete(k.entries, maxDropped, k.loaded(leaseEntry))
		p.leases = maxDropped
	}

	st := &machine.Stored{Due: k.state.due.time()}
	if s := &k.state; s.recordToken != "" {
		st.Record = &machine.Record{
			Token: s.recordToken, Fingerprint: s.fingerprint, Ends: s.recordEnds.time(), Kept: s.recordKept.time(), Committed: s.committed,
		}
	}
	for i := range k.entries {
		if err := k.restoreEntry(st, &k.entries[i], guarded); err != nil {
			return nil, err
		}
	}
	st.Head = len(st.Places)
	if p != nil {
		st.Head, st.UnreadPlaces = min(p.places, st.Head), k.state.places-len(st.Places)
		if len(st.Leases) >= p.leases {
			k.restoreUnread(st, at(st.Leases[p.leases-1].Ends))
		}
	}
	k.machine = machine.Restore(st)
	return k, nil
}

func (k *key) restoreEntry(st *machine.Stored, e *loadedEntry, guarded []string) (err error) {
	mark := machine.Mark{Token: e.token, Ends: micros(e.pos).time()}
	switch e.kind {
	case leaseEntry:
		var l leaseData
		err = decode([]byte(e.data), l.fields)
		l.Token, l.Ends, l.Guarded = e.token, mark.Ends, slices.Contains(guarded, e.token)
		l.Fence = cmp.Or(e.fence, l.Fence)
		if k.leases == nil {
			k.leases = make(map[string]leaseData)
		}
		k.leases[e.token], st.Leases = l, append(st.Leases, l.Lease)
	case placeEntry:
		var p placeData
		err = decode([]byte(e.data), p.fields)
		p.Token, p.Place.Address, p.Place.AskFirst = e.token, e.address, true
		st.Places = append(st.Places, machine.Place{Request: p.AcquireRequest, Joined: p.joined.time()})
	case tombstoneEntry:
		st.Tombstones = append(st.Tombstones, mark)
	case foundEntry:
		if st.Record != nil && e.data == foundData(k.state.recordBorn) {
			st.Record.Found = append(st.Record.Found, mark)
		}
	case valueEntry:
		if st.Record != nil {
			st.Record.Value = e.data
		}
	}
	return err
}

func foundData(recordBorn int64) string {
	return string(encode(func(c *codec) { number(c, &recordBorn) }))
}

// restoreUnread sums up the leases that were not loaded. None of them ends before edge.
func (k *key) restoreUnread(st *machine.Stored, edge micros) {
	unread := slices.Clone(k.state.totals)
	for i := range st.Leases {
		unread = count(unread, &st.Leases[i], -1)
	}
	for _, t := range unread {
		mode := backend.Mode{Shared: t.permits == 0, Permits: t.permits} // an exclusive lease is alone, and so is read
		st.Unread = append(st.Unread, machine.Lease{Mode: mode, Weight: t.weight, Ends: (max(edge, k.now) + 1).time()})
	}
	k.unreadLeases = len(unread) > 0 && edge <= k.now
}

// count adds a lease to totals, or takes it away if sign is -1.
func count(totals []total, l *machine.Lease, sign int) []total {
	i, found := slices.BinarySearchFunc(totals, l.Mode.Permits, func(t total, permits int) int { return cmp.Compare(t.permits, permits) })
	if !found {
		totals = slices.Insert(totals, i, total{permits: l.Mode.Permits})
	}
	totals[i].leases += sign
	totals[i].weight += sign * l.Weight
	if totals[i].leases == 0 {
		return slices.Delete(totals, i, i+1)
	}
	return totals
}

// catchUp brings the key up to date before any call runs. It takes in the records that holders have
// committed, and dismisses the waiters that were not loaded when a record was written. It reports
// whether more has lapsed than was read, so that the calls must wait for another try.
func (k *key) catchUp(step func(func(*machine.Step))) (behind bool) {
	_, waiting := k.machine.Due()
	k.machine.Expire(k.now.time())
	_, stillWaiting := k.machine.Due()
	behind = waiting && !stillWaiting && k.state.places > k.loaded(placeEntry)

	var found []string
	for _, e := range k.entries {
		switch l := k.leases[e.token]; {
		case e.kind == leaseEntry && e.recorded != l.adopted:
			step(func(s *machine.Step) { s.Commit(e.token, e.value, e.fingerprint, e.recorded.time()) })
		case e.kind == placeEntry && e.pos <= k.state.dismissTo:
			var p placeData
			if decode([]byte(e.data), p.fields) == nil && p.Once {
				found = append(found, e.token)
			}
		}
		if e.kind == leaseEntry && k.unreadLeases && micros(e.pos) <= k.now && !k.leases[e.token].Guarded {
			behind = true
		}
	}
	if len(found) > 0 {
		step(func(s *machine.Step) { s.Dismiss(found) })
		k.unfinished = true
	}
	return behind
}

// loaded returns how many entries of a kind were loaded.
func (k *key) loaded(kind kind) (n int) {
	for i := range k.entries {
		if k.entries[i].kind == kind {
			n++
		}
	}
	return n
}
