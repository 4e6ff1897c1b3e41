// Package rounds runs a store's background work, on a goroutine that lasts only while there is some.
package rounds

import (
	"context"
	"sync"
)

// Worker does one round of work at a time. It is safe for concurrent use.
type Worker struct {
	open  context.Context
	round func()

	mu      sync.Mutex
	running bool
	wanted  bool // Soon was called since the last round began
	done    sync.WaitGroup
}

// New returns a worker that starts no goroutine once open has ended.
func New(open context.Context, round func()) *Worker { return &Worker{open: open, round: round} }

// Soon has a round begin, now or after the one that is under way. It does not block.
func (w *Worker) Soon() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.wanted = true
	if w.running || w.open.Err() != nil {
		return
	}
	w.running = true
	w.done.Go(func() {
		for w.begin() {
			w.round()
		}
	})
}

// begin reports whether the goroutine is to go on.
func (w *Worker) begin() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.running, w.wanted = w.wanted, false
	return w.running
}

// Running reports whether a round is under way or about to begin.
func (w *Worker) Running() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.running
}

// Wait returns when the goroutine has stopped. The worker's context must have ended.
func (w *Worker) Wait() {
	if w.Running() {
		w.done.Wait()
	}
}
