package postgres

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/locker/locker/internal/engine/rpc"
)

// A statement that is overdue is either slow, or on a connection that a NAT or a failover
// has silenced. Only the server can tell which, so the pool asks it over another connection.
// A statement that the server is running is left alone however long it takes: a session that
// waits for a standby would outlive its connection, and such sessions would pile up.

const (
	// checkPause is about the least time between two checks.
	checkPause = time.Second
	// blindTime is how long a statement may take on a server that does not show what it runs.
	blindTime = 3 * time.Second
	// minGrace is the least time that a reply has to arrive after the server has sent it.
	minGrace = 50 * time.Millisecond
)

// runningSQL lists for how long each session has been running the statement $1, in
// microseconds. Behind a pooler, that age is the only way to recognize the store's own
// statements. The result is null if the query cannot even see its own session. It first resets
// the role, since only the role that logged in may see that login's other sessions.
const runningSQL = `SELECT CASE WHEN set_config('role', 'none', true) IS NOT NULL THEN (
	SELECT coalesce(json_agg((extract(epoch FROM clock_timestamp() - query_start) * 1e6)::bigint) FILTER (WHERE query = $1), '[]')
	FROM pg_catalog.pg_stat_activity WHERE state = 'active' HAVING bool_or(pid = pg_backend_pid())) END`

// overdueLocked returns the connections whose statements are overdue.
// A request with a distant deadline usually gets more time, but not while it holds up a renewal.
func (p *pool) overdueLocked(now time.Time) (overdue []*conn) {
	blocked := !p.allowedLocked(forRenewal) && slices.ContainsFunc(p.waiters, func(w *waiter) bool { return w.purpose == forRenewal })
	for _, c := range p.conns {
		if c.purpose < forListener && (now.After(c.due) || blocked && now.Sub(c.since) > p.patience) {
			overdue = append(overdue, c)
		}
	}
	return overdue
}

// checkLocked starts a check if one is due. One that hangs does not hold up the next.
func (p *pool) checkLocked(now time.Time, overdue []*conn) {
	if len(p.waiters) > 0 && p.waiters[0].purpose == forCheck {
		p.checkAt = now.Add(p.patience)
	}
	if len(overdue) == 0 || now.Before(p.checkAt) {
		return
	}
	p.checkAt = now.Add(rpc.Jitter(checkPause))
	newest := slices.MaxFunc(overdue, func(a, b *conn) int { return a.since.Compare(b.since) }).since
	p.tasks.Go(func() { p.check(newest) })
}

// check closes the connections whose overdue statements the server is not running. It asks
// over one that has answered since the given time.
func (p *pool) check(heardSince time.Time) {
	start := time.Now()
	c, err := p.acquire(p.open, demand{purpose: forCheck, heardSince: heardSince})
	if err != nil {
		return
	}
	asked := time.Now()
	p.mu.Lock()
	needless := len(p.overdueLocked(asked)) == 0
	p.mu.Unlock()
	if needless {
		p.release(c)
		return
	}

	value, err := c.value(runningSQL, []byte(p.config.runSQL))
	broke, answered := c.PgConn().IsClosed(), time.Now()
	if p.finish(c, err); broke {
		return
	}
	var running []micros
	blind := json.Unmarshal(value, &running) != nil

	// A server that was slow to answer this may be as slow with the others.
	if !rpc.Sleep(p.open, max(answered.Sub(start)/2, minGrace)) {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.dispatchLocked()
	for _, c := range p.overdueLocked(asked) {
		pending := asked.Sub(c.since)
		mayBeOurs := func(age micros) bool {
			return pending/2 <= age.duration() && age.duration() <= answered.Sub(c.since)+minGrace
		}
		if blind && pending > blindTime || !blind && !slices.ContainsFunc(running, mayBeOurs) {
			p.abandonLocked(c)
		}
	}
}

// abandonLocked fails the statement of a silent connection, so that it is sent again. It also
// closes the idle connections that have not answered since that statement was sent.
func (p *pool) abandonLocked(silent *conn) {
	silent.end(rpc.ErrSilent)
	p.dropIdleLocked(func(c *conn) bool { return c.heard.Before(silent.since) })
}
