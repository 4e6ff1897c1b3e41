package backend

import (
	"strconv"
	"time"
)

// Kind is the way in which a key is held.
type Kind int

// The kinds of hold.
const (
	KindFree      Kind = iota // nobody holds the key
	KindExclusive             // one holder
	KindShared                // any number of holders
	KindPermits               // a limited number of holders
	KindForeign               // something that this library did not write
)

// String returns "free", "exclusive", "shared", "permits" or "foreign".
func (k Kind) String() string {
	names := [...]string{"free", "exclusive", "shared", "permits", "foreign"}
	if k < 0 || int(k) >= len(names) {
		return "Kind(" + strconv.Itoa(int(k)) + ")"
	}
	return names[k]
}

// Holder describes one holder of a key. What is not known is zero.
type Holder struct {
	Fence    int64
	Metadata string
	// TTL is what is left of the holder's lease. It is negative if the key
	// never expires.
	TTL time.Duration
	// Weight is how many permits the holder has, if that is more than one.
	Weight int
	// Released means that the holder has unlocked, and that the key is kept
	// only for a minimum hold. Inspect and List set it.
	Released bool
	// Claimed means that the key was handed to a waiter that has yet to ask for it,
	// and may be dead. Inspect and List set it.
	Claimed bool
}

// Waiter describes one place in a key's queue.
type Waiter struct {
	Mode Mode
	// Weight is how many permits it wants, if that is more than one.
	Weight   int
	Metadata string
	// Waited is how long the waiter has had its place, by the store's clock. Repeating
	// its request does not reset the time. It is 0 if the store does not know.
	Waited time.Duration
}

// State describes a key. It never includes a token.
type State struct {
	// Key is set by [Features.List] and [Features.ListRecords].
	Key  string
	Kind Kind
	// Permits is the limit on holders, for KindPermits. If their limits differ,
	// it is the least.
	Permits int
	// Holders are in order of their fences. A foreign key has none.
	Holders []Holder
	// TTL is the time until the last lease lapses. It is negative if the key
	// never expires.
	TTL time.Duration
	// Waiters is the length of the queue.
	Waiters int
	// Version identifies these holders to [Features.Break], in a form that is
	// the backend's own.
	Version string
	// Remembered is what is left of the record of Once, if there is one. It is
	// set with [Features.Forget].
	Remembered time.Duration
	// Record identifies that record to [Features.Forget], in a form that is the
	// backend's own.
	Record string
}
