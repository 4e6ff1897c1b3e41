package sqlstore

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/store/sqlconn"
)

// marker is a row's record of which server the clients last saw. A replica that takes over
// inherits another server's, even if the latest one was lost with the latest leases.
type marker struct {
	server  string // as in [snapshot]
	durable bool
	written micros
	// epoch rises with each change of server.
	epoch      int64
	delayBegan micros // or 0
	cause      backend.DelayCause
}

// renewed returns the marker as it should be on the server that gave snap. known is the largest
// epoch that the store has seen on any server.
func (m marker) renewed(snap *snapshot, known int64) marker {
	if m.server == snap.server && m.durable == snap.durable && m.epoch >= known && m.delayBegan <= snap.now {
		return m
	}
	oldStart, oldName := splitServer(m.server)
	start, name := splitServer(snap.server)
	// The start comes from UUID_SHORT, so it also creeps up by a second in 16 million calls of that.
	restarted := start != oldStart && (start != oldStart+1 || start >= m.written.time().Unix())

	next := m
	next.server, next.durable, next.written, next.delayBegan = snap.server, snap.durable, snap.now, min(m.delayBegan, snap.now)
	switch {
	case m.epoch < known || m.server != "" && name != oldName:
		next.delayBegan, next.cause = snap.now, backend.CauseFailover
	case m.server != "" && restarted && (!m.durable || !snap.durable):
		next.delayBegan, next.cause = snap.now, backend.CauseRestart
	case m.server != "":
		return next
	}
	next.epoch = max(int64(snap.now), m.epoch+1, known+1)
	return next
}

// splitServer returns the second in which a server started, and the rest of its name.
func splitServer(server string) (start int64, name string) {
	second, name, _ := strings.Cut(server, " ")
	start, _ = strconv.ParseInt(second, 10, 64)
	return start, name
}

// serverLife is what a load found of the server's past.
type serverLife struct {
	epoch int64
	delay backend.DelayError // whose Left is 0 if none is in force
}

// load runs a query on a server whose marker is up to date. Its errors say that nothing was applied.
func (s *Store) load(ctx context.Context, q *query) (*world, error) {
	for {
		known := s.epochs.Latest()
		snap, err := read(ctx, s, func(ctx context.Context, c *sqlconn.Conn) (*snapshot, error) { return s.dialect.load(ctx, c, q) })
		if err != nil {
			return nil, notApplied(err)
		}
		if s.server == nil {
			return &world{snapshot: snap}, nil
		}
		var m marker
		if len(snap.marker) > 0 {
			if err := decode(snap.marker, m.fields); err != nil {
				return nil, err
			}
		}
		renewed := m.renewed(snap, known)
		if renewed == m {
			life := serverLife{epoch: m.epoch, delay: backend.DelayError{Cause: m.cause, FirstContact: !s.epochs.Note(m.epoch, time.Now())}}
			if m.delayBegan != 0 {
				life.delay.Left = max(s.lockDelay-(snap.now-m.delayBegan).duration(), 0)
			}
			s.noteCalm(snap, &life)
			return &world{snapshot: snap, life: life}, nil
		}
		if _, err := read(ctx, s, func(ctx context.Context, c *sqlconn.Conn) (struct{}, error) {
			return struct{}{}, s.server.mark(ctx, c, snap, encode(renewed.fields))
		}); err != nil {
			return nil, notApplied(err)
		}
	}
}

func (s *Store) noteCalm(snap *snapshot, life *serverLife) {
	if life.delay.Left > 0 {
		s.calm.Store(nil)
	} else {
		s.calm.Store(&calmServer{server: snap.server, marker: snap.marker, epoch: life.epoch})
	}
}
