package faults

import (
	"time"

	"github.com/locker/locker/backend"
)

// A history is what the workers were told, and what was done to their store.
// All times are readings of now.
type history struct {
	holds     []hold
	onces     []onceCall
	sightings []sighting
	losses    []loss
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
	Key   string
	Mode  backend.Mode `json:",omitzero"`
	Fence int64

	Asked, Granted, Until time.Duration

	Resumed   bool `json:",omitzero"` // it continues the hold with this fence
	Succeeded bool `json:",omitzero"` // it ran the function of Once, which returned nil
	Victim    bool `json:",omitzero"` // it waits for a fault
}

func (h hold) exclusive() bool { return h.Mode == backend.Mode{} }

// A onceCall is a call of Once that returned no error.
type onceCall struct {
	span
	Key string
	Ran bool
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
	Break    *loss     `json:",omitzero"` // sent twice, and first without its end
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
