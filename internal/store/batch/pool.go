package batch

import "math"

// pool counts the connections in use by a batcher and its siblings. A sender gets
// one before it takes a batch, so the items that must wait stay in the queue.
type pool struct {
	ordinary semaphore
	reserve  semaphore // for senders that started only for urgent items
}

// semaphore has an element for each holder, and serves those who wait in order.
type semaphore chan struct{}

func (s semaphore) release() { <-s }

func newPool(size int) pool {
	if size <= 0 {
		size = math.MaxInt16 // no sender ever waits
	}
	return pool{ordinary: make(semaphore, size-reserved(size)), reserve: make(semaphore, reserved(size))}
}

// reserved is how many of n senders or connections are kept for urgent items.
func reserved(n int) int { return n / 3 }

// acquireLocked gets a sender a connection. While a sibling has them, it gives up
// the mutex and waits, and counts as a sender that is stuck.
func (b *Batcher[T]) acquireLocked(urgent bool) semaphore {
	ordinary, reserve := b.pool.ordinary, semaphore(nil)
	if urgent {
		reserve = b.pool.reserve
	}
	select {
	case ordinary <- struct{}{}:
		return ordinary
	case reserve <- struct{}{}:
		return reserve
	default:
	}

	b.dispatchLocked()
	b.mu.Unlock()
	defer b.mu.Lock()
	select {
	case ordinary <- struct{}{}:
		return ordinary
	case reserve <- struct{}{}:
		return reserve
	}
}
