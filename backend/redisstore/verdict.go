package redisstore

import (
	"math"
	"strings"
	"time"

	"github.com/locker/locker/backend"
)

const (
	defaultLockDelay = 10 * time.Second
	maxLockDelay     = 366 * 24 * time.Hour
	// startupDelay is for a server that may be new. It is enough for a holder's
	// heartbeat to find that the server has restarted.
	startupDelay = 3 * time.Second

	// unidentified is the ID, and the run, of every server that refuses INFO.
	unidentified = "unknown"
)

// serverTime is a reading of a server's wall clock, as the time since 1970.
type serverTime = time.Duration

// evictionPolicy is what a server may evict, as lua/delay.lua spells it.
type evictionPolicy string

const (
	evictsVolatile evictionPolicy = "v"
	evictsAllKeys  evictionPolicy = "a"
)

// description is what a script tells of a server that the store has yet to judge.
type description struct {
	id         string // new after each restart and each promotion
	previousID string // that of the master whose replica it was, if any
	run        string // new after each restart
	port       int64
	policy     evictionPolicy
	lostData   bool // its fence counter has gone back
	now        serverTime
	started    serverTime // rounded down to a second, or 0 if it is unknown
}

// parseDescription reports false for the reply of a script that ran.
func parseDescription(reply string) (d description, ok bool) {
	if !strings.HasPrefix(reply, replyDescription) {
		return d, false
	}
	f := fieldsOf(strings.TrimPrefix(reply, replyDescription))
	d.id, d.policy, d.lostData = f.next(), evictionPolicy(f.next()), f.number(0, 1) == 1
	d.previousID, d.run, d.port = f.optional(), f.next(), f.number(0, math.MaxUint16)
	uptime := f.optional()
	if d.now = time.Duration(f.number(0, maxFence)) * time.Microsecond; d.now == 0 {
		d.now = time.Duration(time.Now().UnixNano()) // the server tells its time by neither INFO nor TIME
	}
	if seconds, err := time.ParseDuration(uptime + "s"); err == nil {
		d.started = d.now.Truncate(time.Second) - seconds
	}
	return d, !f.bad && f.done
}

// record returns the server's record as of a first sight.
func (d description) record() record {
	r := record{id: d.id, run: d.run, port: d.port, origin: started, started: d.started, seen: d.now.Truncate(time.Millisecond)}
	if d.previousID != "" {
		r.origin = promoted
	}
	return r
}

// precedes reports whether r is a sign that the server has had an earlier life.
func (s *Store) precedes(r record, d description) bool {
	switch {
	case r.run == d.run || r.run == unidentified || d.run == unidentified:
		return false
	case s.sharded && r.port != d.port:
		return false // another master, as far as anything shows
	case !s.sharded && d.previousID == "":
		return true
	}
	// Masters run side by side, and so do a master and its replica. An earlier life
	// could grant before this one began.
	return max(r.seen, r.started+min(startupDelay, s.delay)) < d.started+time.Second
}

// judge returns how much longer a server must grant nothing, and why, given the
// records of servers. Unless those are complete, it assumes an earlier life.
func (s *Store) judge(d description, records []record, complete bool) (cause backend.DelayCause, left time.Duration) {
	firstSeen, restarted, wasOut := d.now, false, false
	// For each takeover by this process, when the first client saw it.
	takeovers := make(map[record]serverTime)
	for _, r := range records {
		restarted = restarted || s.precedes(r, d)
		if r.run != d.run {
			continue
		}
		seen := min(r.seen, d.now) // the clock may have stepped back
		firstSeen, r.seen = min(firstSeen, seen), 0
		wasOut = wasOut || r.origin == returned
		if earlier, ok := takeovers[r]; r.origin != started && r.origin != returned && (!ok || seen < earlier) {
			takeovers[r] = seen
		}
	}

	afterStart := min(d.started+time.Second, firstSeen) + s.delay - d.now // what is left of a whole delay
	switch {
	case restarted:
		cause, left = backend.CauseRestart, afterStart
		if wasOut {
			// Loading its data may have used up the delay, and holders need time to ask.
			left = max(left, firstSeen+min(startupDelay, s.delay)-d.now)
		}
	case !complete:
		cause, left = backend.CauseStartup, afterStart
	default:
		cause, left = backend.CauseStartup, min(d.started, firstSeen)+min(startupDelay, s.delay)-d.now
	}
	for r, seen := range takeovers {
		rest := seen + s.delay - d.now
		if rest <= max(left, 0) || r.origin == promoted && s.replicas > 0 {
			continue
		}
		// A master that loads a snapshot has a previous ID too, as if it were promoted.
		if r.origin == lostData || restarted && left > 0 {
			cause = backend.CauseRestart
		} else {
			cause = backend.CauseFailover
		}
		left = rest
	}
	return cause, left
}
