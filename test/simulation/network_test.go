package simulation

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/locker/locker/backend"
)

var errConnection = errors.New("the connection failed")

// link is the network between one client and one node. It is that client's backend.
type link struct {
	*history
	client, index int
	node          *node

	mu     sync.Mutex
	counts map[string]int // of messages, by subject
}

// dice returns the dice that decide the fate of the next message on a subject. Tokens and
// addresses are random, so a subject must not include them.
func (l *link) dice(subject string) dice {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.counts[subject]++
	return newDice(l.seed, l.client, l.index, subject, l.counts[subject])
}

func (l *link) suffers(kind faultKind) bool {
	now := l.now()
	return l.anyFault(func(f fault) bool {
		return f.kind == kind && f.has(now) && f.hits(l.client) && (f.node == all || f.node == l.index)
	})
}

// carry takes a message across, in either direction, and calls arrive for each copy
// that gets there. It reports whether any will.
func (l *link) carry(d dice, arrive func()) bool {
	delay := d.between(l.latency-l.jitter, l.latency)
	if l.suffers(cut) || l.suffers(kill) {
		return false
	}
	if l.suffers(slow) {
		delay += d.between(0, slowDelay)
	}
	if l.suffers(lossy) {
		switch d.IntN(10) {
		case 0, 1:
			return false
		case 2:
			delay += d.between(0, lateDelay)
		case 3:
			time.AfterFunc(delay+d.between(0, pick(d, l.latency, lateDelay)), arrive)
		}
	}
	time.AfterFunc(delay, arrive)
	return true
}

// operation is a request as a store runs it.
type operation[Req, Res any] func(store backend.Backend, ctx context.Context, req Req) (Res, error)

// send starts a request, and calls done once: with the first reply, or with an error
// if a message is lost. A request that is on its way runs even if ctx ends.
func send[Req, Res any](ctx context.Context, l *link, op operation[Req, Res], key string, req Req, done func(Res, error)) {
	var none Res
	if err := ctx.Err(); err != nil {
		done(none, fmt.Errorf("%w: %w", backend.ErrNotApplied, err))
		return
	}
	l.countRequest(l.client)
	d := l.dice(fmt.Sprintf("%T %s", req, key))
	// Separate dice, since the request may arrive while this goroutine still runs.
	back, noticed := newDice(d.Uint64()), pick(d, 2*l.latency, 3*second)
	var first sync.Once
	fail := func() {
		time.AfterFunc(noticed, func() { first.Do(func() { done(none, errConnection) }) })
	}
	run := func(store backend.Backend) {
		res, err := op(store, context.Background(), req)
		m := message{client: l.client, node: l.index, key: key, req: req, res: res, err: err}
		if m.lost = !l.carry(back, func() { first.Do(func() { done(res, err) }) }); m.lost {
			fail()
		}
		l.record(m)
	}
	var lag time.Duration
	if _, ok := any(req).(backend.AcquireRequest); ok && l.suffers(backlog) {
		lag = slowDelay
	}
	arrive := func() {
		time.Sleep(lag)
		l.node.serve(run)
	}
	if !l.carry(d, arrive) {
		fail()
	}
}

// roundTrip is send for a caller that waits, but no longer than ctx lasts.
func roundTrip[Req, Res any](ctx context.Context, l *link, op operation[Req, Res], key string, req Req) (none Res, _ error) {
	var res Res
	done := make(chan error, 1)
	send(ctx, l, op, key, req, func(r Res, err error) {
		res = r
		done <- err
	})
	select {
	case err := <-done:
		return res, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

func extend(store backend.Backend, ctx context.Context, req backend.ExtendRequest) (struct{}, error) { //nolint:revive // it has the form of a method
	return struct{}{}, store.Extend(ctx, req)
}

func (l *link) Acquire(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	return roundTrip(ctx, l, backend.Backend.Acquire, req.Key, req)
}

func (l *link) Extend(ctx context.Context, req backend.ExtendRequest) error {
	_, err := roundTrip(ctx, l, extend, req.Key, req)
	return err
}

func (l *link) Release(ctx context.Context, req backend.ReleaseRequest) error {
	_, err := roundTrip(ctx, l, func(store backend.Backend, ctx context.Context, req backend.ReleaseRequest) (struct{}, error) {
		return struct{}{}, store.Release(ctx, req)
	}, req.Key, req)
	return err
}

func (l *link) reserve(ctx context.Context, req backend.ReserveRequest) (int64, error) {
	return roundTrip(ctx, l, func(store backend.Backend, ctx context.Context, req backend.ReserveRequest) (int64, error) {
		return store.Features().Reserve(ctx, req)
	}, req.Key, req)
}

func (l *link) acquireAll(ctx context.Context, reqs []backend.AcquireRequest, done func(int, backend.AcquireResult, error)) {
	for i, req := range reqs {
		send(ctx, l, backend.Backend.Acquire, req.Key, req, func(res backend.AcquireResult, err error) { done(i, res, err) })
	}
}

func (l *link) extendAll(ctx context.Context, reqs []backend.ExtendRequest, done func(int, error)) {
	for i, req := range reqs {
		send(ctx, l, extend, req.Key, req, func(_ struct{}, err error) { done(i, err) })
	}
}

func (l *link) inspect(ctx context.Context, req backend.InspectRequest) (backend.State, error) {
	return roundTrip(ctx, l, func(store backend.Backend, ctx context.Context, req backend.InspectRequest) (backend.State, error) {
		return store.Features().Inspect(ctx, req)
	}, req.Key, req)
}

func (l *link) waiters(ctx context.Context, req backend.WaitersRequest) ([]backend.Waiter, error) {
	return roundTrip(ctx, l, func(store backend.Backend, ctx context.Context, req backend.WaitersRequest) ([]backend.Waiter, error) {
		return store.Features().Waiters(ctx, req)
	}, req.Key, req)
}

func (l *link) result(ctx context.Context, req backend.ResultRequest) (backend.Result, error) {
	return roundTrip(ctx, l, func(store backend.Backend, ctx context.Context, req backend.ResultRequest) (backend.Result, error) {
		return store.Features().Result(ctx, req)
	}, req.Key, req)
}

// subscribe runs listen on the node until ctx ends, and again a while after each restart.
func (l *link) subscribe(ctx context.Context, subject string, listen func(context.Context, backend.Features)) {
	if l.clients[l.client].queue == polls {
		<-ctx.Done()
		return
	}
	for delay := l.latency; sleep(ctx, delay); delay = l.dice(subject).between(l.latency, second) {
		store, life := l.node.current()
		subscribed, cancel := context.WithCancel(ctx)
		stop := context.AfterFunc(life, cancel)
		listen(subscribed, store.Features())
		stop()
		cancel()
	}
}

// push carries a message to a subscriber, and reports whether it will arrive.
func (l *link) push(ctx context.Context, subject string, deliver func()) bool {
	return !l.suffers(deaf) && l.carry(l.dice(subject), func() {
		if ctx.Err() == nil {
			deliver()
		}
	})
}

func (l *link) listen(ctx context.Context, address string, deliver func(backend.Wake)) {
	l.subscribe(ctx, "listen", func(subscribed context.Context, store backend.Features) {
		store.Listen(subscribed, address, func(wake backend.Wake) {
			lost := !l.push(ctx, "wake "+wake.Key, func() { deliver(wake) })
			l.record(message{client: l.client, node: l.index, key: wake.Key, req: wake, lost: lost})
		})
	})
}

func (l *link) watch(ctx context.Context, key string, changed func()) {
	l.subscribe(ctx, "watch "+key, func(subscribed context.Context, store backend.Features) {
		store.Watch(subscribed, key, func() { l.push(ctx, "change "+key, changed) })
	})
}

// Features declares only the operations that the link carries, so that none can
// bypass it.
func (l *link) Features() backend.Features {
	f := backend.Features{
		Fences: true, MinFence: true, Metadata: true, Tombstones: true, Linger: true,
		Shared: true, Permits: true, Weights: true, Resizable: true, Once: true, Values: true, Fingerprints: true, WatchQueue: true,
		Reserve: l.reserve, Inspect: l.inspect, Waiters: l.waiters, Watch: l.watch, Result: l.result,
	}
	c := l.clients[l.client]
	if !c.noBatch {
		f.Batch = &backend.Batch{Of: l, Acquire: l.acquireAll, Extend: l.extendAll}
	}
	if c.queue != noQueue {
		f.Listen = l.listen
	}
	if c.queue == heartbeats || c.queue == polls {
		f.QueueHeartbeat = l.heartbeat
	}
	return f
}

func (l *link) heartbeat(ctx context.Context, reqs []backend.HeartbeatRequest, done func(int, backend.HeartbeatResult, error)) {
	for i, req := range reqs {
		send(ctx, l, beat, "", req, func(res backend.HeartbeatResult, err error) {
			res.Poll = l.clients[l.client].queue == polls
			done(i, res, err)
		})
	}
}

// beat runs one heartbeat on a store that answers at once, as the memory backend does.
func beat(store backend.Backend, ctx context.Context, req backend.HeartbeatRequest) (res backend.HeartbeatResult, err error) { //nolint:revive // it has the form of a method
	store.Features().QueueHeartbeat(ctx, []backend.HeartbeatRequest{req}, func(_ int, r backend.HeartbeatResult, e error) { res, err = r, e })
	return res, err
}
