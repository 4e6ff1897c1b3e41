package locker

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/locker/locker/internal/engine/lease"
)

// maxReportDelay is how long the event of a successful renewal may wait for the
// hooks before it is dropped.
const maxReportDelay = time.Second

func (c *Client) emit(ctx context.Context, e Event) {
	for _, hook := range c.hooks {
		hook(ctx, e)
	}
}

func (c *Client) emitFail(ctx context.Context, req *Request, err error) {
	e := Event{Kind: EventFail, ID: req.id, Metadata: req.Metadata, Wait: time.Since(req.start), Err: err}
	if len(req.Keys) > 0 {
		e.Key = req.Keys[0]
	}
	c.emit(ctx, e)
}

// reporter tells the hooks of one grant, in order. The engine only posts events
// to it, and it keeps the latest of each sort, so hooks that fall behind cost
// neither time nor unbounded memory. It is nil if the client has no hooks.
type reporter struct {
	client  *Client
	ctx     context.Context
	grant   Event
	granted time.Time

	mu         sync.Mutex
	posted     *posted
	ended      bool    // the last event has been posted
	delivering *posted // the last that was taken from posted
}

// posted is a grant's events that the hooks have yet to hear, in their order.
type posted struct {
	failure, renewal, loss Event
	heard                  chan struct{} // closed when the hooks have heard them
	overtaken              atomic.Bool   // later events have stopped waiting for heard
}

// newReporter emits EventGrant, and returns the reporter for the later events of that
// grant.
func (c *Client) newReporter(ctx context.Context, req *Request, key string, fence int64) *reporter {
	if len(c.hooks) == 0 {
		return nil
	}
	now := time.Now()
	r := &reporter{client: c, ctx: ctx, granted: now, grant: Event{
		Kind: EventGrant, ID: req.id, Key: key, Metadata: req.Metadata, Wait: now.Sub(req.start), Fence: fence,
	}}
	c.emit(ctx, r.grant)
	return r
}

func (r *reporter) event(kind EventKind, err error) Event {
	e := r.grant
	e.Kind, e.Hold, e.Err = kind, time.Since(r.granted), err
	return e
}

// post leaves the event of a renewal or a loss to the client's goroutine.
func (r *reporter) post(kind EventKind, late time.Duration, err error) {
	if r == nil {
		return
	}
	e := r.event(kind, err)
	e.Late = late
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended {
		return
	}
	if r.posted == nil || kind == EventLoss {
		r.client.reports.add(r, kind == EventLoss)
	}
	if r.posted == nil {
		r.posted = &posted{heard: make(chan struct{})}
	}
	switch {
	case kind == EventLoss:
		r.posted.loss, r.ended = e, true
	case err != nil:
		r.posted.failure, r.posted.renewal = e, Event{}
	default:
		r.posted.renewal = e
	}
}

// emit has the hooks hear an event now, unless the grant has had its last one.
// Any event but a renewal's is the last.
func (r *reporter) emit(kind EventKind, err error) {
	if r == nil {
		return
	}
	r.mu.Lock()
	ended := r.ended
	r.ended = ended || kind != EventRenew
	r.mu.Unlock()
	r.deliver()
	if !ended {
		r.client.emit(r.ctx, r.event(kind, err))
	}
}

// deliver returns when the hooks have heard all that was posted. If another goroutine is
// delivering earlier events, deliver waits for it: up to the operation timeout if they
// include a loss, and otherwise only a moment.
func (r *reporter) deliver() {
	if r == nil {
		return
	}
	r.mu.Lock()
	events, earlier := r.posted, r.delivering
	if events != nil {
		defer close(events.heard)
		r.posted, r.delivering = nil, events
	}
	r.mu.Unlock()

	if earlier != nil {
		patience := lease.Grace
		if earlier.loss.Kind != 0 {
			patience = r.client.timeout
		}
		select {
		case <-earlier.heard:
		case <-time.After(patience):
			earlier.overtaken.Store(true)
		}
	}
	if events == nil {
		return
	}
	if time.Since(r.granted)-events.renewal.Hold > maxReportDelay {
		events.renewal = Event{}
	}
	for _, e := range [...]Event{events.failure, events.renewal, events.loss} {
		if e.Kind == EventLoss || e.Kind == EventRenew && !events.overtaken.Load() {
			r.client.emit(r.ctx, e)
		}
	}
}

// reportQueue has the reporters with posted events, losses first. One goroutine
// runs while there are any.
type reportQueue struct {
	mu               sync.Mutex
	losses, renewals []*reporter
	running          bool
}

func (q *reportQueue) add(r *reporter, loss bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if loss {
		q.losses = append(q.losses, r)
	} else {
		q.renewals = append(q.renewals, r)
	}
	if life := r.client.life; !q.running && life.Running.Err() == nil {
		q.running = true
		life.Go(func() {
			for r := q.next(life.Running); r != nil; r = q.next(life.Running) {
				r.deliver()
			}
		})
	}
}

// next returns nil if the goroutine is to stop.
func (q *reportQueue) next(running context.Context) *reporter {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, list := range [...]*[]*reporter{&q.losses, &q.renewals} {
		if len(*list) > 0 && running.Err() == nil {
			r := (*list)[0]
			(*list)[0], *list = nil, (*list)[1:]
			return r
		}
	}
	q.running = false
	return nil
}

// deliverLosses delivers the losses that are still queued, and drops the renewals. Close
// calls it once the goroutine has been told to stop.
func (q *reportQueue) deliverLosses() {
	q.mu.Lock()
	losses := q.losses
	q.losses, q.renewals = nil, nil
	q.mu.Unlock()
	for _, r := range losses {
		r.deliver()
	}
}
