// Package clock tells the time by which leases are counted. That time never
// steps, and it goes on while the machine is suspended, as the store's does.
// Go's monotonic clock and its timers stand still then.
package clock

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// tolerance is how far the wall clock may move against the monotonic one
	// before that counts as a jump.
	tolerance = time.Millisecond
	// napLimit is how late a timer may notice that the machine was suspended.
	napLimit = 100 * time.Millisecond
)

// Machine is what a [Clock] reads. All its times count from when it was made.
type Machine interface {
	// Read returns Go's monotonic clock and the wall clock. It must be cheap.
	Read() (monotonic, wall time.Duration)
	// Suspended returns how long the machine has been suspended in all.
	Suspended() time.Duration
}

// Clock is a monotonic clock that includes the time for which the machine was
// suspended.
//
// Asking for that time takes system calls. A suspend also moves the wall clock
// against the monotonic one, so Clock asks only after such a jump. The wall
// clock itself is never counted, and so setting it has no effect.
type Clock struct {
	machine Machine // nil if suspends cannot be seen
	epoch   time.Time

	mu        sync.Mutex   // held while asking the machine
	lead      atomic.Int64 // of the wall clock over the monotonic one, when it was last asked
	suspended atomic.Int64 // its answer
}

// New returns a clock that starts at zero. If machine is nil, the clock is
// Go's monotonic one.
func New(machine Machine) *Clock { return &Clock{machine: machine, epoch: time.Now()} }

// Now returns the time since the clock was made.
func (c *Clock) Now() time.Duration {
	if c.machine == nil {
		return time.Since(c.epoch)
	}
	monotonic, wall := c.machine.Read()
	if lead := wall - monotonic; (lead - time.Duration(c.lead.Load())).Abs() > tolerance {
		c.noteJump(lead)
	}
	return monotonic + time.Duration(c.suspended.Load())
}

func (c *Clock) noteJump(lead time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// In this order, so that whoever sees the new lead also sees the suspend.
	c.suspended.Store(max(c.suspended.Load(), int64(c.machine.Suspended())))
	c.lead.Store(int64(lead))
}

// Nap returns how long to set a timer for, in order to act after d. That may be
// less than d, because a timer does not count a suspend.
func (c *Clock) Nap(d time.Duration) time.Duration {
	if c.machine == nil {
		return d
	}
	return min(d, napLimit)
}
