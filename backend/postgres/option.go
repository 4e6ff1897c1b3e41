package postgres

import (
	"fmt"
	"math"
	"regexp"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/locker/locker/backend"
)

// Option configures a [Store], and names the schema for [Migrate] and [MigrateSQL].
type Option func(*config)

type config struct {
	schema       string
	guardTimeout time.Duration
	lockDelay    time.Duration
	maxConns     int
	runSQL       string // the statement that carries all requests
}

// WithSchema names the schema, exactly and without quotes: up to 63 ASCII
// letters, digits, underscores and hyphens. The default is "locker". Use one
// that holds nothing else. Locks in different schemas do not exclude each other.
func WithSchema(name string) Option {
	return func(c *config) { c.schema = name }
}

// WithGuardTimeout sets how long a guarded transaction may be idle, or leave rows
// unread, before the server ends it, so that a frozen process cannot keep a key for
// ever. The default is a minute. A shorter idle_in_transaction_session_timeout or
// tcp_user_timeout still applies.
func WithGuardTimeout(d time.Duration) Option {
	return func(c *config) { c.guardTimeout = d }
}

// WithLockDelay sets how long the store makes no new grant after a failover or a
// restore to a point in time, counted from when the first client saw it. The new
// server may lack the latest locks, and their holders need that time to stop.
//
// The default is 10 s. A holder that cannot reach the new server stops only when
// its lease ends, so the delay covers such holders if it is at least their TTL.
// Zero switches the delay off, and with it the heartbeats that tell holders of a
// failover.
func WithLockDelay(d time.Duration) Option {
	return func(c *config) { c.lockDelay = d }
}

// WithMaxConns limits the store's connections, including those that it is still
// making. The default is 8, and the least is 2. A store that only holds locks uses
// two, and a busy one makes more as it needs them.
//
// It has no effect on [NewSQL], whose connections are limited by the sql.DB.
func WithMaxConns(n int) Option {
	return func(c *config) { c.maxConns = n }
}

// schemaName admits nothing that could end a quoted name or a function's body.
var schemaName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,63}$`)

const maxGuardTimeout = math.MaxInt32 * time.Millisecond

func configure(opts []Option) (config, error) {
	c := config{schema: "locker", guardTimeout: time.Minute, lockDelay: 10 * time.Second, maxConns: 8}
	for _, opt := range opts {
		if opt == nil {
			return c, fmt.Errorf("%w: a nil option", backend.ErrInvalid)
		}
		opt(&c)
	}
	if !schemaName.MatchString(c.schema) || strings.HasPrefix(c.schema, "pg_") {
		return c, fmt.Errorf("%w: schema %.100q must be 1 to 63 ASCII letters, digits, underscores or hyphens, and not start with pg_",
			backend.ErrInvalid, c.schema)
	}
	if c.guardTimeout < time.Millisecond || c.guardTimeout > maxGuardTimeout {
		return c, fmt.Errorf("%w: a guard timeout of %v; it must be from 1 ms to 24 days", backend.ErrInvalid, c.guardTimeout)
	}
	if c.lockDelay < 0 {
		return c, fmt.Errorf("%w: a lock delay of %v; it must not be negative", backend.ErrInvalid, c.lockDelay)
	}
	if c.maxConns < 2 {
		return c, fmt.Errorf("%w: a limit of %d connections; a store needs 2, to get past one that has gone silent", backend.ErrInvalid, c.maxConns)
	}
	c.runSQL = "CALL " + c.quoted() + ".run($1)"
	return c, nil
}

// requestConns is how many connections ordinary requests may use at once. That leaves one
// each for renewals, heartbeats and the listener.
func (c *config) requestConns() int { return max(c.maxConns-3, 1) }

// quoted is the schema's name as SQL spells it. A name cannot be a parameter.
func (c *config) quoted() string { return pgx.Identifier{c.schema}.Sanitize() }
