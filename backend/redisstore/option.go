package redisstore

import (
	"fmt"
	"strings"
	"time"

	"github.com/locker/locker/backend"
)

// Option configures a [Store].
type Option func(*config)

type config struct {
	prefix   string
	delay    time.Duration
	replicas int
	polling  bool
	sharded  bool
	invalid  error
}

// WithPrefix puts prefix before every key and channel. There is none by
// default. All who share a lock must use the same prefix, or they queue apart.
//
// A "{" in the prefix must begin a whole hash tag, as in "{app}:", and on a
// Cluster that puts all locks in one slot.
func WithPrefix(prefix string) Option {
	return func(c *config) {
		c.prefix = prefix
		if _, tagged := hashTag(prefix); !tagged && strings.Contains(prefix, "{") {
			c.invalid = fmt.Errorf("%w: the first { of prefix %q must begin a hash tag such as {app}", backend.ErrInvalid, prefix)
		}
	}
}

// WithLockDelay sets how long a server that may have forgotten leases, by a restart
// or a failover, makes no new grant. The default is 10 s, like the default TTL. A
// longer TTL needs as long a delay only for a holder that is cut off meanwhile,
// since the others learn of the loss within about a second. All who share a lock
// should use the same delay.
//
// Zero switches the delay off, and with it the heartbeats and the protection from
// eviction. A server that loses data can then give a held key to a second caller.
func WithLockDelay(d time.Duration) Option {
	return func(c *config) {
		c.delay = d
		if d < 0 || d > maxLockDelay {
			c.invalid = fmt.Errorf("%w: a lock delay of %v; it must be from 0 to a year", backend.ErrInvalid, d)
		}
	}
}

// WithReplicas makes a grant, a renewal or the record of Once count only when n
// replicas have confirmed it, so that it survives a failover to one of them.
// A failover then needs no lock delay, though a restart still does.
//
// A grant that they do not confirm within a second is rolled back and fails as
// unavailable. A renewal that they do not confirm leaves the holder's deadline
// where it was. A plain release does not wait for them.
func WithReplicas(n int) Option {
	return func(c *config) {
		c.replicas = n
		if n < 0 {
			c.invalid = fmt.Errorf("%w: %d replicas; the number must not be negative", backend.ErrInvalid, n)
		}
	}
}

// WithPolling makes waiters poll instead of subscribing to wake-ups. They keep
// their places in the queue, but a hand-off takes up to about 100 ms. Waiters
// also poll, without this option, whenever the subscription is refused or down.
func WithPolling() Option {
	return func(c *config) { c.polling = true }
}

// WithSharding keeps each script to the keys of one Cluster slot. Use it with a
// plain client whose server or proxy enforces slots; a Cluster client implies
// it. It is slower, since fewer operations can share a script.
//
// Behind a proxy that spreads scripts over several servers and does not enforce
// slots, such as twemproxy, every call is [backend.ErrRefused]. Leave it out there.
func WithSharding() Option {
	return func(c *config) { c.sharded = true }
}
