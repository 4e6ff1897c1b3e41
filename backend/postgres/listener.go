package postgres

import (
	"context"
	"crypto/rand"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/locker/locker/internal/store/notices"
)

const (
	// answerTime is how long the server has to answer a probe or a watch, and the
	// least that it has for a heartbeat.
	answerTime = 2 * time.Second
	pingTime   = 3 * time.Second
)

// listener is the store's transport for notices, over LISTEN and NOTIFY.
//
// Each NOTIFY wakes every listening session of the database, so an idle store only
// pings. It probes when a connection is new, and after a request has failed.
type listener struct {
	hub   *notices.Hub
	open  context.Context
	conns *conns
	// Through a pooler in transaction mode, LISTEN succeeds, delivers nothing, and stays
	// on a session that the application uses. A probe on gate finds that out before any
	// other channel is listened to.
	gate    string
	probing sync.Mutex
}

func newListener(open context.Context, c *conns) *listener {
	l := &listener{open: open, conns: c, gate: c.config.channel("probe", rand.Text())}
	never := func(error) bool { return false }
	l.hub = notices.New(notices.Transport{Serve: l.serve, Probe: l.probe, Refused: never, Ping: pingTime, Gate: l.gate})
	return l
}

// doubt has the connection probed. It would go on answering pings even if its server
// were no longer the primary.
func (l *listener) doubt() { l.hub.Check(l.gate) }

// wait stops the listener, and returns when its connection is closed.
func (l *listener) wait() { l.hub.Close() }

// probe notifies from another connection, as a release does. It ignores the hub's
// context, because cancelling a statement would reset the connections for requests.
func (l *listener) probe(_ context.Context, channel string) error {
	if !l.probing.TryLock() {
		return nil // one probe is under way, and more would take connections from renewals
	}
	defer l.probing.Unlock()
	_, err := l.conns.query(l.open, answerTime, "SELECT pg_notify($1, '')", []byte(channel))
	return err
}

func (l *listener) serve(ctx context.Context, channels <-chan []string, answer func(string, error), message func(channel, payload string)) error {
	pooled, err := l.conns.acquire(ctx)
	if err != nil {
		return err
	}
	conn := pooled.Hijack().PgConn()
	defer func() {
		closing, cancel := context.WithTimeout(context.Background(), answerTime)
		defer cancel()
		_ = conn.Close(closing)
	}()
	conn.CustomData()[receiverKey] = func(n *pgconn.Notification) { message(n.Channel, n.Payload) }

	for {
		next, err := receiveUntilMore(ctx, conn, channels)
		if err != nil {
			return err
		}
		var sql strings.Builder
		for _, channel := range next {
			sql.WriteString("LISTEN " + pgx.Identifier{channel}.Sanitize() + ";")
		}
		if err := conn.Exec(ctx, sql.String()).Close(); err != nil {
			return err
		}
		for _, channel := range next {
			answer(channel, nil)
		}
	}
}

// receiveUntilMore reads notifications until there are more channels to listen to.
func receiveUntilMore(ctx context.Context, conn *pgconn.PgConn, channels <-chan []string) ([]string, error) {
	ctx, interrupt := context.WithCancel(ctx)
	defer interrupt()
	ended := make(chan error)
	go func() {
		var err error
		for err == nil {
			err = conn.WaitForNotification(ctx)
		}
		ended <- err
	}()
	select {
	case next := <-channels:
		interrupt()
		<-ended //nolint:errcheck // if the connection has failed as well, so will LISTEN
		return next, nil
	case err := <-ended:
		return nil, err
	}
}
