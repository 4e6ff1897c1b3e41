package sqlstore

import (
	"fmt"
	"time"

	"github.com/locker/locker/backend"
)

// Option configures a [Store]. SQLite needs none, and ignores these.
type Option func(*config)

type config struct {
	lockDelay    time.Duration
	guardTimeout time.Duration
}

// WithLockDelay sets how long the store makes no new grant after a failover, or after the
// restart of a server that does not put every commit on disk. The server may then lack the latest
// locks, and their holders need time to stop. The delay counts from when the first client saw
// the failover or the restart.
//
// The default is 10 s. A holder that cannot reach the server stops only when its lease ends, so
// the delay covers such holders if it is at least their TTL. Zero switches the delay off.
func WithLockDelay(d time.Duration) Option {
	return func(c *config) { c.lockDelay = d }
}

// WithGuardTimeout sets how long a guarded transaction may be idle before MariaDB ends it, so
// that a frozen process cannot keep a key for ever. The default is a minute, and it is rounded up
// to whole seconds.
//
// MariaDB has this limit only for a session, so it stays on the transaction's connection, and
// applies to later transactions there. Zero leaves the session alone. MySQL has no such limit.
func WithGuardTimeout(d time.Duration) Option {
	return func(c *config) { c.guardTimeout = d }
}

const maxGuardTimeout = 365 * 24 * time.Hour

func configure(opts []Option) (config, error) {
	c := config{lockDelay: 10 * time.Second, guardTimeout: time.Minute}
	for _, opt := range opts {
		if opt == nil {
			return c, fmt.Errorf("%w: a nil option", backend.ErrInvalid)
		}
		opt(&c)
	}
	if c.lockDelay < 0 {
		return c, fmt.Errorf("%w: a lock delay of %v; it must not be negative", backend.ErrInvalid, c.lockDelay)
	}
	if c.guardTimeout < 0 || c.guardTimeout > maxGuardTimeout {
		return c, fmt.Errorf("%w: a guard timeout of %v; it must be from 0 to a year", backend.ErrInvalid, c.guardTimeout)
	}
	return c, nil
}
