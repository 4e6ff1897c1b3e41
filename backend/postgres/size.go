package postgres

import (
	"context"
	"slices"
	"time"

	"github.com/locker/locker/internal/engine/rpc"
)

const (
	// growTime is how long a bulk statement waits for a connection before another is made.
	// Any other statement waits until the pool's patience is over.
	growTime = 5 * time.Millisecond
	// spareTime is how long a second connection is kept when no bulk statement needs it.
	spareTime = 3 * time.Second

	// hungTime is when a dial counts as hanging.
	hungTime = time.Second

	// The pause after a dial is twice what the dial took, and grows with each failure.
	// It is at most ten times maxDialPause. It is at most maxDialPause if no connection runs
	// statements, or if the last dial failed and the need is urgent.
	minDialPause = 10 * time.Millisecond
	maxDialPause = 500 * time.Millisecond
)

// needLocked reports whether some waiter calls for another connection. The need is urgent if
// locks may be lost without one: no connection runs statements, a check is waiting, or a
// renewal or a heartbeat has waited too long.
func (p *pool) needLocked(now time.Time, overdue []*conn) (wanted, urgent bool) {
	working := p.workingLocked()
	for _, w := range p.waiters {
		switch waited := now.Sub(w.since); {
		case !p.allowedLocked(w.purpose):
		case w.purpose == forListener:
			wanted = wanted || len(overdue) == 0
		case w.purpose == forCheck || working == 0 || w.purpose != forRequest && waited >= p.patience:
			wanted, urgent = true, true
		case waited >= p.patience || w.bulk && waited >= growTime:
			wanted = true
		}
	}
	return wanted, urgent
}

// growLocked starts a dial if a waiter needs another connection, the limit allows one, and the
// pause after the last dial is over. For an urgent need that no dial can meet, it makes room.
func (p *pool) growLocked(now time.Time, overdue []*conn) {
	wanted, urgent := p.needLocked(now, overdue)
	working := p.workingLocked()
	full := len(p.conns)+p.dials >= p.config.maxConns
	hung := p.dials > 0 && now.Sub(p.dialedAt) > hungTime
	switch {
	case urgent && p.dials == 0 && (full || p.dialErr != nil):
		p.makeRoomLocked(full, overdue)
	case urgent && hung && working == 0:
		p.makeRoomLocked(false, overdue)
	case hung && len(overdue) == 0 && p.rescue != nil && p.heardSinceLocked(p.dialedAt):
		// The server had only paused. Cancel the dial, or it would get a login from every client at once.
		p.rescue()
	}

	pause := p.dialPause
	switch {
	case p.dials > 0:
		pause = connectTimeout
	case working == 0 || urgent && p.dialErr != nil:
		pause = min(pause, maxDialPause)
	}
	if wanted && !full && now.Sub(p.dialedAt) >= pause {
		ctx, cancel := context.WithCancel(p.open)
		p.dials, p.dialedAt, p.rescue = p.dials+1, now, nil
		if len(overdue) > 0 && working > 0 {
			p.rescue = cancel
		}
		p.tasks.Go(func() {
			defer cancel()
			p.dial(ctx)
		})
	}
}

// heardSinceLocked reports whether some connection has answered since t.
func (p *pool) heardSinceLocked(t time.Time) bool {
	return slices.ContainsFunc(p.conns, func(c *conn) bool { return c.heard.After(t) })
}

// makeRoomLocked is for an urgent waiter that cannot have a new connection. The listener
// gives its own back. Failing that, at the limit, one that may be silent is closed, but never
// one whose statement could go on waiting at the server.
func (p *pool) makeRoomLocked(full bool, overdue []*conn) {
	for _, c := range p.conns {
		switch {
		case c.ctx.Err() != nil || c.purpose == forHeartbeat && !slices.Contains(overdue, c):
			return // it is about to go, or to be free
		case c.purpose == forListener:
			c.recall()
			c.assign(demand{purpose: forHeartbeat}, time.Now()) // for its last statements, which may hang
			return
		}
	}
	if !full {
		return
	}
	if i := slices.IndexFunc(p.conns, func(c *conn) bool { return c.purpose == forNothing }); i >= 0 {
		p.dropLocked(p.conns[i])
	} else if i := slices.IndexFunc(overdue, func(c *conn) bool { return c.purpose == forHeartbeat || c.purpose == forCheck }); i >= 0 {
		overdue[i].end(rpc.ErrSilent)
	}
}

// shrinkLocked closes the newest idle connection, if another is idle too and no bulk
// statement has needed it lately.
func (p *pool) shrinkLocked(now time.Time) {
	var spare *conn
	for _, c := range p.conns {
		if c.purpose == forNothing && now.Sub(c.needed) >= spareTime {
			spare = c
		}
	}
	if spare != nil && p.countLocked(forNothing) > 1 {
		p.dropLocked(spare)
	}
}

// dial adds a connection. If it fails, those who wait can still get one of the others.
func (p *pool) dial(ctx context.Context) {
	start := time.Now()
	c, err := p.connect(ctx)

	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.dispatchLocked()
	now := time.Now()
	pause := 2 * now.Sub(start)
	if err != nil {
		pause = max(pause, 3*p.dialPause, minDialPause)
	}
	p.dials, p.dialedAt, p.dialErr = p.dials-1, now, nil
	p.dialPause = rpc.Jitter(min(pause, 10*maxDialPause))

	if err != nil && ctx.Err() != nil {
		return
	}
	if err != nil {
		p.dialErr = p.config.classifyDial(err, p.loggedIn)
		if len(p.conns) == 0 {
			p.failLocked(p.dialErr)
		}
		return
	}
	c.ctx, c.end = context.WithCancelCause(p.open)
	c.purpose, c.heard, c.needed = forNothing, now, now
	p.conns, p.loggedIn = append(p.conns, c), true
	p.tasks.Add(1) // until it is closed
}
