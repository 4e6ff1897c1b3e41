package notices

import (
	"context"
	"sync"
	"time"
)

// connection is one call of [Transport.Serve]. The hub's mutex guards it.
type connection struct {
	hub   *Hub
	ctx   context.Context
	end   context.CancelCauseFunc
	tasks *sync.WaitGroup // Serve and the probes

	channels   map[string]*subscription
	gated      bool          // no probe has arrived on [Transport.Gate] yet
	unsent     chan []string // holds at most one list, of channels for Serve
	unanswered int           // subscriptions that the server has yet to answer
	waited     time.Duration // for the next of those answers
	age        time.Duration
}

// connect runs one connection until it fails, is given up or ctx ends, and returns
// the reason. Serve may return later, and closed is called then.
func (h *Hub) connect(ctx context.Context, tasks *sync.WaitGroup, closed func()) error {
	c := &connection{
		hub: h, tasks: tasks, gated: h.transport.Gate != "",
		channels: make(map[string]*subscription), unsent: make(chan []string, 1),
	}
	c.ctx, c.end = context.WithCancelCause(ctx)
	h.mu.Lock()
	if ctx.Err() == nil { // otherwise any listeners are new, and have their own maintain
		h.current = c
		c.requestAll()
	}
	h.mu.Unlock()
	defer c.locked(func() {
		for channel := range c.channels {
			c.set(channel, requested)
		}
		h.current = nil
	})

	tasks.Go(func() {
		defer closed()
		c.end(h.transport.Serve(c.ctx, c.unsent, c.answer, c.message))
	})
	for reviews := time.Tick(reviewTime); ; {
		select {
		case <-reviews:
			c.locked(c.review)
		case <-c.ctx.Done():
			return context.Cause(c.ctx)
		}
	}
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
	if c.gated {
		c.request(c.hub.transport.Gate)
		return
	}
	for channel := range c.hub.listeners {
		c.request(channel)
	}
}

// request has the transport subscribe to a channel, perhaps not for the first time.
func (c *connection) request(channel string) {
	if c.channels[channel] == nil {
		c.channels[channel] = new(subscription)
	}
	c.unanswered++
	select {
	case earlier := <-c.unsent:
		c.unsent <- append(earlier, channel)
	default:
		c.unsent <- []string{channel}
	}
}

func (c *connection) answer(channel string, err error) {
	c.locked(func() {
		c.unanswered, c.waited = max(c.unanswered-1, 0), 0
		switch sub := c.channels[channel]; {
		case err != nil && !c.hub.transport.Refused(err):
			c.end(err)
		case err != nil || sub == nil || sub.state != requested: // a refusal or a ping
		case c.gated:
			c.set(channel, probed)
			c.probe(channel)
		default:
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
