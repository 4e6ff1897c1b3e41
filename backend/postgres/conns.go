package postgres

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
)

const (
	// Each lane has a share of the connections, so that none waits for another's. Few
	// are in use at once as a rule, and the others get past those that hang.
	requestConns   = 4
	renewalConns   = 2
	heartbeatConns = 2
	maxConns       = requestConns + renewalConns + heartbeatConns + 2 // one advances due keys, and one probes the listener

	// connectTimeout, for a pool that sets none, moves on from a silent host.
	connectTimeout = 5 * time.Second
	// nextHostTimeout bounds that where there is another host to try. A holder must
	// find the new primary, and learn of a loss, before the lock delay is over.
	nextHostTimeout = 2 * time.Second
)

// Keys of [pgconn.PgConn.CustomData].
const (
	unconfirmedKey = "locker.unconfirmed" // present once a commit gave up on its standby
	receiverKey    = "locker.receiver"    // a func(*pgconn.Notification)
)

// conns are the store's own connections, so that an application that has used up
// its pool does not lose its locks.
type conns struct {
	config *config
	pool   *pgxpool.Pool
	resets atomic.Uint64 // of the pool
}

// newConns connects as the application's pool does, when it first needs to.
func newConns(like *pgxpool.Pool, c *config) (*conns, error) {
	cfg := like.Config()
	cfg.MinConns, cfg.MinIdleConns, cfg.MaxConns = 0, 0, maxConns
	// These hooks prepare a connection for one of the application's requests.
	cfg.PrepareConn, cfg.BeforeAcquire, cfg.AfterRelease = nil, nil, nil //nolint:staticcheck // the pool may still use BeforeAcquire
	// A stale connection costs a resend. A ping would cost every renewal a trip.
	cfg.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }

	conn := cfg.ConnConfig
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, connectTimeout)
	if slices.ContainsFunc(conn.Fallbacks, func(f *pgconn.FallbackConfig) bool { return f.Host != conn.Host || f.Port != conn.Port }) {
		conn.ConnectTimeout = min(conn.ConnectTimeout, nextHostTimeout)
	}
	if conn.ValidateConnect == nil {
		conn.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite // finds the primary among several hosts
	}
	conn.BuildContextWatcherHandler = func(pc *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.DeadlineContextWatcherHandler{Conn: pc.Conn()}
	}
	conn.OnNotice = func(pc *pgconn.PgConn, n *pgconn.Notice) {
		// The message is in the server's language, and its code is that of any warning.
		if n.Routine == "SyncRepWaitForLSN" {
			pc.CustomData()[unconfirmedKey] = true
		}
	}
	conn.OnNotification = func(pc *pgconn.PgConn, n *pgconn.Notification) {
		if receive, ok := pc.CustomData()[receiverKey].(func(*pgconn.Notification)); ok {
			receive(n)
		}
	}
	pool, err := pgxpool.NewWithConfig(context.Background(), cfg)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", backend.ErrInvalid, err)
	}
	return &conns{config: c, pool: pool}, nil
}

func (c *conns) acquire(ctx context.Context) (*pgxpool.Conn, error) {
	conn, err := c.pool.Acquire(ctx)
	if err == nil {
		return conn, nil
	}
	if err = c.config.classify(err); rpc.InDoubt(err) {
		err = fmt.Errorf("%w: %w", backend.ErrNotApplied, err)
	}
	return nil, err
}

// query runs a statement that takes one parameter and gives one value. It uses
// the unnamed statement, in one round trip, so it works through any pooler.
//
// The wait for a connection may take timeout, and then so may the statement. One
// that had only the rest would often cost the connection that was just made.
func (c *conns) query(ctx context.Context, timeout time.Duration, sql string, param []byte) ([]byte, error) {
	connecting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := c.acquire(connecting)
	if err != nil {
		return nil, err
	}
	ctx, cancel = context.WithTimeout(ctx, timeout)
	defer cancel()

	pc, resets := conn.Conn().PgConn(), c.resets.Load()
	res := pc.ExecParams(ctx, sql, [][]byte{param}, nil, nil, nil).Read()
	if pc.IsClosed() || sqlState(res.Err) == readOnlyTransaction {
		// The others are as stale, or lead to the same demoted primary. Those that
		// were made since another statement found that out are not.
		if c.resets.CompareAndSwap(resets, resets+1) {
			c.pool.Reset()
		}
		// The pool would keep this one's room until a server that may be gone has answered.
		_ = conn.Hijack().Close(ctx)
		return nil, c.config.classify(res.Err)
	}
	defer conn.Release()

	_, unconfirmed := pc.CustomData()[unconfirmedKey]
	delete(pc.CustomData(), unconfirmedKey)
	switch {
	case res.Err != nil:
		return nil, c.config.classify(res.Err)
	case unconfirmed:
		return nil, errUnconfirmed
	case len(res.Rows) != 1 || len(res.Rows[0]) != 1:
		return nil, fmt.Errorf("postgres: %d rows in answer to %s", len(res.Rows), sql)
	}
	return res.Rows[0][0], nil
}
