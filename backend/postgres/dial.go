package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// connectTimeout, for a pool that sets none, gives up on a silent host.
	connectTimeout = 5 * time.Second
	// nextHostTime is the head start that each host has on the next.
	nextHostTime = 500 * time.Millisecond
)

// Keys of [pgconn.PgConn.CustomData].
const (
	unconfirmedKey = "locker.unconfirmed" // present once a commit gave up on its standby
	receiverKey    = "locker.receiver"    // a func(*pgconn.Notification)
)

// keepAliveSQL has the server close a session within a minute of its client's falling silent,
// where it would usually wait for two hours. $1 is the process that the client was told of at
// its login. If that is another, the session is a pooler's, and is left as it is.
const keepAliveSQL = `SELECT set_config('tcp_keepalives_idle', '30', false), set_config('tcp_keepalives_interval', '10', false),
	set_config('tcp_keepalives_count', '3', false) WHERE pg_backend_pid() = $1::bigint`

// dialer connects as the application's pool does.
type dialer struct{ like *pgxpool.Config }

func newDialer(like *pgxpool.Config) dialer {
	cfg := like.ConnConfig
	cfg.ConnectTimeout = cmp.Or(cfg.ConnectTimeout, connectTimeout)
	validate := cfg.ValidateConnect
	if validate == nil {
		validate = pgconn.ValidateConnectTargetSessionAttrsReadWrite // finds the primary among several hosts
	}
	cfg.ValidateConnect = func(ctx context.Context, pc *pgconn.PgConn) error {
		err := validate(ctx, pc)
		if err != nil && sqlState(err) == "" {
			err = fmt.Errorf("%w: %w", errUnfitServer, err)
		}
		return err
	}
	cfg.BuildContextWatcherHandler = func(pc *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.DeadlineContextWatcherHandler{Conn: pc.Conn()}
	}
	cfg.OnNotice = func(pc *pgconn.PgConn, n *pgconn.Notice) {
		// The message is in the server's language, and its code is that of any warning.
		if n.Routine == "SyncRepWaitForLSN" {
			pc.CustomData()[unconfirmedKey] = true
		}
	}
	cfg.OnNotification = func(pc *pgconn.PgConn, n *pgconn.Notification) {
		if receive, ok := pc.CustomData()[receiverKey].(func(*pgconn.Notification)); ok {
			receive(n)
		}
	}
	return dialer{like}
}

func (d dialer) connect(ctx context.Context) (*conn, error) {
	cfg := d.like.ConnConfig.Copy()
	if d.like.BeforeConnect != nil {
		if err := d.like.BeforeConnect(ctx, cfg); err != nil {
			return nil, err
		}
	}
	pgxConn, err := connectFirst(ctx, byHost(cfg))
	if err != nil {
		return nil, err
	}

	c := &conn{Conn: pgxConn}
	c.close = func() {
		if d.like.BeforeClose != nil {
			d.like.BeforeClose(pgxConn)
		}
		hangUp(pgxConn)
	}
	preparing, cancel := context.WithTimeout(ctx, cfg.ConnectTimeout)
	defer cancel()
	pid := strconv.AppendUint(nil, uint64(c.PgConn().PID()), 10)
	res := c.PgConn().ExecParams(preparing, keepAliveSQL, [][]byte{pid}, nil, nil, nil).Read()
	if c.direct, err = len(res.Rows) > 0, res.Err; err == nil && d.like.AfterConnect != nil {
		err = d.like.AfterConnect(ctx, pgxConn)
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func hangUp(c *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), answerTime)
	defer cancel()
	_ = c.Close(ctx)
}

// byHost returns a configuration for each of cfg's hosts, with that host's fallbacks.
func byHost(cfg *pgx.ConnConfig) (hosts []*pgx.ConnConfig) {
	first := &pgconn.FallbackConfig{Host: cfg.Host, Port: cfg.Port, TLSConfig: cfg.TLSConfig}
	for _, way := range slices.Insert(slices.Clone(cfg.Fallbacks), 0, first) {
		if i := slices.IndexFunc(hosts, func(h *pgx.ConnConfig) bool { return h.Host == way.Host && h.Port == way.Port }); i >= 0 {
			hosts[i].Fallbacks = append(hosts[i].Fallbacks, way)
			continue
		}
		host := cfg.Copy()
		host.Host, host.Port, host.TLSConfig, host.Fallbacks = way.Host, way.Port, way.TLSConfig, nil
		hosts = append(hosts, host)
	}
	return hosts
}

// connectFirst tries hosts in order, and returns the first connection. The driver would
// wait out a silent host before it tried the next. Here a slow one races those after it.
func connectFirst(ctx context.Context, hosts []*pgx.ConnConfig) (first *pgx.Conn, _ error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type outcome struct {
		conn *pgx.Conn
		err  error
	}
	outcomes := make(chan outcome)
	var errs []error
	for pending := 0; pending > 0 || first == nil && len(hosts) > 0; {
		var slow <-chan time.Time
		if first == nil && len(hosts) > 0 {
			go func(host *pgx.ConnConfig) {
				c, err := pgx.ConnectConfig(ctx, host)
				outcomes <- outcome{c, err}
			}(hosts[0])
			pending, hosts, slow = pending+1, hosts[1:], time.After(nextHostTime)
		}
		select {
		case <-slow:
		case o := <-outcomes:
			switch pending--; {
			case o.err != nil:
				errs = append(errs, o.err)
			case first != nil:
				hangUp(o.conn)
			default:
				first = o.conn
				cancel()
			}
		}
	}
	if first == nil {
		return nil, errors.Join(errs...)
	}
	return first, nil
}
