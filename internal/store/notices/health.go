package notices

import (
	"context"
	"errors"
	"time"
)

// Ages are counted in reviews, not read from the clock. A pause of this process
// therefore does not look like a silent server.
const (
	reviewTime = time.Second
	// answerTime is how long the server has to answer a subscription.
	answerTime = 4 * time.Second
	// quietTime is how long a checked channel may be quiet before it is probed.
	quietTime = 4 * time.Second
	// deafTime is how long a channel may be deaf before the connection is replaced.
	deafTime = 2 * time.Second
	// unusedTime is the longest that an unused channel stays subscribed.
	unusedTime = 30 * time.Second
)

// errGateShut ends a connection on which no probe has ever arrived.
var errGateShut = errors.New("notices: the connection delivers nothing")

// state is how well one channel is heard on one connection.
//
//	requested → hearing    the server confirms the subscription (the gate goes to probed)
//	hearing   → probed     it has been checked, and quiet for quietTime
//	probed    → deaf       the probe has not arrived by the next review
//	deaf      → (the end)  nor have further probes, for deafTime
//	probed    → muted      the server refuses the probe; also from deaf
//	any       → hearing    a message arrives
//	any       → requested  the connection ends
type state int

const (
	requested state = iota
	hearing
	probed
	deaf
	muted // probed again after each quietTime, on the same connection
)

func (s state) hears() bool { return s == hearing || s == probed }

// subscription is one channel on one connection.
type subscription struct {
	state   state
	age     time.Duration // since the state was last set
	checked bool          // by [Hub.Check], since the last probe
}

// set gives a channel a state, and tells its listeners if they begin or cease to hear.
func (c *connection) set(channel string, to state) {
	sub := c.channels[channel]
	if to.hears() != sub.state.hears() {
		for l := range c.hub.listeners[channel] {
			l.hearing(to.hears())
		}
	}
	sub.state, sub.age = to, 0
}

// probe sends a probe to a channel, and mutes the channel if the server refuses it.
func (c *connection) probe(channel string) {
	c.channels[channel].checked = false
	c.tasks.Go(func() {
		ctx, cancel := context.WithTimeout(c.ctx, deafTime)
		defer cancel()
		if err := c.hub.transport.Probe(ctx, channel); err == nil || !c.hub.transport.Refused(err) {
			return
		}
		c.locked(func() {
			if sub := c.channels[channel]; sub != nil && (sub.state == probed || sub.state == deaf) {
				c.set(channel, muted)
			}
		})
	})
}

// review replaces a connection that has unused channels or has gone silent, which
// client libraries notice late or never. It also sends the pings and probes.
func (c *connection) review() {
	c.age += reviewTime
	if c.unanswered > 0 {
		c.waited += reviewTime
	}
	unused, ping := 0, c.unanswered == 0 && c.age%c.hub.transport.Ping < reviewTime
	for channel, sub := range c.channels {
		if c.hub.listeners[channel] == nil && channel != c.hub.transport.Gate {
			unused++
		} else if ping && (sub.state == requested || c.unanswered == 0) {
			c.request(channel) // each refused channel, and at least one as the ping
		}
		c.reviewProbes(channel, sub)
	}
	// A new connection interrupts every listener, so a few unused channels can wait.
	wasteful := unused >= len(c.hub.listeners) && c.age >= maxPause || unused > 0 && c.age >= unusedTime
	if wasteful || c.waited >= max(answerTime, c.hub.transport.Patience) {
		c.end(nil)
	}
}

// reviewProbes finds a connection that answers but delivers nothing, such as one to
// a master that has been replaced.
func (c *connection) reviewProbes(channel string, sub *subscription) {
	sub.age += reviewTime
	due := sub.checked && sub.age >= quietTime
	switch {
	case sub.state == hearing && due:
		c.set(channel, probed)
		c.probe(channel)
	case sub.state == muted && due:
		c.set(channel, muted)
		c.probe(channel)
	case sub.state == probed:
		c.set(channel, deaf)
		c.probe(channel)
	case sub.state == deaf && sub.age < deafTime:
		c.probe(channel)
	case sub.state == deaf && c.gated:
		c.end(errGateShut)
	case sub.state == deaf:
		c.end(nil)
	}
}
