package batch

import (
	"cmp"
	"time"
)

// MaxSenders bounds the batches in flight. A sender is a goroutine with one batch
// in flight, and so with one connection.
const MaxSenders = 18

// senderLimits are how many senders there may be, by what they are wanted for.
type senderLimits struct {
	// With two batches in flight, the store works on one while the client
	// handles the other. More would only make batches smaller.
	usual   int
	full    int // for batches that are full
	stalled int // for items that wait behind batches that do not return
	urgent  int // for urgent items that wait behind such batches
}

// limitsFor returns the limits for a pool of that size. Only that for urgent items may exceed senders.
func limitsFor(poolSize, senders int) senderLimits {
	all := MaxSenders
	if poolSize > 0 {
		all = min(all, poolSize)
	}
	stalled := min(all-reserved(all), senders)
	return senderLimits{usual: min(2, stalled), full: min(8, stalled), stalled: stalled, urgent: all}
}

const (
	// stallTime, for each sender, is how long items wait with none being taken
	// before another sender starts.
	stallTime = 10 * time.Millisecond
	// The last senders start so slowly that timeouts free others before all of
	// MaxSenders are taken, even the clients' own of up to 5 s.
	minReserveTime = 250 * time.Millisecond
	maxReserveTime = time.Second

	// tripStep is the round-trip time for which a batch grows by its usual size.
	tripStep = 5 * time.Millisecond
)

// limitLocked is the number of items in a full batch.
func (b *Batcher[T]) limitLocked() int {
	far := b.config.Items * int(1+min(b.trip, time.Minute)/tripStep)
	behind := b.queue.urgent() / b.limits.full
	return min(max(far, behind), b.config.MaxItems)
}

// wantedLocked reports whether the queue calls for a sender beside so many others.
func (b *Batcher[T]) wantedLocked(others int) bool {
	if others < b.limits.usual {
		return b.queue.len > 0
	}
	return others < b.limits.full && (b.queue.len >= b.limitLocked() || b.queue.bytes >= b.config.MaxBytes)
}

// allowedLocked reports whether the queue may have a sender beside so many that
// seem stuck.
func (b *Batcher[T]) allowedLocked(others int) bool {
	if others < b.limits.stalled {
		return b.queue.len > 0
	}
	return others < b.limits.urgent && b.queue.urgent() > 0
}

// dispatchLocked follows every change to the queue or the senders. It leaves
// whatever waits with a sender on its way, or with the stall timer running.
func (b *Batcher[T]) dispatchLocked() {
	if !b.starting && b.wantedLocked(b.senders) {
		b.startLocked(false)
	}
	if b.starting || !b.allowedLocked(b.senders) {
		b.stopStallLocked()
		return
	}
	if b.stallSet {
		return
	}
	wait := stallTime * time.Duration(b.senders)
	if b.senders >= b.limits.stalled {
		wait = min(minReserveTime<<(b.senders-b.limits.stalled), maxReserveTime)
	}
	if b.stallSet = true; b.stall == nil {
		b.stall = time.AfterFunc(wait, b.stalled)
	} else {
		b.stall.Reset(wait)
	}
}

func (b *Batcher[T]) stopStallLocked() {
	if b.stallSet {
		b.stallSet = false
		b.stall.Stop()
	}
}

func (b *Batcher[T]) stalled() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stallSet && !b.starting && b.allowedLocked(b.senders) {
		b.startLocked(true)
	}
	b.stopStallLocked()
	b.dispatchLocked()
}

func (b *Batcher[T]) startLocked(relief bool) {
	urgent := b.senders >= b.limits.stalled
	if b.senders++; b.senders == 1 {
		b.busyAt, b.busySize = time.Now(), 0
	}
	b.starting = true
	go b.send(relief, urgent)
}

// send is a sender. It sends batches for as long as it is needed. One that came
// as relief does not count on the others, which may be stuck. One that came
// only for urgent items may use the pool's reserve.
func (b *Batcher[T]) send(relief, urgent bool) {
	growStack(0)
	var batch []T
	self := &sender[T]{batcher: b}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.starting = false
	for needed := b.queue.len > 0; needed; {
		conn := b.acquireLocked(urgent)
		if b.queue.len == 0 {
			conn.release()
			break
		}
		start, queued := time.Now(), b.queue.bytes
		batch = b.queue.take(batch, b.limitLocked(), b.config.MaxBytes, start.Add(2*b.latest))
		self.conn, b.busySize = conn, b.busySize+queued-b.queue.bytes
		b.stopStallLocked()
		b.dispatchLocked()
		b.mu.Unlock()

		err := b.config.Send(b.deadline.after(self.adopt(batch, start)), batch)
		took := time.Since(start)

		b.mu.Lock()
		if self.conn == nil {
			return // it was written off
		}
		self.conn = nil
		conn.release()
		b.recordLocked(took, err)
		switch others := b.senders - 1; {
		case relief && err == nil:
			needed = b.queue.len > 0
		case relief || err != nil:
			needed = b.allowedLocked(others)
		default:
			needed = b.wantedLocked(others)
		}
	}
	b.senders--
	b.dispatchLocked()
}

// sender is what a batch's items know of the goroutine that sends them.
type sender[T Item[T]] struct {
	batcher *Batcher[T]
	conn    semaphore // while it counts as having a batch in flight; guarded by the batcher's mutex
}

// adopt makes s the sender of a batch that is sent now, and returns the batch's deadline.
func (s *sender[T]) adopt(batch []T, now time.Time) time.Time {
	latest := now.Add(max(s.batcher.config.MinTime, minBatchTime))
	for _, item := range batch {
		j := item.job()
		j.sender = s
		if deadline := cmp.Or(j.deadline, now.Add(maxBatchTime)); deadline.After(latest) {
			latest = deadline
		}
	}
	return latest
}

func (s *sender[T]) writeOff() {
	b := s.batcher
	b.mu.Lock()
	defer b.mu.Unlock()
	if s.conn != nil {
		s.conn.release()
		s.conn = nil
		b.senders--
		b.dispatchLocked()
	}
}

// growStack gives a new goroutine, in one step and while it has little to copy,
// the stack that a store's client needs. Growing on the way down costs a lone
// caller on go-redis about 6% of its time.
//
//go:noinline
func growStack(i int) byte {
	var frame [10 << 10]byte
	return frame[i]
}
