package locker

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

// Close ends all waits with [ErrClosed], stops renewal, and ends the contexts
// of held locks with ErrClosed as their cause. It then waits, up to the
// operation timeout, for those locks to be unlocked and for clean-up to
// finish. What is still held after that is left to lapse, because its holder
// may still be at work.
//
// Close leaves the backend and its Redis client open. It may be called more
// than once, and always returns nil.
func (c *Client) Close() error {
	c.life.once.Do(func() {
		for _, l := range c.life.close() {
			l.interrupt()
		}
		timeout := time.NewTimer(c.timeout)
		defer timeout.Stop()
		select {
		case <-c.life.idle:
		case <-timeout.C:
		}
		c.life.stop()
		for _, l := range c.life.close() {
			l.lose(fmt.Errorf("%w: %w", lost(l.key, "was left to lapse"), ErrClosed))
		}
	})
	return nil
}

// lifecycle knows what a client has under way, so that Close can wait for it.
type lifecycle struct {
	once sync.Once

	// open ends when Close begins. Waiting and listening stop then.
	open      context.Context
	beginStop context.CancelFunc
	// running ends when Close has waited long enough. Renewals and clean-up
	// that are still in flight stop then.
	running context.Context
	stop    context.CancelFunc
	// idle is closed when Close has begun and nothing is under way.
	idle chan struct{}

	mu     sync.Mutex
	closed bool
	quiet  bool // idle is closed
	tasks  int  // calls and goroutines
	leases map[*lease]struct{}
}

func (lc *lifecycle) init() {
	lc.open, lc.beginStop = context.WithCancel(context.Background())
	lc.running, lc.stop = context.WithCancel(context.Background())
	lc.idle = make(chan struct{})
	lc.leases = make(map[*lease]struct{})
}

// enter counts a call until exit, unless the client is closed.
func (lc *lifecycle) enter() error {
	lc.mu.Lock()
	defer lc.mu.Unlock()
	if lc.closed {
		return ErrClosed
	}
	lc.tasks++
	return nil
}

func (lc *lifecycle) exit() {
	lc.mu.Lock()
	defer lc.mu.Unlock()
	lc.tasks--
	lc.noteIdle()
}

// spawn runs fn in a goroutine that Close waits for.
func (lc *lifecycle) spawn(fn func()) {
	lc.mu.Lock()
	lc.tasks++
	lc.mu.Unlock()
	go func() {
		defer lc.exit()
		fn()
	}()
}

// add counts a lease until remove, unless the client is closed.
func (lc *lifecycle) add(l *lease) error {
	lc.mu.Lock()
	defer lc.mu.Unlock()
	if lc.closed {
		return ErrClosed
	}
	lc.leases[l] = struct{}{}
	return nil
}

func (lc *lifecycle) remove(l *lease) {
	lc.mu.Lock()
	defer lc.mu.Unlock()
	delete(lc.leases, l)
	lc.noteIdle()
}

// close refuses new work and returns the leases that are left.
func (lc *lifecycle) close() []*lease {
	lc.mu.Lock()
	defer lc.mu.Unlock()
	lc.closed = true
	lc.beginStop()
	lc.noteIdle()
	return slices.Collect(maps.Keys(lc.leases))
}

func (lc *lifecycle) noteIdle() {
	if lc.closed && !lc.quiet && lc.tasks == 0 && len(lc.leases) == 0 {
		lc.quiet = true
		close(lc.idle)
	}
}
