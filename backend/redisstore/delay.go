package redisstore

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/locker/locker/backend"
)

const (
	// reviewEvery is how often a server's eviction policy is read again, and how
	// often a server under a delay is judged again with what other clients know.
	reviewEvery = time.Second
	// A delay counts as an outage if the store heard from the server or its predecessor
	// within recentContact, and otherwise as part of a first contact.
	recentContact = time.Minute
	// Once a store knows more than fewServers, it forgets those that have been
	// silent for forgetAfter.
	fewServers  = 16
	forgetAfter = 10 * time.Minute
)

var errAllKeysEvicted = fmt.Errorf("%w: the server's maxmemory-policy is allkeys-*, so it may evict a held lock and grant it twice; "+
	"set the policy to noeviction or volatile-lru, or accept that with redisstore.WithLockDelay(0)", backend.ErrRefused)

// server is what a store knows of one server, between a start or a promotion and
// the next. The mutex of servers guards it.
type server struct {
	record
	policy evictionPolicy

	open         bool      // it may grant
	until        time.Time // the end of its delay
	cause        backend.DelayCause
	firstContact bool
	judged       time.Time // zero before the first verdict

	heard  time.Time
	routed bool   // slot led to it at the last reply
	slot   uint16 // by which a heartbeat reaches it
	fence  int64  // the last in that slot's counter, if the server is unidentified
}

// servers are those that a store has met. A script runs only on one that is listed
// here: on any other it describes the server instead, and is sent again once the
// store has judged that. See lua/delay.lua.
type servers struct {
	mu       sync.Mutex
	byID     map[string]*server
	meetings map[string]chan struct{} // by ID; closed when the verdict is in
	changes  uint64                   // counts the events after which holders must check their leases
	failed   time.Time                // when an exchange last failed

	list       string    // as the script takes it
	evicting   bool      // some server may evict locks
	listExpiry time.Time // zero if the list lasts until the next verdict
	nextReview time.Time // of an eviction policy
}

// delayArgument returns ARGV[4] of a script, and whether the script is to keep the
// ends of leases. If the script has the counter of ops' slot, fenced is set.
func (s *Store) delayArgument(ops script, fenced bool) (arg string, keepsEnds bool) {
	if s.delay == 0 {
		return "", false
	}
	known, now := &s.servers, time.Now()
	known.mu.Lock()
	defer known.mu.Unlock()
	if !known.listExpiry.IsZero() && !now.Before(known.listExpiry) {
		known.relistLocked(now)
	}

	look := "1"
	switch {
	case !slices.ContainsFunc(ops, func(o *op) bool { return o.name != opUnlock && o.name != opCheck }):
		look = "0"
	case !now.Before(known.nextReview) || slices.ContainsFunc(ops, func(o *op) bool { return o.name == opHeartbeat }):
		look, known.nextReview = "2", now.Add(reviewEvery)
	}
	ends := "-"
	switch {
	case known.evicting && slices.ContainsFunc(ops, func(o *op) bool { return o.needsEnds }):
		ends = "a"
	case len(known.byID) > 0 && slices.ContainsFunc(ops, (*op).inspectsOrBreaks):
		ends = "u" // other clients may keep the ends of leases, even if this one sees no eviction
	}
	keepsEnds = ends != "-"
	fence := ""
	if srv := known.byID[unidentified]; srv != nil && (fenced || keepsEnds) && (!s.sharded || srv.slot == ops[0].slot) {
		fence = optionalFence(srv.fence)
	}
	return look + ends + fence + known.list, keepsEnds
}

// inspectsOrBreaks reports whether o deals with leases that other clients may have taken.
func (o *op) inspectsOrBreaks() bool {
	return o.name == opInspect || o.name == opEvict || o.name == opEvictOne
}

// noteFailure is told of each exchange that fails.
func (known *servers) noteFailure() {
	known.mu.Lock()
	defer known.mu.Unlock()
	known.failed = time.Now()
}

// keepEnds reports whether scripts keep the ends of leases.
func (known *servers) keepEnds() bool {
	known.mu.Lock()
	defer known.mu.Unlock()
	return known.evicting
}

// relistLocked leaves out the servers that are due to be judged again.
func (known *servers) relistLocked(now time.Time) {
	var list strings.Builder
	known.evicting, known.listExpiry = false, time.Time{}
	for _, srv := range known.byID {
		known.evicting = known.evicting || srv.policy == evictsVolatile
		if !srv.listed(now) {
			continue
		}
		state := "+"
		if !srv.open {
			state = "-"
			if known.listExpiry.IsZero() || srv.review().Before(known.listExpiry) {
				known.listExpiry = srv.review()
			}
		}
		list.WriteString(" " + srv.id + state + string(srv.policy))
	}
	known.list = list.String()
}

func (srv *server) listed(now time.Time) bool { return srv.open || now.Before(srv.review()) }

// review is when a server under a delay is to be judged again.
func (srv *server) review() time.Time {
	if next := srv.judged.Add(reviewEvery); next.Before(srv.until) {
		return next
	}
	return srv.until
}

// answered notes the line that heads a script's reply, "ID" or "ID FENCE", and
// returns the server that it names.
func (known *servers) answered(header string, slot uint16) *server {
	id, counter, counted := strings.Cut(header, " ")
	known.mu.Lock()
	defer known.mu.Unlock()
	srv := known.byID[id]
	if srv == nil {
		return nil
	}
	srv.heard, srv.routed = time.Now(), true
	if id != unidentified {
		srv.slot = slot
	} else if counted {
		fence, _ := parseFence(counter) // 0 if it is malformed, which checks nothing
		srv.slot, srv.fence = slot, fence
	}
	return srv
}

// whyClosed explains why srv held a grant back: by a delay, or by a refusal.
func (known *servers) whyClosed(srv *server) (*backend.DelayError, error) {
	if srv == nil {
		return nil, nil
	}
	known.mu.Lock()
	defer known.mu.Unlock()
	if srv.policy == evictsAllKeys {
		return nil, errAllKeysEvicted
	}
	return &backend.DelayError{Cause: srv.cause, Left: max(time.Until(srv.until), 0), FirstContact: srv.firstContact}, nil
}

// meet judges a server that a script has described, unless that has been done since.
func (s *Store) meet(ctx context.Context, d description) {
	known, now := &s.servers, time.Now()
	known.mu.Lock()
	if meeting := known.meetings[d.id]; meeting != nil {
		known.mu.Unlock()
		select {
		case <-meeting:
		case <-ctx.Done():
		}
		return
	}
	srv := s.noteLocked(d, now)
	if srv.listed(now) {
		known.relistLocked(now)
		known.mu.Unlock()
		return
	}
	meeting := make(chan struct{})
	known.meetings[d.id] = meeting
	own := []record{srv.record}
	for _, other := range known.byID {
		if s.precedes(other.record, d) {
			own = append(own, other.record)
		}
	}
	known.mu.Unlock()

	shared, err := s.shareRecords(ctx, own)
	cause, left := s.judge(d, append(shared, own...), err == nil)

	known.mu.Lock()
	defer known.mu.Unlock()
	srv.open, srv.until, srv.judged = left <= 0, now.Add(left), time.Now()
	if !srv.open {
		srv.cause = cause
	}
	if len(known.byID) > fewServers {
		maps.DeleteFunc(known.byID, func(_ string, other *server) bool { return now.Sub(other.heard) > forgetAfter })
	}
	known.relistLocked(time.Now())
	delete(known.meetings, d.id)
	close(meeting)
}

// noteLocked takes in a description, and returns the server that it is of.
func (s *Store) noteLocked(d description, now time.Time) *server {
	known := &s.servers
	srv := known.byID[d.id]
	switch {
	case srv == nil:
		srv = &server{record: d.record(), policy: d.policy, firstContact: true}
		s.compareLocked(srv, d, now)
		if s.sharded && len(known.byID) > 0 {
			known.changes++ // a lease may have moved here with its slot, and been lost
		}
		known.byID[d.id] = srv
	case d.lostData && srv.fence != 0: // of the scripts that find the loss, the first counts
		srv.origin, srv.seen, srv.started = lostData, d.now, d.now
		srv.open, srv.until, srv.fence, srv.firstContact = false, now, 0, now.Sub(srv.heard) > recentContact
		known.changes++
	case srv.policy != d.policy:
		srv.policy = d.policy
		known.changes++ // each lease's check records its end
	}
	srv.heard, srv.seen = now, min(srv.seen, d.now)
	return srv
}

// compareLocked works out what a server that is new to the store has to do with
// those that it has used before.
func (s *Store) compareLocked(srv *server, d description, now time.Time) {
	replaces, sameProcess := false, false
	for _, other := range s.servers.byID {
		silence := now.Sub(other.heard)
		ranBeside := silence < d.now-d.started-time.Second
		// Without slots, all scripts go to one server, so any other was its predecessor.
		gone := !s.sharded && other.run != d.run && other.id != unidentified && d.id != unidentified
		if gone || other.id == d.previousID || s.precedes(other.record, d) && !ranBeside {
			srv.firstContact = srv.firstContact && silence > recentContact
			s.stamps.endEpochs()
		}
		replaces = replaces || gone && ranBeside
		sameProcess = sameProcess || other.run == d.run
	}
	switch {
	case sameProcess || srv.origin != started:
	case replaces:
		srv.origin = replaced
	case now.Sub(s.servers.failed) < startupDelay:
		srv.origin = returned
	}
}
