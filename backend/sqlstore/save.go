package sqlstore

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/store/machine"
)

const (
	// A key is small up to these limits.
	smallEntries    = 24
	smallValueBytes = 32 << 10

	// A key with no queue is swept this long after its row was made, and its row goes if it is
	// empty and has been unused for idleTime. Keeping the row until then spares a key that is
	// locked again an insert, and lets the shared fence stay well behind the clock.
	sweepTime = 5 * time.Second
	idleTime  = 2 * time.Second
	// busySweepTime is about the time between the sweeps of a key that has leases.
	busySweepTime = 30 * time.Second
)

// save returns the rows in which the machine's key now differs from what was loaded, and
// reports whether that is worth a commit.
func (k *key) save(row keyRow, version int64) (change *keyChange, changed bool) {
	st, before := k.machine.Save(), k.state
	change = &keyChange{keyRow: keyRow{hash: row.hash, name: row.name, version: version, inline: row.inline}}
	d := differ{key: k, change: change, old: make(map[entryID]*loadedEntry, len(k.entries))}
	for i := range k.entries {
		d.old[k.entries[i].entryID] = &k.entries[i]
	}

	d.saveLeases(st.Leases)
	d.savePlaces(st)
	for _, m := range st.Tombstones {
		d.put(entryRow{entryID: entryID{tombstoneEntry, m.Token}, pos: int64(at(m.Ends))}, 0)
	}
	d.saveRecord(st, version)
	d.dropRest()

	s := &k.state
	k.unfinished = s.places > 0 && (k.unfinished || k.machine.Unread())
	// A refusal puts off the next routine look. That is not worth a write while the look is far off.
	if s.places == 0 {
		s.due, s.lastPlace, s.dismissTo = 0, 0, 0
	} else if s.due = at(st.Due); k.unfinished {
		s.due = k.now
	} else if d.none() && s.due > before.due && (before.due-k.now).duration() > backend.HeartbeatInterval {
		s.due = before.due
	}
	change.state, change.entries = encode(s.fields), s.entries()
	change.small = change.entries > 0 && change.entries <= smallEntries && s.valueBytes <= smallValueBytes
	return change, !d.none() || !bytes.Equal(change.state, row.state) && (row.version != 0 || s.recordToken != "")
}

// plan says when the key is next due, or has its row deleted.
func (k *key) plan(change *keyChange, row keyRow, sweeping bool) {
	s, after := &k.state, func(d time.Duration) micros { return k.now + toMicros(d) }
	switch {
	case s.places > 0:
		change.waiting, change.due = true, s.due
	case !sweeping && (row.due == 0 || row.waiting):
		change.due = after(sweepTime)
	case !sweeping:
		change.due = min(row.due, after(busySweepTime)) // as it was, mostly, which spares the index
	case len(s.totals) > 0:
		change.due = max(k.soonest, after(busySweepTime))
	case s.marks > 0 && k.soonest == 0:
		change.due = k.now // all that were read have lapsed
	case s.marks > 0:
		change.due = max(k.soonest, after(sweepTime))
	case s.recordToken != "":
		change.due = max(s.recordEnds, s.recordKept)
	default:
		// A version that is far ahead of the clock says nothing of when the key was used.
		change.due, change.dropKey = after(sweepTime), (k.now-micros(row.version)).duration().Abs() >= idleTime
	}
}

// differ fills in a change, and keeps the key's counts right.
type differ struct {
	*key
	change *keyChange
	old    map[entryID]*loadedEntry // those that have yet to be put
}

func (d *differ) none() bool { return len(d.change.puts)+len(d.change.drops) == 0 }

// put keeps an entry, and returns what it was if it has changed.
func (d *differ) put(e entryRow, firstFence int64) (was *loadedEntry) {
	if e.kind != placeEntry && e.kind != valueEntry && (d.soonest == 0 || micros(e.pos) < d.soonest) {
		d.soonest = micros(e.pos)
	}
	was = d.old[e.entryID]
	delete(d.old, e.entryID)
	if was != nil && was.entryRow == e {
		return nil
	}
	if was == nil {
		d.counted(e.kind, 1)
	}
	d.change.puts = append(d.change.puts, entryPut{e, firstFence})
	return was
}

func (d *differ) drop(e *loadedEntry) {
	delete(d.old, e.entryID)
	d.counted(e.kind, -1)
	d.change.drops = append(d.change.drops, e.entryID)
	if e.kind == leaseEntry {
		d.change.checks = append(d.change.checks, d.check(e, true, true))
	}
}

func (d *differ) check(was *loadedEntry, unguarded, ends bool) leaseCheck {
	c := leaseCheck{token: was.token, unguarded: unguarded, recorded: was.recorded, ends: ends}
	if micros(was.pos) <= d.now {
		c.lapsedAt = was.pos
	}
	return c
}

func (d *differ) counted(k kind, n int) {
	switch k {
	case placeEntry:
		d.state.places += n
	case tombstoneEntry, foundEntry:
		d.state.marks += n
	default:
	}
}

// dropRest drops the entries that the machine no longer has, and puts all in the order of their rows.
func (d *differ) dropRest() {
	for _, e := range d.old {
		d.drop(e)
	}
	byID := func(a, b entryID) int { return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.token, b.token)) }
	slices.SortFunc(d.change.drops, byID)
	slices.SortFunc(d.change.puts, func(a, b entryPut) int { return byID(a.entryID, b.entryID) })
}

func (d *differ) saveLeases(leases []machine.Lease) {
	totals := slices.Clone(d.state.totals)
	for _, l := range d.leases {
		totals = count(totals, &l.Lease, -1)
	}
	for _, l := range leases {
		totals = count(totals, &l, 1)
		id, data, firstFence := entryID{leaseEntry, l.Token}, leaseData{Lease: l}, l.Fence
		switch was := d.old[id]; {
		case was != nil && l.Restored:
			data.adopted, firstFence = was.recorded, 0
		case was != nil:
			d.drop(was) // it has ended, and its token has a new one
		}
		e := entryRow{entryID: id}
		if !l.Ended { // otherwise it stays lapsed, so that every load tries to drop it
			e.pos = int64(at(l.Ends))
		}
		if !l.Ended && !l.Claimed && !l.Lingering {
			e.fence, data.Fence = l.Fence, 0
		}
		e.data = string(encode(data.fields))
		if was := d.put(e, firstFence); was != nil {
			downgraded := l.Mode != d.leases[l.Token].Mode
			d.change.checks = append(d.change.checks, d.check(was, downgraded, false))
		}
	}
	d.state.totals = totals
}

func (d *differ) savePlaces(st *machine.Stored) {
	var last int64
	for _, place := range st.Places {
		p := &placeData{place.Request, at(place.Joined)}
		e := entryRow{entryID: entryID{placeEntry, p.Token}, address: p.Place.Address, data: string(encode(p.fields))}
		if was := d.old[e.entryID]; was != nil && was.pos > last {
			e.pos = was.pos
		} else {
			d.state.lastPlace++
			e.pos = d.state.lastPlace
		}
		last = e.pos
		d.put(e, 0)
	}
}

func (d *differ) saveRecord(st *machine.Stored, version int64) {
	s, r := &d.state, st.Record
	if r == nil {
		r = &machine.Record{Replaced: true}
		s.recordBorn = 0
	} else if s.recordToken == "" {
		s.recordBorn = version
	}
	s.recordToken, s.fingerprint, s.recordEnds, s.recordKept, s.committed = r.Token, r.Fingerprint, at(r.Ends), at(r.Kept), r.Committed
	for _, m := range r.Found {
		d.put(entryRow{entryID: entryID{foundEntry, m.Token}, pos: int64(at(m.Ends)), data: foundData(s.recordBorn)}, 0)
	}

	switch {
	case st.Record == nil || st.UnreadPlaces == 0:
		s.dismissTo = 0
	case r.Replaced:
		s.dismissTo, d.unfinished = s.lastPlace, true
	}

	switch {
	case !r.Replaced:
		delete(d.old, valueID)
		return
	case r.Value != "":
		d.put(entryRow{entryID: valueID, data: r.Value}, 0)
	case s.valueBytes > 0:
		d.drop(&loadedEntry{entryRow: entryRow{entryID: valueID}}) // it may not have been loaded
	}
	s.valueBytes = len(r.Value)
}
