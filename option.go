package locker

import (
	"fmt"
	"time"

	"github.com/locker/locker/internal/engine/clock"
)

const (
	defaultTTL     = 10 * time.Second
	defaultTimeout = 2 * time.Second
)

// Option configures a [Client]. If one is wrong, the client's calls return
// [ErrInvalid].
type Option func(*config)

type config struct {
	defaults   Request
	timeout    time.Duration
	middleware []Middleware
	reentrant  Middleware // nil if switched off
	retry      Middleware // nil if switched off
	hooks      []Hook
	turn       time.Duration
	machine    clock.Machine
	invalid    error
}

// WithDefaults applies the options to every call, before the call's own.
func WithDefaults(opts ...LockOption) Option {
	return func(c *config) {
		c.defaults = c.defaults.with(opts)
		c.defaults.modeSet = false
	}
}

// WithOperationTimeout limits each exchange with the store, and with it the
// time that [Lock.Unlock] and [Client.Close] take. The default is 2 seconds.
func WithOperationTimeout(d time.Duration) Option {
	return func(c *config) {
		if d <= 0 {
			c.invalid = invalid(fmt.Sprintf("operation timeout of %v; it must be positive", d))
			return
		}
		c.timeout = d
	}
}

// WithLocalHandOff lets a client that has won a key pass it among its own
// waiters, with no round trip, for up to turn. It then queues behind other
// clients. That makes a hot key far faster, and changes the order: clients take
// turns, and each serves its own waiters in order. A turn of 5 to 50 ms suits
// most uses, and 0, the default, is none. A quorum has no queue, so there a client
// that has used up its turn leaves the key free for half as long, up to a second.
//
// Each holder gets a larger fence, and its own context and events. Calls share a turn if
// they wait for one exclusive key with the same TTL and metadata. Those with
// [WithoutRenewal] or [WithMinHold], [Client.Once] and [Client.Resume] take no part and
// wait as usual. So does any call on a backend that cannot set fences aside.
func WithLocalHandOff(turn time.Duration) Option {
	return func(c *config) {
		c.turn = turn
		if turn < 0 || turn > maxTTL {
			c.invalid = invalid(fmt.Sprintf("turn of %v; it must be from 0 to a year", turn))
		}
	}
}

// WithMiddleware adds middleware, outermost first, around the client's own [Reentrant]
// and [Retry]. To put yours inside one of those two, drop that one with
// [WithoutReentrancy] or [WithoutRetry], and list it here before yours.
func WithMiddleware(middleware ...Middleware) Option {
	return func(c *config) { c.middleware = append(c.middleware, middleware...) }
}

// WithRetry sets the policy of the client's [Retry]. The default is
// ExponentialBackoff(100*time.Millisecond, time.Second).
func WithRetry(policy Backoff) Option {
	return func(c *config) { c.retry = Retry(policy) }
}

// WithoutRetry drops the client's [Retry], so that a call makes one attempt.
func WithoutRetry() Option {
	return func(c *config) { c.retry = nil }
}

// WithoutReentrancy drops the client's [Reentrant], so that a holder that asks
// for its key again waits like anyone else.
func WithoutReentrancy() Option {
	return func(c *config) { c.reentrant = nil }
}

// WithHook adds a hook. Hooks are called in the order in which they were added.
func WithHook(hook Hook) Option {
	return func(c *config) {
		if hook != nil {
			c.hooks = append(c.hooks, hook)
		}
	}
}
