package sqlconn

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"sync"
	"time"
)

const (
	// usualConns is the most connections that statements borrow. Probes may find more, up to
	// maxConns, while those hang.
	usualConns = 4
	maxConns   = 12
	// spareTime is how long an idle connection is kept, other than the one that is set aside.
	spareTime = time.Second

	connectTime = 5 * time.Second
	// connectPause follows a failure to connect, while some connection still works.
	connectPause = 500 * time.Millisecond
	pingTime     = time.Second
	probePause   = 200 * time.Millisecond
)

// pools has one pool for each DB, so that any number of stores set aside one connection.
var pools = struct {
	sync.Mutex
	of map[*sql.DB]*pool
}{of: make(map[*sql.DB]*pool)}

// pool is the connections that are borrowed from one DB.
type pool struct {
	db      *sql.DB
	runners int // guarded by pools
	open    context.Context
	close   context.CancelFunc
	tasks   sync.WaitGroup

	mu        sync.Mutex
	idle      []*Conn // the latest to answer is last
	busy      int
	borrowing int
	waiters   []*waiter
	review    *time.Timer // runs while any connection is idle

	loggedIn bool
	failure  error // of the last try to borrow
	failedAt time.Time
	probedAt time.Time
	dialing  bool // for a probe
}

// waiter wants a connection that has answered since some time.
type waiter struct {
	since time.Time
	got   chan answer[*Conn]
}

// result is never ready for the nil waiter.
func (w *waiter) result() <-chan answer[*Conn] {
	if w == nil {
		return nil
	}
	return w.got
}

func join(db *sql.DB) *pool {
	pools.Lock()
	defer pools.Unlock()
	p := pools.of[db]
	if p == nil {
		p = &pool{db: db}
		p.open, p.close = context.WithCancel(context.Background())
		pools.of[db] = p
	}
	p.runners++
	return p
}

func (p *pool) leave() {
	pools.Lock()
	p.runners--
	last := p.runners == 0
	if last {
		delete(pools.of, p.db)
	}
	pools.Unlock()
	if last {
		p.mu.Lock()
		p.close()
		p.dispatchLocked()
		p.mu.Unlock()
		p.tasks.Wait()
	}
}

// canKeep reports whether the application has a connection left if one is set aside.
func (p *pool) canKeep() bool { return p.db.Stats().MaxOpenConnections != 1 }

// share is how many connections statements may borrow. It leaves the application half.
func (p *pool) share() int {
	if limit := p.db.Stats().MaxOpenConnections; limit > 0 {
		return min(max(limit/2, 1), usualConns)
	}
	return usualConns
}

// wait joins the line for a connection. The caller takes the result or calls stopWaiting.
func (p *pool) wait(since time.Time) *waiter {
	w := &waiter{since: since, got: make(chan answer[*Conn], 1)}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiters = append(p.waiters, w)
	p.dispatchLocked()
	return w
}

func (p *pool) stopWaiting(w *waiter) {
	if w == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(p.waiters, w); i >= 0 {
		p.waiters = slices.Delete(p.waiters, i, i+1)
	} else if got := <-w.got; got.err == nil {
		p.busy, p.idle = p.busy-1, append(p.idle, got.value)
		p.dispatchLocked()
	}
}

// noneFree describes a wait for a connection that ended with err.
func (p *pool) noneFree(err error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.failure != nil { // as text, since its class says nothing of this request
		return fmt.Errorf("no connection was free: %w; a new one failed: %s", err, p.failure.Error())
	}
	return fmt.Errorf("no connection was free: %w", err)
}

// put takes back a busy connection that works.
func (p *pool) put(c *Conn) {
	keep := p.canKeep()
	if !keep {
		c.giveBack()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.busy, p.loggedIn = p.busy-1, true
	if keep {
		c.heard, p.idle = time.Now(), append(p.idle, c)
	}
	p.dispatchLocked()
}

// lose notes that a busy connection will not come back.
func (p *pool) lose() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.busy--
	p.dispatchLocked()
}

// dispatchLocked follows every change. It serves the waiters, and borrows or gives back.
func (p *pool) dispatchLocked() {
	now, unserved := time.Now(), 0
	p.waiters = slices.DeleteFunc(p.waiters, func(w *waiter) bool {
		last := len(p.idle) - 1
		if last < 0 || p.idle[last].heard.Before(w.since) {
			if w.since.IsZero() {
				unserved++
			}
			return false
		}
		w.got <- answer[*Conn]{value: p.idle[last]}
		p.busy, p.idle = p.busy+1, p.idle[:last]
		return true
	})

	share, keep := p.share(), p.open.Err() == nil && p.canKeep()
	for len(p.idle) > 0 {
		c, spare := p.idle[0], len(p.idle) > 1
		if keep && (!spare || p.busy+len(p.idle) <= share && now.Sub(c.heard) < spareTime) {
			break
		}
		p.idle = slices.Delete(p.idle, 0, 1)
		p.tasks.Go(c.giveBack)
	}

	mayBorrow := p.open.Err() == nil && (p.busy == 0 || now.Sub(p.failedAt) >= connectPause)
	for ; mayBorrow && p.borrowing < unserved && p.busy+p.borrowing < share; p.borrowing++ {
		p.tasks.Go(p.borrow)
	}

	// The application may lower its limit at any time, so even a lone connection is reviewed.
	switch {
	case len(p.idle) > 0 && p.review == nil:
		p.review = time.AfterFunc(spareTime, func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.review = nil
			p.dispatchLocked()
		})
	case p.open.Err() != nil && p.review != nil:
		p.review.Stop()
	}
}

func (p *pool) connect(ctx context.Context) (*Conn, error) {
	got, inTime := bounded(ctx, func() answer[*sql.Conn] {
		conn, err := p.db.Conn(ctx)
		return answer[*sql.Conn]{conn, err}
	}, func(late answer[*sql.Conn]) {
		if late.err == nil {
			_ = late.value.Close()
		}
	})
	switch {
	case !inTime:
		return nil, ctx.Err()
	case got.err != nil:
		return nil, got.err
	}
	return newConn(got.value), nil
}

// borrow adds a connection. It goes on if its waiter is served meanwhile, since a server
// counts a login that is cut short against the client's host.
func (p *pool) borrow() {
	ctx, cancel := context.WithTimeout(p.open, connectTime)
	defer cancel()
	c, err := p.connect(ctx)

	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.dispatchLocked()
	p.borrowing--
	switch {
	case err == nil:
		p.failure, p.idle = nil, slices.Insert(p.idle, 0, c)
	case ctx.Err() == nil: // a timeout may only mean that the application has used up its pool
		p.failure, p.failedAt = err, time.Now()
		p.waiters = slices.DeleteFunc(p.waiters, func(w *waiter) bool {
			hopeless := p.busy == 0 && w.since.IsZero()
			if hopeless {
				w.got <- answer[*Conn]{err: &ConnectError{Err: err, LoggedIn: p.loggedIn}}
			}
			return hopeless
		})
	}
}

// probe looks for a connection that answers. Those that are idle may all have gone silent,
// as when a NAT has forgotten them, and a DB makes a new one only when it has none. So it pings
// them all at once, which closes the silent ones. The next probe then makes a new one.
func (p *pool) probe() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.open.Err() != nil || time.Since(p.probedAt) < probePause || p.busy >= maxConns {
		return
	}
	p.probedAt = time.Now()
	idle := p.db.Stats().Idle
	for range idle {
		p.tasks.Go(func() { p.ping(nil, pingTime) })
	}
	if idle == 0 && !p.dialing {
		p.dialing = true
		p.tasks.Go(func() {
			p.ping(nil, connectTime)
			p.mu.Lock()
			defer p.mu.Unlock()
			p.dialing = false
		})
	}
	for _, c := range p.idle {
		p.tasks.Go(func() { p.ping(c, pingTime) })
	}
	p.idle = nil
}

// ping adds c, or else a connection of the DB's, to the pool if it answers in time.
func (p *pool) ping(c *Conn, limit time.Duration) {
	ctx, cancel := context.WithTimeout(p.open, limit)
	defer cancel()
	if c == nil {
		if c, _ = p.connect(ctx); c == nil {
			return
		}
	}
	if !c.answers(ctx) {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	c.heard, p.idle = time.Now(), append(p.idle, c)
	p.dispatchLocked()
}
