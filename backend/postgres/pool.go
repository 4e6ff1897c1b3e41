package postgres

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
)

// reviewTime is how often a pool that is not at rest looks at its connections.
const reviewTime = 50 * time.Millisecond

// purpose says what a connection is wanted for. Earlier ones are served first.
type purpose uint8

const (
	forCheck     purpose = iota // of statements that are overdue
	forRenewal                  // waits for its commit
	forHeartbeat                // and any other statement that waits for nothing
	forRequest                  // waits for its keys and its commit
	forListener                 // keeps the connection
	forNothing                  // the connection is idle
)

// pool has the store's own connections, so that an application that has used up its
// pool does not lose its locks.
//
// All statements share one connection for as long as that keeps up. A slow answer never
// costs a connection, since a new one is more work for a server that is slow already,
// and may be refused. See size.go for when connections are made and closed, and silence.go
// for those that will never answer.
type pool struct {
	config   *config
	connect  func(context.Context) (*conn, error)
	open     context.Context // ends at Close
	patience time.Duration   // how long a waiter waits before another connection is made for it
	tasks    sync.WaitGroup

	mu        sync.Mutex
	conns     []*conn            // the oldest first
	waiters   []*waiter          // by purpose, and then in order of arrival
	dials     int                // that are under way
	dialedAt  time.Time          // when the last one began or ended
	rescue    context.CancelFunc // ends the last dial, if it began while a statement was overdue
	dialPause time.Duration
	dialErr   error     // of the last dial
	loggedIn  bool      // some dial has succeeded
	brokenAt  time.Time // when a connection last failed
	checkAt   time.Time // no check starts before then
	review    *time.Timer
}

// conn is one of a pool's connections.
type conn struct {
	*pgx.Conn
	direct bool            // no pooler is in between
	ctx    context.Context // for its statements; ending it breaks the connection
	end    context.CancelCauseFunc
	close  func()

	// The pool's mutex guards the rest.
	purpose purpose
	since   time.Time // when it was given that purpose
	due     time.Time // when its statement becomes overdue
	heard   time.Time // when it last answered
	needed  time.Time // when it was made, or last ran a bulk statement
	recall  func()    // asks the listener to give it back
}

// demand describes the connection that a statement or the listener needs.
type demand struct {
	purpose    purpose
	bulk       bool      // more connections would do such work faster
	deadline   time.Time // see [rpc.Patience]
	heardSince time.Time // the connection must have answered since then
	recall     func()    // for the listener
}

type waiter struct {
	demand
	since time.Time
	done  chan struct{} // closed once conn or err is set
	conn  *conn
	err   error
}

func newPool(open context.Context, c *config, connect func(context.Context) (*conn, error)) *pool {
	return &pool{config: c, connect: connect, open: open, patience: rpc.Patience(time.Time{})}
}

// acquire waits for a connection, which the caller must release.
func (p *pool) acquire(ctx context.Context, d demand) (*conn, error) {
	w := &waiter{demand: d, since: time.Now(), done: make(chan struct{})}
	p.mu.Lock()
	behind := slices.IndexFunc(p.waiters, func(other *waiter) bool { return other.purpose > d.purpose })
	if behind < 0 {
		behind = len(p.waiters)
	}
	p.waiters = slices.Insert(p.waiters, behind, w)
	p.dispatchLocked()
	p.mu.Unlock()

	if rpc.Await(ctx, w.done) {
		return w.conn, w.err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.Index(p.waiters, w)
	if i < 0 {
		return w.conn, w.err
	}
	p.waiters = slices.Delete(p.waiters, i, i+1)
	err := fmt.Errorf("postgres: %w: no connection was free: %w", backend.ErrNotApplied, ctx.Err())
	if p.dialErr != nil {
		err = fmt.Errorf("%w; a new one failed: %s", err, p.dialErr.Error()) // as text, since its class says nothing of this request
	}
	return nil, err
}

// release takes back a connection that has answered.
func (p *pool) release(c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	c.purpose, c.heard = forNothing, time.Now()
	if p.dialErr == nil && c.heard.Sub(c.since) < reviewTime && c.heard.Sub(p.dialedAt) > 2*hungTime {
		p.dialPause = 0 // the server is no longer slow
	}
	if c.ctx.Err() != nil {
		p.dropLocked(c)
	}
	p.dispatchLocked()
}

// discard takes back a connection that is of no more use. If it broke, the others are
// tested before their next statement, since they have often met the same fate.
func (p *pool) discard(c *conn, broke bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if broke {
		p.brokenAt = time.Now()
	}
	p.dropLocked(c)
	p.dispatchLocked()
}

// suspect reports whether another connection has broken since c last answered.
func (p *pool) suspect(c *conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return c.heard.Before(p.brokenAt)
}

// dropLocked closes a connection that nobody is using.
func (p *pool) dropLocked(c *conn) {
	p.conns = slices.DeleteFunc(p.conns, func(other *conn) bool { return other == c })
	go func() {
		defer p.tasks.Done()
		c.close()
		c.end(nil)
	}()
}

// dropIdleLocked closes the idle connections that are unwanted.
func (p *pool) dropIdleLocked(unwanted func(*conn) bool) {
	for _, c := range slices.Clone(p.conns) {
		if c.purpose == forNothing && unwanted(c) {
			p.dropLocked(c)
		}
	}
}

// wait returns when every connection is closed. The store must be closed.
func (p *pool) wait() {
	p.mu.Lock()
	p.dispatchLocked()
	p.mu.Unlock()
	p.tasks.Wait()
}

func (p *pool) countLocked(purposes ...purpose) (n int) {
	for _, c := range p.conns {
		if slices.Contains(purposes, c.purpose) {
			n++
		}
	}
	return n
}

// workingLocked counts the connections that run statements, or are ready to.
func (p *pool) workingLocked() int { return len(p.conns) - p.countLocked(forListener) }

// allowedLocked reports whether a purpose is within its share of the limit. Requests leave
// room for renewals. Both can wait for a standby that is missing, so together they leave one
// connection for heartbeats and checks, which never wait for a standby.
func (p *pool) allowedLocked(wanted purpose) bool {
	switch wanted {
	case forRequest:
		return p.countLocked(forRequest) < p.config.requestConns() && p.allowedLocked(forRenewal)
	case forRenewal:
		return p.countLocked(forRequest, forRenewal) < p.config.maxConns-1
	default:
		return true
	}
}

// dispatchLocked follows every change, and runs each reviewTime until the pool is at rest.
func (p *pool) dispatchLocked() {
	if p.open.Err() != nil {
		p.failLocked(errClosed)
		p.dropIdleLocked(func(*conn) bool { return true })
		return
	}
	now := time.Now()
	overdue := p.overdueLocked(now)
	p.waiters = slices.DeleteFunc(p.waiters, func(w *waiter) bool { return p.serveLocked(w, now, len(overdue) > 0) })
	p.checkLocked(now, overdue)
	p.growLocked(now, overdue)
	p.shrinkLocked(now)

	idle := p.countLocked(forNothing)
	if p.review == nil && (len(p.waiters) > 0 || idle > 1 || idle < p.workingLocked()) {
		p.review = time.AfterFunc(reviewTime, func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.review = nil
			p.dispatchLocked()
		})
	}
}

// serveLocked gives a waiter an idle connection, if there is one that it may have.
//
// That is usually the oldest, whose server has compiled the schema's functions. While a
// statement is overdue, the one that answered last is the likeliest to work.
func (p *pool) serveLocked(w *waiter, now time.Time, troubled bool) bool {
	listens := w.purpose == forListener
	if !p.allowedLocked(w.purpose) || listens && (troubled || p.workingLocked() < 2) {
		return false
	}
	for _, c := range p.conns {
		if c.purpose == forNothing && !c.heard.Before(w.heardSince) && (w.conn == nil || listens || troubled && c.heard.After(w.conn.heard)) {
			w.conn = c
		}
	}
	if w.conn == nil {
		return false
	}
	w.conn.assign(w.demand, now)
	close(w.done)
	return true
}

// assign puts c to use. The caller holds the pool's mutex.
func (c *conn) assign(d demand, now time.Time) {
	c.purpose, c.since, c.due, c.recall = d.purpose, now, now.Add(rpc.Patience(d.deadline)), d.recall
	if d.bulk {
		c.needed = now
	}
}

func (p *pool) failLocked(err error) {
	for _, w := range p.waiters {
		w.err = err
		close(w.done)
	}
	p.waiters = nil
}
