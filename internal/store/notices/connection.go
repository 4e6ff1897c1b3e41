package notices

import (
	"context"
	"sync"
	"time"
)

// connection is the hub's record of one call of [Transport.Serve]. The hub's mutex
// guards it.
type connection struct {
	hub   *Hub
	ctx   context.Context
	end   context.CancelCauseFunc
	tasks *sync.WaitGroup // Serve and the probes

	channels map[string]*subscription
	gated    bool          // no probe has arrived on [Transport.Gate] yet
	unsent   []string      // channels to subscribe to
	more     chan struct{} // signals that unsent has grown

	age        time.Duration
	unanswered int           // subscriptions that the server has yet to answer
	waited     time.Duration // for the next of those answers
}

// connect runs one connection until it fails, is given up or ctx ends, and returns
// the reason. Serve may return later, and closed is called then.
func (h *Hub) connect(ctx context.Context, tasks *sync.WaitGroup, closed func()) error {
	c := &connection{hub: h, tasks: tasks, channels: make(map[string]*subscription), more: make(chan struct{}, 1)}
	c.ctx, c.end = context.WithCancelCause(ctx)
	c.begin()
	defer c.finish()

	subscribe, unsubscribe := make(chan []string), make(chan []string)
	tasks.Go(func() {
		defer closed()
		c.end(h.transport.Serve(c.ctx, Line{Subscribe: subscribe, Unsubscribe: unsubscribe, Answer: c.answer, Message: c.message}))
	})
	reviews := time.NewTicker(reviewTime)
	defer reviews.Stop()
	var add, drop []string
	for {
		// Drops go first, because a dropped channel may have been requested again since.
		out, next := subscribe, &add
		if len(drop) > 0 {
			out, next = unsubscribe, &drop
		} else if len(add) == 0 {
			out = nil
		}
		select {
		case out <- *next:
			*next = nil
		case <-c.more:
			h.mu.Lock()
			add, c.unsent = append(add, c.unsent...), nil
			h.mu.Unlock()
		case <-reviews.C:
			drop = append(drop, c.review()...)
		case <-c.ctx.Done():
			return context.Cause(c.ctx)
		}
	}
}

// begin makes c the hub's connection, and requests its first channels.
func (c *connection) begin() {
	c.hub.mu.Lock()
	defer c.hub.mu.Unlock()
	if c.ctx.Err() != nil {
		return // the last listener has left, and any new ones have their own maintain
	}
	c.hub.current, c.gated = c, c.hub.transport.Gate != ""
	if c.gated {
		c.request(c.hub.transport.Gate)
	} else {
		c.requestAll()
	}
}

// finish tells the listeners that they no longer hear.
func (c *connection) finish() {
	c.locked(func() {
		for channel := range c.channels {
			c.set(channel, requested)
		}
		c.hub.current = nil
	})
}

// locked runs f under the hub's mutex, unless the hub has moved on from c.
func (c *connection) locked(f func()) {
	c.hub.mu.Lock()
	defer c.hub.mu.Unlock()
	if c.hub.current == c {
		f()
	}
}

func (c *connection) requestAll() {
	for channel := range c.hub.listeners {
		c.request(channel)
	}
}

// request has the transport subscribe to a channel, perhaps not for the first time.
func (c *connection) request(channel string) {
	if c.channels[channel] == nil {
		c.channels[channel] = new(subscription)
	}
	c.channels[channel].pending = true
	c.unanswered++
	c.unsent = append(c.unsent, channel)
	signal(c.more)
}

func (c *connection) answer(channel string, err error) {
	c.locked(func() {
		c.unanswered, c.waited = max(c.unanswered-1, 0), 0
		if err != nil && !c.hub.transport.Refused(err) {
			c.end(err)
			return
		}
		sub := c.channels[channel]
		if sub == nil {
			return
		}
		sub.pending = false
		switch {
		case err != nil:
			c.set(channel, requested)
		case sub.state == requested && c.gated:
			c.set(channel, probed)
			c.probe(channel)
		case sub.state == requested:
			c.set(channel, hearing)
			sub.age = quietTime // nothing has arrived yet, so the first probe need not wait
		}
	})
}

func (c *connection) message(channel, payload string) {
	c.locked(func() {
		if c.channels[channel] == nil {
			return
		}
		c.set(channel, hearing)
		if c.gated {
			c.gated = false
			c.requestAll()
		}
		for l := range c.hub.listeners[channel] {
			l.message(payload)
		}
	})
}

// signal leaves a signal in a channel of capacity 1, unless one is waiting there.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
