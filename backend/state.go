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
}

// State describes a key. It never includes a token.
type State struct {
	Kind Kind
	// Permits is the limit on holders, for KindPermits.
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
}
