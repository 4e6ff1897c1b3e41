package faults

import (
	"cmp"
	"time"
)

// A history is what the workers were told, and what was done to their store.
// All times are readings of now.
type history struct {
	holds     []hold
	onces     []onceCall
	sightings []sighting
	losses    []loss
	forgets   []loss // of records alone
	burdens   []burden
	upheavals []span // of faults in servers, until every worker had recovered
}

type span struct{ From, Until time.Duration }

func (s span) overlaps(o span) bool { return s.From <= o.Until && o.From <= s.Until }

// A hold is one grant of one key.
//
// The store made the grant between Asked and Granted. Until is the last time
// that the holder read *before* the library confirmed its lock, so a pause of
// the process, wherever it falls, can only shorten the hold. It is zero if the
// lock was never confirmed.
type hold struct {
	Key string
	mode
	Fence int64

	Asked, Granted, Until time.Duration

	// Inherited, unless it is zero, says that the lease may have come by a local
	// hand-off, from a call that asked for it at this time or later.
	Inherited time.Duration `json:",omitzero"`
	// Downgraded, unless it is zero, is Until for the exclusive part of a hold
	// that went on as a shared one.
	Downgraded time.Duration `json:",omitzero"`

	Resumed   bool `json:",omitzero"` // it continues the hold with this fence
	Succeeded bool `json:",omitzero"` // it ran the function of Once, which returned nil
	Victim    bool `json:",omitzero"` // it waits for a fault
}

// earliest is the first time at which the store may have granted the hold's lease.
func (h hold) earliest() time.Duration { return cmp.Or(h.Inherited, h.Asked) }

// A mode is how a key is held. The zero mode is exclusive.
type mode struct {
	Shared          bool `json:",omitzero"`
	Permits, Weight int  `json:",omitzero"`
	Resizable       bool `json:",omitzero"`
}

// maxPermits is the largest limit that a mode has.
const maxPermits = 3

func (m mode) exclusive() bool { return m == mode{} }

// A burden is many locks that a worker or a fleet held through a fault that their leases
// should outlast, perhaps while many callers waited.
type burden struct {
	Locks, Lost     int
	Waiters, Served int
	Cause           string // of one loss or failure
}

// A onceCall is a call of Once or OnceValue that returned no error.
type onceCall struct {
	span
	Key string
	Ran bool
	// Value is what OnceValue returned: the fence of the run that made it, or -1
	// for anything else. It is zero for Once.
	Value int64
}

// A sighting is the answer to an Inspect.
type sighting struct {
	span
	Key    string
	Fences []int64
}

// A loss is a time in which the store may forget grants: those of one key for
// a Break, and those of all keys for a fault.
type loss struct {
	span
	Key  string
	Left promise
}

// An event is one line of a worker's output. One field is set.
type event struct {
	Hold     *hold     `json:",omitzero"`
	Once     *onceCall `json:",omitzero"`
	Sighting *sighting `json:",omitzero"`
	Break    *loss     `json:",omitzero"` // sent before the call, with no end, and again after it
	Forget   *loss     `json:",omitzero"` // likewise
	Burden   *burden   `json:",omitzero"` // sent when it is taken up, and again when it is over
	Result   *result   `json:",omitzero"`
}

// A result is how one operation of the workload ended.
type result struct{ Operation, Outcome string }

// The outcomes that a caller must reckon with. Any other is an error's text.
const (
	outcomeOK          = "ok"
	outcomeBusy        = "busy"
	outcomeLost        = "lost"
	outcomeUnavailable = "unavailable"
	outcomeFenced      = "fenced" // the counter refused the holder
)
