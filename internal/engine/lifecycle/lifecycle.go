// Package lifecycle knows how far a client is from closed, and what it has
// under way.
package lifecycle

import (
	"context"
	"sync"
	"sync/atomic"
)

// Lifecycle is a client's three stages, which end in this order, and its work.
type Lifecycle struct {
	// Accepting ends when Shutdown or Close begins. Calls and waits end then.
	Accepting     context.Context
	StopAccepting context.CancelFunc
	// Open ends when Close begins. Renewal ends then.
	Open  context.Context
	Close context.CancelFunc
	// Running ends when Close has waited long enough. Clean-up ends then.
	Running context.Context
	Stop    context.CancelFunc

	// Leases counts the held leases. Tasks counts those too, as well as calls and goroutines.
	// Whoever adds to either must check the stage afterwards, since Shutdown or Close may
	// have seen a count of zero just before.
	Leases, Tasks Counter
	// Owed counts the releases that the store has yet to answer, and the calls that
	// may leave one behind.
	Owed Counter
}

// New returns the lifecycle of a client that accepts calls.
func New() *Lifecycle {
	l := new(Lifecycle)
	l.Running, l.Stop = context.WithCancel(context.Background())
	l.Open, l.Close = context.WithCancel(l.Running)
	l.Accepting, l.StopAccepting = context.WithCancel(l.Open)
	return l
}

// Enter counts a task until Tasks.Done, unless stage has ended.
func (l *Lifecycle) Enter(stage context.Context) bool {
	l.Tasks.Add()
	if stage.Err() != nil {
		l.Tasks.Done()
		return false
	}
	return true
}

// Go runs fn as a task.
func (l *Lifecycle) Go(fn func()) {
	l.Tasks.Add()
	go func() {
		defer l.Tasks.Done()
		fn()
	}()
}

// Counter is a wait group whose wait can be given up, and can overlap Add.
type Counter struct {
	n       atomic.Int64
	awaited atomic.Bool

	mu   sync.Mutex
	zero chan struct{}
}

// Add counts one more.
func (c *Counter) Add() { c.n.Add(1) }

// Done counts one less.
func (c *Counter) Done() {
	if c.n.Add(-1) == 0 && c.awaited.Load() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.signalLocked()
	}
}

// Zero returns a channel that is closed once the count is zero.
func (c *Counter) Zero() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.zero == nil {
		c.zero = make(chan struct{})
	}
	zero := c.zero
	c.awaited.Store(true)
	c.signalLocked()
	return zero
}

func (c *Counter) signalLocked() {
	if c.zero != nil && c.n.Load() == 0 {
		close(c.zero)
		c.zero = nil
	}
}
