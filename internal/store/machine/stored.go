package machine

import (
	"time"

	"github.com/locker/locker/backend"
)

// A store that keeps its state in a database restores a key, runs some steps on it at one
// instant, and saves it. The types of this file are the exported form of that state.

// Stored is a key's state, or the part of it that some steps need. That part has the entries
// of the steps' own tokens, the leases that end first, and the head of the queue.
type Stored struct {
	Leases []Lease
	// Unread stands for the other leases, with one sum for each mode. None of them ends before
	// its Ends, which must be in the future. Save leaves these out.
	Unread []Lease

	// Places are in order. After the first Head of them come UnreadPlaces others. Save leaves Head at 0.
	Places             []Place
	Head, UnreadPlaces int
	Due                time.Time

	Record     *Record
	Tombstones []Mark
}

// Lease is one holder.
type Lease struct {
	Token    string
	Mode     backend.Mode
	Weight   int
	Fence    int64
	Metadata string
	Ends     time.Time

	// At most one of these is set. An Ended lease is over, and was guarded at the last look.
	Claimed, Lingering, Ended bool
	// Draining says that the lease was downgraded under a guard, and is exclusive until that ends.
	Draining bool
	// Guarded says that a transaction is tied to the lease. Until that ends, the lease keeps
	// others out and stays with its token.
	Guarded bool
	// Restored is set by Save, for a lease that was not granted since Restore.
	Restored bool
}

// Place is one waiter.
type Place struct {
	Request backend.AcquireRequest
	Joined  time.Time
}

// Record is a record of Once.
type Record struct {
	Token, Value, Fingerprint string
	Ends                      time.Time
	// Found are waiters that it answers after its end, and Kept is when the last of them lapses.
	Found []Mark
	Kept  time.Time
	// Committed says that it came from [Step.Commit].
	Committed bool
	// Replaced is set by Save, if Token, Value and Fingerprint were written since Restore.
	Replaced bool
}

// Mark is a token that counts until some time. Restore needs them in order of that time.
type Mark struct {
	Token string
	Ends  time.Time
}

// Restore returns the key that was stored.
func Restore(st *Stored) *Key {
	k := &Key{due: st.Due, tombstones: restoreMarks(st.Tombstones)}
	for i := range st.Leases {
		k.holders.add(st.Leases[i].restore())
	}
	for _, sum := range st.Unread {
		k.holders.add(&holder{mode: sum.Mode, weight: sum.Weight, ends: sum.Ends})
	}
	if len(st.Places)+st.UnreadPlaces > 0 {
		k.queue = &queue{byToken: make(map[string]*waiter, len(st.Places))}
		for i := range st.Places[:st.Head] {
			k.queue.join(&st.Places[i].Request, st.Places[i].Joined)
		}
		if st.UnreadPlaces > 0 {
			k.queue.gap = &waiter{unread: st.UnreadPlaces}
			k.queue.order.PushBack(k.queue.gap)
		}
		for i := st.Head; i < len(st.Places); i++ {
			k.queue.join(&st.Places[i].Request, st.Places[i].Joined)
		}
	}
	if r := st.Record; r != nil {
		k.record = &record{
			token: r.Token, value: r.Value, fingerprint: r.Fingerprint, ends: r.Ends,
			found: restoreMarks(r.Found), kept: r.Kept, committed: r.Committed,
		}
	}
	return k
}

func (l *Lease) restore() *holder {
	h := &holder{
		token: l.Token, mode: l.Mode, weight: l.Weight, fence: l.Fence, metadata: l.Metadata, ends: l.Ends,
		guarded: l.Guarded, draining: l.Draining && l.Guarded, restored: true,
	}
	h.mode.Shared = h.mode.Shared || l.Draining && !l.Guarded
	switch {
	case l.Claimed:
		h.state = claimed
	case l.Lingering:
		h.state = lingering
	case l.Ended:
		h.state = ended
	}
	return h
}

func restoreMarks(marks []Mark) (set tokenSet) {
	for _, m := range marks {
		set.add(m.Token, m.Ends)
	}
	return set
}

// Save returns the key's state. Its UnreadPlaces is 0 if the whole queue was forgotten.
func (k *Key) Save() *Stored {
	st := &Stored{Due: k.due, Tombstones: k.tombstones.save(), UnreadPlaces: k.queue.unread()}
	for _, n := range k.holders.byEnd {
		if h := n.Value; h.token != "" {
			st.Leases = append(st.Leases, Lease{
				Token: h.token, Mode: h.mode, Weight: h.weight, Fence: h.fence, Metadata: h.metadata, Ends: h.ends,
				Claimed: h.state == claimed, Lingering: h.state == lingering, Ended: h.state == ended,
				Draining: h.draining, Restored: h.restored,
			})
		}
	}
	for w := range k.queue.all {
		if w.unread == 0 {
			st.Places = append(st.Places, Place{w.req, w.joined})
		}
	}
	if r := k.record; r != nil {
		st.Record = &Record{
			Token: r.token, Value: r.value, Fingerprint: r.fingerprint, Ends: r.ends,
			Found: r.found.save(), Kept: r.kept, Committed: r.committed, Replaced: r.replaced,
		}
		for _, m := range st.Record.Found {
			if m.Ends.After(st.Record.Kept) {
				st.Record.Kept = m.Ends
			}
		}
	}
	return st
}

func (s *tokenSet) save() (marks []Mark) {
	for token, ends := range s.ends {
		marks = append(marks, Mark{token, ends})
	}
	return marks
}

// Unread reports whether the first waiter is among the [Stored.UnreadPlaces].
func (k *Key) Unread() bool {
	w := k.queue.first()
	return w != nil && w.unread > 0
}

// Pulse is when a partition last heard from any address, and the latest silence that has ended.
type Pulse struct{ Heard, SilenceBegan, GraceEnds time.Time }

// Address is a client that waits.
type Address struct {
	Name  string
	Heard time.Time
	Beat  int64
	// Epoch is 0 if a place was dropped. The store then gives the address a new one.
	Epoch int64
	Mail  []backend.Wake
}

// RestorePartition returns a partition that has some of the stored addresses.
func RestorePartition(pulse Pulse, addresses []Address) *Partition {
	p := &Partition{heard: pulse.Heard, silenceBegan: pulse.SilenceBegan, graceEnds: pulse.GraceEnds}
	for _, stored := range addresses {
		a := p.addAddress(stored.Name)
		a.heard, a.beat, a.epoch, p.epoch = stored.Heard, stored.Beat, stored.Epoch, max(p.epoch, stored.Epoch)
		for _, wake := range stored.Mail {
			a.post(wake)
		}
	}
	return p
}

// Save returns the partition's state, without the mail: a step's Wakes say what is new.
func (p *Partition) Save() (Pulse, []Address) {
	var addresses []Address
	for name, a := range p.addresses {
		addresses = append(addresses, Address{Name: name, Heard: a.heard, Beat: a.beat, Epoch: a.epoch})
	}
	return Pulse{p.heard, p.silenceBegan, p.graceEnds}, addresses
}

// SwapFence sets the last fence that was issued or set aside, and returns what it was. It is
// for a store that keeps a counter for each key.
func (p *Partition) SwapFence(fence int64) (last int64) {
	last, p.fence = p.fence, fence
	return last
}
