package postgres

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/locker/locker/internal/store/notices"
)

const (
	// answerTime bounds marking a key as watched, and closing a connection.
	answerTime = 2 * time.Second
	pingTime   = 3 * time.Second
	// listenPatience is how long the server has to answer a ping. It is longer than any pause of
	// the server that locks survive, so that such a pause does not make every client reconnect.
	listenPatience = 10 * time.Second
	// sessionRounds is how many times requireOwnSession tests a connection through a pooler.
	sessionRounds = 8
)

var (
	errSharedSession = errors.New("postgres: the pooler shares its sessions among clients, so LISTEN cannot work")
	errRecalled      = errors.New("postgres: renewals need the listener's connection")
)

// listener is the store's transport for notices, over LISTEN and NOTIFY.
//
// Each NOTIFY wakes every listening session of the database, so an idle store only
// pings. It probes when a connection is new, and after a request has failed.
//
// A store that cannot listen has the nil listener.
type listener struct {
	hub  *notices.Hub
	pool *pool
	gate string // the channel for those probes
}

func newListener(p *pool) *listener {
	l := &listener{pool: p, gate: p.config.channel("probe", rand.Text())}
	refused := func(err error) bool { return errors.Is(err, errSharedSession) }
	l.hub = notices.New(notices.Transport{Serve: l.serve, Probe: l.probe, Refused: refused, Ping: pingTime, Patience: listenPatience, Gate: l.gate})
	return l
}

// doubt asks for a probe of the listener's connection. Pings are not enough, since a
// server that is no longer the primary still answers them.
func (l *listener) doubt() {
	if l != nil {
		l.hub.Check(l.gate)
	}
}

// wait stops the listener, and returns when it has given up its connection.
func (l *listener) wait() {
	if l != nil {
		l.hub.Close()
	}
}

// probe notifies from another connection, as a release does.
func (l *listener) probe(ctx context.Context, channel string) error {
	_, err := l.pool.query(ctx, demand{purpose: forHeartbeat}, "SELECT pg_notify($1, '')", []byte(channel))
	return err
}

// serve borrows a connection that the pool can spare, and gives it back if it is recalled.
func (l *listener) serve(ctx context.Context, channels <-chan []string, answer func(string, error), message func(channel, payload string)) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	c, err := l.pool.acquire(ctx, demand{purpose: forListener, recall: func() { end(errRecalled) }})
	if err != nil {
		return err
	}
	// A recall lets a statement finish, since cutting it short would close the connection.
	recalled := func() bool { return errors.Is(context.Cause(ctx), errRecalled) }
	defer context.AfterFunc(ctx, func() {
		if !recalled() {
			c.end(nil)
		}
	})()
	pc := c.PgConn()
	pc.CustomData()[receiverKey] = func(n *pgconn.Notification) { message(n.Channel, n.Payload) }
	if err = l.requireOwnSession(ctx, c); err == nil {
		err = listenOn(ctx, c, channels, answer)
	}
	delete(pc.CustomData(), receiverKey)

	if recalled() && !pc.IsClosed() {
		l.pool.finish(c, pc.Exec(c.ctx, "UNLISTEN *").Close())
		return errRecalled
	}
	l.pool.discard(c, pc.IsClosed() && ctx.Err() == nil)
	return err
}

// requireOwnSession finds a pooler in transaction mode. Through one, LISTEN would succeed,
// deliver nothing, and stay on a session that the application uses. Such a pooler either
// changes c's session from one statement to the next, or gives it to other connections too.
func (l *listener) requireOwnSession(ctx context.Context, c *conn) error {
	const sql = "SELECT pg_backend_pid()"
	var own []byte
	for round := 0; round < sessionRounds && !c.direct; round++ {
		for range 2 {
			pid, err := c.value(sql)
			if err != nil {
				return err
			}
			if own != nil && !bytes.Equal(pid, own) {
				return errSharedSession
			}
			own = pid
		}
		other, err := l.pool.query(ctx, demand{purpose: forHeartbeat}, sql)
		if err != nil {
			return err
		}
		if bytes.Equal(other, own) {
			return errSharedSession
		}
	}
	return nil
}

// listenOn listens to the channels that it receives, until the connection fails or ctx ends.
func listenOn(ctx context.Context, c *conn, channels <-chan []string, answer func(string, error)) error {
	for {
		next, err := receiveUntilMore(ctx, c.PgConn(), channels)
		if err != nil {
			return err
		}
		var sql strings.Builder
		for _, channel := range next {
			sql.WriteString("LISTEN " + pgx.Identifier{channel}.Sanitize() + ";")
		}
		if err := c.PgConn().Exec(c.ctx, sql.String()).Close(); err != nil {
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
