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

// The reasons for which the hub gives up a connection.
var (
	errSilent   = errors.New("notices: the server does not answer")
	errDeaf     = errors.New("notices: probes no longer arrive")
	errGateShut = errors.New("notices: no probe has ever arrived")
	errUnused   = errors.New("notices: the connection has channels that nobody listens to")
)

// state is how well one channel is heard on one connection.
//
//	requested → hearing    the server confirms the subscription (the gate goes to probed)
//	hearing   → probed     it has been checked, and quiet for quietTime
//	probed    → deaf       the probe has not arrived by the next review
//	deaf      → (the end)  nor have further probes, for deafTime
//	probed    → muted      the server refuses the probe; also from deaf
//	any       → hearing    a message arrives
//	any       → requested  the server refuses the subscription, or the connection ends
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
	pending bool          // no answer has named the channel since it was last requested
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

// review does all that depends on time. It returns the channels to unsubscribe from.
func (c *connection) review() (drop []string) {
	c.locked(func() {
		c.age += reviewTime
		drop = c.dropUnused()
		c.reviewAnswers()
		for channel, sub := range c.channels {
			c.reviewProbes(channel, sub)
		}
	})
	return drop
}

func (c *connection) dropUnused() (unused []string) {
	for channel, sub := range c.channels {
		// A refusal may name no channel, so pending can outlast the answers.
		answered := !sub.pending || c.unanswered == 0
		if answered && c.hub.listeners[channel] == nil && channel != c.hub.transport.Gate {
			unused = append(unused, channel)
		}
	}
	if c.hub.transport.Unsubscribes {
		for _, channel := range unused {
			delete(c.channels, channel)
		}
		return unused
	}
	// A new connection interrupts every listener, so a few unused channels can wait.
	if len(unused) > 0 && c.age >= unusedTime || 2*len(unused) >= len(c.channels) && c.age >= maxPause {
		c.end(errUnused)
	}
	return nil
}

// reviewAnswers finds a silent connection, which client libraries notice late or never.
func (c *connection) reviewAnswers() {
	if c.unanswered > 0 {
		c.waited += reviewTime
		if c.waited >= answerTime {
			c.end(errSilent)
		}
		return
	}
	if c.age%c.hub.transport.Ping >= reviewTime {
		return
	}
	// Request each refused channel again, and at least one channel as a ping.
	for channel, sub := range c.channels {
		if sub.state == requested || c.unanswered == 0 {
			c.request(channel)
		}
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
		c.end(errDeaf)
	}
}
