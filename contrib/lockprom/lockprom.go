// Package lockprom exports what a [locker.Client] does as Prometheus metrics.
//
//	lock_acquire_duration_seconds  histogram  calls for a lock, by result: ok or failed
//	lock_hold_duration_seconds     histogram  from a key's grant to its release, loss or detaching
//	lock_renewal_delay_seconds     histogram  from when a renewal fell due until it succeeded
//	lock_wait_queue_size           gauge      calls of this process that are waiting
//	lock_held                      gauge      keys that this process holds
//	lock_longest_hold_seconds      gauge      the age of the oldest of those holds
//	lock_retries_total             counter    attempts after a call's first
//	lock_failures_total            counter    failed calls, by cause; see [locker.Event.Outcome]
//	lock_renewal_failures_total    counter    failed renewals and extensions
//	lock_release_failures_total    counter    failed releases
//	lock_store_errors_total        counter    attempts, renewals and releases that found the store unavailable
//	lock_delays_total              counter    calls that a lock delay held back, by cause: restart, failover, startup or other
//	lock_lost_total                counter    leases that did not last
//
// Each metric has the label group, which is "other" unless [WithGroups] says otherwise. A
// key is never a label. Every series exists from the start, so that PromQL's rate and
// increase see the first failure.
//
// The package's directory has alert rules in alerts.yml, a Grafana dashboard in
// dashboard.json, and a program to try them on in example.
package lockprom

import (
	"context"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/locker/locker"
)

const (
	otherGroup = "other"
	// maxGroups is low because a group costs about a hundred series in every process.
	maxGroups = 32
)

// Option configures [New].
type Option func(*config)

type config struct {
	groupOf func(key string) string
	names   []string
}

// WithGroups splits the metrics into at most 32 named groups. A key belongs to the group
// that groupOf returns if that is one of names, and to "other" if not, so no mistake in
// groupOf can add a series.
//
// groupOf is called concurrently, for each event. It must always give the same
// answer for a key, or the gauges will drift.
func WithGroups(groupOf func(key string) string, names ...string) Option {
	return func(c *config) { c.groupOf, c.names = groupOf, names }
}

func (c *config) validate() error {
	switch {
	case c.groupOf == nil:
		return errors.New("the function of WithGroups is nil")
	case len(c.names) == 0 || len(c.names) > maxGroups:
		return fmt.Errorf("%d group names; WithGroups takes 1 to %d", len(c.names), maxGroups)
	}
	for _, name := range c.names {
		if name == "" || !utf8.ValidString(name) {
			return fmt.Errorf("group name %q; it must be valid UTF-8 and not empty", name)
		}
	}
	return nil
}

// New registers the metrics with reg, and returns the hook that feeds them, for
// [locker.WithHook]. After an error nothing is registered.
//
// Several clients may share the hook. To tell them apart, call New for each
// with a registerer from [prometheus.WrapRegistererWith].
func New(reg prometheus.Registerer, opts ...Option) (locker.Hook, error) {
	if reg == nil {
		return nil, errors.New("lockprom: the registerer is nil")
	}
	c := config{groupOf: func(string) string { return otherGroup }, names: []string{otherGroup}}
	for _, opt := range opts {
		opt(&c)
	}
	if err := c.validate(); err != nil {
		return nil, fmt.Errorf("lockprom: %w", err)
	}

	m := newMetrics()
	other := m.group(otherGroup)
	groups := map[string]*group{otherGroup: other}
	for _, name := range c.names {
		if groups[name] == nil {
			groups[name] = m.group(name)
		}
	}
	if err := reg.Register(m); err != nil {
		return nil, fmt.Errorf("lockprom: %w", err)
	}
	return func(_ context.Context, e locker.Event) {
		g, ok := groups[c.groupOf(e.Key)]
		if !ok {
			g = other
		}
		g.observe(e)
	}, nil
}
