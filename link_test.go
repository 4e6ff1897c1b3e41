package locker_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/locker/locker/backend"
)

type operation string

const (
	opAcquire        operation = "acquire"
	opExtend         operation = "extend"
	opRelease        operation = "release"
	opTransfer       operation = "transfer"
	opInspect        operation = "inspect"
	opBreak          operation = "break"
	opQueueHeartbeat operation = "queue heartbeat"
)

var allOperations = []operation{opAcquire, opExtend, opRelease, opTransfer, opInspect, opBreak}

var (
	errCut      = errors.New("connection cut")
	errNoRoute  = fmt.Errorf("no route: %w", backend.ErrNotApplied)
	errPassword = fmt.Errorf("%w: wrong password", backend.ErrRefused)
)

// fault stands between a request and the store. Calling run delivers the request.
type fault func(ctx context.Context, run func() error) error

// failWith keeps the request from the store.
func failWith(err error) fault {
	return func(context.Context, func() error) error { return err }
}

// swallow loses the request in silence.
func swallow(ctx context.Context, _ func() error) error {
	<-ctx.Done()
	return ctx.Err()
}

// swallowReply loses the reply in silence.
func swallowReply(ctx context.Context, run func() error) error {
	_ = run()
	return swallow(ctx, run)
}

// cutReply fails after the request has run.
func cutReply(_ context.Context, run func() error) error {
	_ = run()
	return errCut
}

// delayReply runs the request at once and answers after d.
func delayReply(d time.Duration) fault {
	return func(ctx context.Context, run func() error) error {
		err := run()
		select {
		case <-time.After(d):
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// straggle fails at once, and yet runs the request after d.
func straggle(d time.Duration) fault {
	return func(_ context.Context, run func() error) error {
		time.AfterFunc(d, func() { _ = run() })
		return errCut
	}
}

// link is the network between a client and its store. It records requests and
// does them harm.
type link struct {
	store     backend.Backend
	wakeDelay atomic.Int64 // a Duration
	listeners atomic.Int64 // that are running

	mu       sync.Mutex
	standing map[operation]fault
	upcoming map[operation][]fault
	tokens   map[operation][]string // one for each request
}

func newLink(store backend.Backend) *link {
	return &link{
		store:    store,
		standing: map[operation]fault{},
		upcoming: map[operation][]fault{},
		tokens:   map[operation][]string{},
	}
}

// always applies f to these operations, or to all if none is named, until mend.
func (l *link) always(f fault, ops ...operation) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(ops) == 0 {
		ops = append(slices.Clone(allOperations), opQueueHeartbeat)
	}
	for _, op := range ops {
		l.standing[op] = f
	}
}

func (l *link) mend() { l.always(nil) }

// next applies one fault to each of the coming requests, ahead of always.
func (l *link) next(op operation, faults ...fault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.upcoming[op] = append(l.upcoming[op], faults...)
}

// delayWakes holds wake-ups back for d.
func (l *link) delayWakes(d time.Duration) { l.wakeDelay.Store(int64(d)) }

// sent returns the token of each request of these operations, or of all but heartbeats.
func (l *link) sent(ops ...operation) (tokens []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(ops) == 0 {
		ops = allOperations
	}
	for _, op := range ops {
		tokens = append(tokens, l.tokens[op]...)
	}
	return tokens
}

func (l *link) record(op operation, token string) fault {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tokens[op] = append(l.tokens[op], token)
	if faults := l.upcoming[op]; len(faults) > 0 {
		l.upcoming[op] = faults[1:]
		return faults[0]
	}
	return l.standing[op]
}

func carry[Req, Res any](ctx context.Context, f fault, op func(context.Context, Req) (Res, error), req Req) (none Res, err error) {
	if f == nil {
		return op(ctx, req)
	}
	var res Res
	if err := f(ctx, func() (err error) {
		res, err = op(context.WithoutCancel(ctx), req)
		return err
	}); err != nil {
		return none, err
	}
	return res, nil
}

func carryStatus[Req any](ctx context.Context, f fault, op func(context.Context, Req) error, req Req) error {
	if f == nil {
		return op(ctx, req)
	}
	return f(ctx, func() error { return op(context.WithoutCancel(ctx), req) })
}

func (l *link) Acquire(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	return carry(ctx, l.record(opAcquire, req.Token), l.store.Acquire, req)
}

func (l *link) Extend(ctx context.Context, req backend.ExtendRequest) error {
	return carryStatus(ctx, l.record(opExtend, req.Token), l.store.Extend, req)
}

func (l *link) Release(ctx context.Context, req backend.ReleaseRequest) error {
	return carryStatus(ctx, l.record(opRelease, req.Token), l.store.Release, req)
}

func (l *link) Features() backend.Features {
	store := l.store.Features()
	f := store
	f.Transfer = func(ctx context.Context, req backend.TransferRequest) (int64, error) {
		return carry(ctx, l.record(opTransfer, req.To), store.Transfer, req)
	}
	f.Inspect = func(ctx context.Context, req backend.InspectRequest) (backend.State, error) {
		return carry(ctx, l.record(opInspect, ""), store.Inspect, req)
	}
	breakFence := f.BreakFence
	f.BreakFence = func(ctx context.Context, req backend.BreakFenceRequest) error {
		return carryStatus(ctx, l.record(opBreak, ""), breakFence, req)
	}
	f.Break = func(ctx context.Context, req backend.BreakRequest) error {
		return carryStatus(ctx, l.record(opBreak, ""), store.Break, req)
	}
	if store.QueueHeartbeat != nil {
		f.QueueHeartbeat = func(ctx context.Context, reqs []backend.HeartbeatRequest, done func(int, backend.HeartbeatResult, error)) {
			one := func(ctx context.Context, req backend.HeartbeatRequest) (res backend.HeartbeatResult, err error) {
				store.QueueHeartbeat(ctx, []backend.HeartbeatRequest{req}, func(_ int, r backend.HeartbeatResult, e error) { res, err = r, e })
				return res, err // the memory backend answers before it returns
			}
			for i, req := range reqs {
				go func() {
					res, err := carry(ctx, l.record(opQueueHeartbeat, ""), one, req)
					done(i, res, err)
				}()
			}
		}
	}
	f.Listen = func(ctx context.Context, address string, deliver func(backend.Wake)) {
		l.listeners.Add(1)
		defer l.listeners.Add(-1)
		store.Listen(ctx, address, func(w backend.Wake) {
			if delay := time.Duration(l.wakeDelay.Load()); delay > 0 {
				time.AfterFunc(delay, func() { deliver(w) })
			} else {
				deliver(w) // under synctest, a timer that is due at once can crash the race detector
			}
		})
	}
	return f
}

// minimal is a backend with no optional feature, and so with no queue.
type minimal struct{ backend.Backend }

func (minimal) Features() backend.Features { return backend.Features{} }

func (m minimal) Acquire(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	res, err := m.Backend.Acquire(ctx, req)
	return backend.AcquireResult{Outcome: res.Outcome}, err
}

// withoutHeartbeats is a backend whose waiters keep their places by repeating requests.
type withoutHeartbeats struct{ backend.Backend }

func (b withoutHeartbeats) Features() backend.Features {
	f := b.Backend.Features()
	f.QueueHeartbeat = nil
	return f
}

// storeKinds are the ways in which a client waits.
var storeKinds = map[string]func(backend.Backend) backend.Backend{
	"with a queue":       func(b backend.Backend) backend.Backend { return b },
	"without heartbeats": func(b backend.Backend) backend.Backend { return withoutHeartbeats{b} },
	"without a queue":    func(b backend.Backend) backend.Backend { return minimal{b} },
}
