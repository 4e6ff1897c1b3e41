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
	// answerTime is how long the server has to answer the listener, and the least
	// that it has for a heartbeat.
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
	l.hub = notices.New(notices.Transport{
		Serve: l.serve, Probe: l.probe, Refused: func(error) bool { return false },
		Unsubscribes: true, Ping: pingTime, Gate: l.gate,
	})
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

func (l *listener) serve(ctx context.Context, line notices.Line) error {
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
	conn.CustomData()[receiverKey] = func(n *pgconn.Notification) { line.Message(n.Channel, n.Payload) }

	for {
		command, channels, err := receiveUntilCommand(ctx, conn, line)
		if err != nil {
			return err
		}
		if err := execForEach(ctx, conn, command, channels); err != nil {
			return err
		}
		if command == "LISTEN" {
			for _, channel := range channels {
				line.Answer(channel, nil)
			}
		}
	}
}

// receiveUntilCommand reads notifications until the hub has a command for conn.
func receiveUntilCommand(ctx context.Context, conn *pgconn.PgConn, line notices.Line) (command string, channels []string, err error) {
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
	case channels = <-line.Subscribe:
		command = "LISTEN"
	case channels = <-line.Unsubscribe:
		command = "UNLISTEN"
	case err := <-ended:
		return "", nil, err
	}
	interrupt()
	<-ended // if the connection has failed as well, so will the command
	return command, channels, nil
}

func execForEach(ctx context.Context, conn *pgconn.PgConn, command string, channels []string) error {
	var sql strings.Builder
	for _, channel := range channels {
		sql.WriteString(command + " " + pgx.Identifier{channel}.Sanitize() + ";")
	}
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	return conn.Exec(ctx, sql.String()).Close()
}
