package postgres

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/locker/locker/internal/engine/rpc"
)

const (
	// answerTime is how long the server has to answer the listener, and the least
	// that it has for a heartbeat.
	answerTime = 2 * time.Second
	// pingInterval bounds how long a connection may be dead unnoticed.
	pingInterval = 5 * time.Second

	minReconnect  = 50 * time.Millisecond
	maxReconnect  = 2 * time.Second
	deafReconnect = time.Minute
)

// errDeaf is what comes of listening through a pooler in transaction mode.
var errDeaf = errors.New("postgres: LISTEN succeeds, and delivers nothing")

// subscription is one party's interest in a channel. Its functions do not block.
// They run under the listener's mutex, so none follows remove.
type subscription struct {
	receive func(payload string)
	hearing func(bool)
	live    bool
}

// listener keeps one connection listening, while there are subscriptions.
type listener struct {
	open   context.Context
	conns  *conns
	probes string // a channel of its own
	done   sync.WaitGroup

	mu        sync.Mutex
	channels  map[string]map[*subscription]struct{}
	running   bool
	doubted   bool
	interrupt context.CancelFunc // has the session look at the above again
}

func newListener(open context.Context, c *conns) *listener {
	return &listener{
		open: open, conns: c, probes: c.config.channel("probe", rand.Text()),
		channels: make(map[string]map[*subscription]struct{}), interrupt: func() {},
	}
}

func (l *listener) add(channel string, sub *subscription) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.channels[channel] == nil {
		l.channels[channel] = make(map[*subscription]struct{})
	}
	l.channels[channel][sub] = struct{}{}
	l.interrupt()
	if !l.running && l.open.Err() == nil {
		l.running = true
		l.done.Go(l.run)
	}
}

func (l *listener) remove(channel string, sub *subscription) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if delete(l.channels[channel], sub); len(l.channels[channel]) == 0 {
		delete(l.channels, channel)
		l.interrupt()
	}
}

// hears reports whether what is sent on channel now will arrive.
func (l *listener) hears(channel string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for sub := range l.channels[channel] {
		if sub.live {
			return true
		}
	}
	return false
}

// doubt has the connection tested. It would go on answering pings even if its
// server were no longer the primary.
func (l *listener) doubt() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.doubted = true
	l.interrupt()
}

// wait returns when the listener has stopped. The store must be closed.
func (l *listener) wait() {
	l.mu.Lock() // after which add starts nothing
	l.interrupt()
	l.mu.Unlock()
	l.done.Wait()
}

func (l *listener) run() {
	for pause := time.Duration(0); l.wanted(); rpc.Sleep(l.open, pause) {
		heard, err := l.session()
		switch {
		case heard:
			pause = minReconnect
		case errors.Is(err, errDeaf):
			pause = min(max(2*pause, minReconnect), deafReconnect)
		default:
			pause = min(max(2*pause, minReconnect), maxReconnect)
		}
	}
}

// wanted reports whether run is to go on.
func (l *listener) wanted() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.running = len(l.channels) > 0 && l.open.Err() == nil
	return l.running
}

// session listens on one connection until that fails or is no longer needed, and
// reports whether it ever worked.
func (l *listener) session() (heard bool, err error) {
	pooled, err := l.conns.acquire(l.open)
	if err != nil {
		return false, err
	}
	s := &session{listener: l, conn: pooled.Hijack().PgConn()}
	s.conn.CustomData()[receiverKey] = s.receive
	defer s.close()

	// Nothing else is listened to before the probe has passed, since a pooler
	// would leave it on a connection that the application uses.
	if err := s.exec("LISTEN " + pgx.Identifier{l.probes}.Sanitize()); err != nil {
		return false, err
	}
	if err := s.probe(); err != nil {
		return false, err
	}
	for more := true; more && err == nil; {
		more, err = s.step()
	}
	return true, err
}

// session is the state of one connection. It belongs to the listener's goroutine.
type session struct {
	*listener
	conn      *pgconn.PgConn
	listening map[string]bool
	probed    bool
}

// step brings the connection's channels up to date, and receives until there is
// more to do. It reports whether there were any channels.
func (s *session) step() (bool, error) {
	ctx, interrupt := context.WithTimeout(s.open, pingInterval)
	defer interrupt()

	s.mu.Lock()
	wanted := make(map[string]bool, len(s.channels))
	for channel := range s.channels {
		wanted[channel] = true
	}
	doubted := s.doubted
	s.doubted, s.interrupt = false, interrupt
	s.mu.Unlock()

	if len(wanted) == 0 {
		return false, nil
	}
	if err := s.listenTo(wanted); err != nil {
		return true, err
	}
	s.tellHearing()
	if doubted {
		if err := s.probe(); err != nil {
			return true, err
		}
	}
	for {
		if err := s.conn.WaitForNotification(ctx); ctx.Err() != nil {
			return true, s.open.Err()
		} else if err != nil {
			return true, err
		}
	}
}

// listenTo makes a round trip even if nothing changes, which serves as a ping.
func (s *session) listenTo(wanted map[string]bool) error {
	var sql strings.Builder
	for channel := range wanted {
		if !s.listening[channel] {
			sql.WriteString("LISTEN " + pgx.Identifier{channel}.Sanitize() + ";")
		}
	}
	for channel := range s.listening {
		if !wanted[channel] {
			sql.WriteString("UNLISTEN " + pgx.Identifier{channel}.Sanitize() + ";")
		}
	}
	s.listening = wanted
	return s.exec(sql.String() + "SELECT")
}

func (s *session) exec(sql string) error {
	ctx, cancel := context.WithTimeout(s.open, answerTime)
	defer cancel()
	return s.conn.Exec(ctx, sql).Close()
}

// probe tests that a notification from another connection arrives, as that of a
// release must.
func (s *session) probe() error {
	s.probed = false
	if _, err := s.conns.query(s.open, answerTime, "SELECT pg_notify($1, '')", []byte(s.probes)); err != nil {
		return err
	}
	arrive, cancel := context.WithTimeout(s.open, answerTime)
	defer cancel()
	for !s.probed {
		if err := s.conn.WaitForNotification(arrive); arrive.Err() != nil {
			return errDeaf
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (s *session) receive(n *pgconn.Notification) {
	if n.Channel == s.probes {
		s.probed = true
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for sub := range s.channels[n.Channel] {
		sub.receive(n.Payload)
	}
}

// tellHearing tells each subscription whose channel has come or gone.
func (s *session) tellHearing() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for channel, subs := range s.channels {
		for sub := range subs {
			if live := s.listening[channel]; live != sub.live {
				sub.live = live
				sub.hearing(live)
			}
		}
	}
}

func (s *session) close() {
	s.listening = nil
	s.tellHearing()
	ctx, cancel := context.WithTimeout(context.Background(), answerTime)
	defer cancel()
	_ = s.conn.Close(ctx)
}
