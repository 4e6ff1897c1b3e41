package redisstore

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A connection is borrowed for a caller that has started streakLength
	// requests within streakGap of each other. A slower one would not notice
	// what it saves.
	streakLength = 8
	streakGap    = 5 * time.Millisecond
	// loanTime bounds a loan, so that the client's own care of its connections,
	// such as following a new master, reaches this one too.
	loanTime = 250 * time.Millisecond
	// A caller whose context has ended is interrupted within two of these.
	superviseTime = 10 * time.Millisecond
)

// direct lets a lone caller send on its own goroutine, which saves it two
// switches of goroutine for each request.
//
// All that may block without bound, such as dialling, is left to a supervisor,
// which also interrupts a send whose context has ended or whose connection is silent.
// A send has no timeout, so a slow reply is as good here as in a batch.
type direct struct {
	callers     atomic.Int32
	unsupported atomic.Bool

	mu         sync.Mutex
	streak     int
	lastStart  time.Time
	supervised bool
	conn       Borrowed        // nil unless it takes new sends
	sending    context.Context // that of the send in progress, or nil
	sends      int
	failed     bool // the last send did
}

// sendDirect runs o on this goroutine if it can, and reports whether it did.
// The caller is alone.
func (s *Store) sendDirect(ctx context.Context, o *op) bool {
	borrower, ok := s.conn.(Borrower)
	if !ok || s.routes != nil || o.confirm || o.heavy || s.direct.unsupported.Load() || !s.isScreened() || ctx.Err() != nil {
		return false
	}
	conn, borrow := s.direct.begin(ctx)
	if borrow {
		go s.supervise(borrower)
	}
	if conn == nil {
		return false
	}
	ops := script{o}
	cmd := s.command(ops, false)
	conn.Send(&cmd)
	s.direct.end(cmd.Err)

	switch {
	case hasCode(cmd.Err, "NOSCRIPT ") || strings.HasPrefix(cmd.Reply, replyDescription):
		return false // it did not run, and a batch knows what to do
	case cmd.Err == nil:
		s.deliver(ops, cmd.Reply, nil)
	case ctx.Err() != nil:
		o.outcome.err = ctx.Err()
	default:
		o.outcome.err = s.classify(cmd.Err)
	}
	return true
}

// begin returns the connection for a send, or nil if there is none yet. If it is
// time to borrow one, the caller must start a supervisor.
func (d *direct) begin(ctx context.Context) (_ Borrowed, borrow bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.conn != nil {
		d.sending = ctx
		d.sends++
		return d.conn, false
	}
	now := time.Now()
	if now.Sub(d.lastStart) > streakGap {
		d.streak = 0
	}
	d.lastStart = now
	if d.streak++; d.streak >= streakLength && !d.supervised {
		d.supervised, d.failed = true, false
		return nil, true
	}
	return nil, false
}

func (d *direct) end(err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.sending = nil
	if err != nil {
		d.conn, d.failed = nil, true // the adapter's Send knows what to do next
	}
}

// supervise sees one loan through.
func (s *Store) supervise(borrower Borrower) {
	d := &s.direct
	defer func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.supervised, d.streak = false, 0
	}()
	ctx, cancel := context.WithTimeout(context.Background(), loanTime)
	defer cancel()
	conn, err := borrower.Borrow(ctx)
	if err != nil {
		d.unsupported.Store(errors.Is(err, errors.ErrUnsupported))
		return
	}
	defer conn.Return()
	interrupt := sync.OnceFunc(conn.Interrupt)

	d.mu.Lock()
	d.conn = conn
	seen := d.sends
	d.mu.Unlock()
	var slow *flight
	var silent atomic.Bool
	for {
		time.Sleep(superviseTime)
		d.mu.Lock()
		still := d.sends == seen // the connection is idle, or its send is slow
		if seen = d.sends; still || ctx.Err() != nil {
			d.conn = nil
		}
		if still && d.sending != nil && slow == nil {
			deadline, _ := d.sending.Deadline()
			slow = s.follow(0, s.counter, orLater(deadline), 0, func() { silent.Store(true) })
		}
		spoiled := d.failed || still && d.sending != nil && (d.sending.Err() != nil || silent.Load())
		over := d.conn == nil && d.sending == nil
		d.mu.Unlock()

		if spoiled {
			interrupt()
		}
		if over {
			slow.land(nil)
			return
		}
	}
}
