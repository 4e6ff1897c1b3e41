package redisstore

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/locker/locker/backend"
)

const (
	// maxBatch bounds the time for which one script keeps Redis to itself.
	maxBatch = 64
	// With two batches in flight, Redis works on one while the client handles
	// the other. More would only make batches smaller, unless they are full.
	usualSenders = 2
	fullSenders  = 8
	// stallTime, for each sender, is how long operations wait behind batches
	// that do not return before another sender takes them.
	stallTime = 10 * time.Millisecond
)

// op is one operation on its way to Redis. Its caller owns it, except from
// being submitted until done is signalled.
type op struct {
	keys, args []string
	keyRoom    [4]string
	argRoom    [4]string
	letter     byte
	slot       uint16
	fenced     bool // it may issue a fence
	confirm    bool // its writes count only once replicas have them

	deadline time.Time
	taken    atomic.Bool // by a sender, or back by the caller
	outcome  outcome
	done     chan struct{}
}

type outcome struct {
	line        string // the script's answer, unless err is set
	err         error
	unconfirmed error // why the answer does not count if it is a grant
}

func (o *op) finish(out outcome) {
	o.outcome = out
	o.done <- struct{}{}
}

// do runs o. The sending is always left to another goroutine, because none of
// the clients can be interrupted at every step of a call.
func (s *Store) do(ctx context.Context, o *op) outcome {
	if s.invalid != nil {
		return outcome{err: s.invalid}
	}
	if err := ctx.Err(); err != nil {
		return outcome{err: fmt.Errorf("%w: %w", backend.ErrNotApplied, err)}
	}
	o.deadline, _ = ctx.Deadline()
	s.lineFor(o).submit(o)

	ended, limited := eitherDone(ctx)
	select {
	case <-o.done:
		out := o.outcome
		*o = op{done: o.done}
		s.ops.Put(o)
		return out
	case <-ended:
	case <-limited:
	}
	if !o.taken.Swap(true) {
		return outcome{err: fmt.Errorf("%w: %w", backend.ErrNotApplied, ctx.Err())}
	}
	return outcome{err: ctx.Err()}
}

// eitherDone returns two channels, of which one is closed when ctx ends. For
// the contexts of a locker.Client, that is far cheaper than Done.
func eitherDone(ctx context.Context) (_, _ <-chan struct{}) {
	if two, ok := ctx.(interface{ EitherDone() (_, _ <-chan struct{}) }); ok {
		return two.EitherDone()
	}
	return ctx.Done(), nil
}

// lanes are the lines to one server. Operations that wait for replicas have
// their own, so that the others do not wait with them.
type lanes struct{ plain, confirmed line }

// newLanes returns lanes whose batches, if mixed, may be for several servers.
func (s *Store) newLanes(mixed bool) *lanes {
	send := func(ops []*op) { s.sendBatch(ops, mixed) }
	return &lanes{plain: line{send: send}, confirmed: line{send: send}}
}

func (s *Store) lineFor(o *op) *line {
	lanes := s.lanes
	if s.routes != nil {
		lanes = s.route(o.slot)
	}
	if o.confirm {
		return &lanes.confirmed
	}
	return &lanes.plain
}

// line collects operations into batches. It has goroutines only while it has
// work, and no operation waits for a timer unless a batch is stuck.
type line struct {
	send func([]*op) // finishes each operation

	mu      sync.Mutex
	pending []*op
	senders int
	stall   *time.Timer
	armed   bool
}

func (l *line) submit(o *op) {
	l.mu.Lock()
	l.pending = append(l.pending, o)
	start := l.senders < usualSenders || l.senders < fullSenders && len(l.pending)%maxBatch == 0
	if start {
		l.senders++
	} else if !l.armed {
		l.watch()
	}
	l.mu.Unlock()
	if start {
		go l.drain(false)
	}
}

// watch restarts the stall timer, or stops it if nothing is pending. The caller
// holds l.mu.
func (l *line) watch() {
	wait := stallTime * time.Duration(l.senders)
	switch {
	case len(l.pending) > 0 && l.stall == nil:
		l.stall = time.AfterFunc(wait, l.rescue)
	case len(l.pending) > 0:
		l.stall.Reset(wait)
	case l.armed:
		l.stall.Stop()
	}
	l.armed = len(l.pending) > 0
}

func (l *line) rescue() {
	l.mu.Lock()
	l.senders++
	l.mu.Unlock()
	l.drain(true)
}

// drain is a sender. It sends batches for as long as it is needed.
func (l *line) drain(stalled bool) {
	growStack(0)
	for batch := l.take(nil, stalled); len(batch) > 0; batch = l.take(batch[:0], stalled) {
		l.send(batch)
	}
}

// take appends the next batch. If there is none, the caller is no longer a
// sender. One that is not full is left to the usual senders, unless they are
// stalled.
func (l *line) take(batch []*op, stalled bool) []*op {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.senders > usualSenders && len(l.pending) < maxBatch && !stalled {
		l.senders--
		if !l.armed {
			l.watch()
		}
		return nil
	}
	n := 0
	for ; n < len(l.pending) && len(batch) < maxBatch; n++ {
		if o := l.pending[n]; !o.taken.Swap(true) {
			batch = append(batch, o)
		}
	}
	clear(l.pending[:n])
	if n == len(l.pending) {
		l.pending = l.pending[:0]
	} else {
		l.pending = l.pending[n:]
	}
	l.watch()
	if len(batch) == 0 {
		l.senders--
	}
	return batch
}

// growStack gives a new goroutine, in one step and while it has little to copy,
// the stack that a Redis client needs. Growing on the way down costs a lone
// caller a tenth of its time.
//
//go:noinline
func growStack(i int) byte {
	var frame [10 << 10]byte
	return frame[i]
}
