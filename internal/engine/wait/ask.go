package wait

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/lease"
	"github.com/locker/locker/internal/engine/rpc"
)

// exchange asks the store about some places, which are marked as asking until it
// is over. Their owners may leave meanwhile.
type exchange struct {
	table     *Table
	places    []*place
	ticket    string // the token to take the key from, for Resume
	isNew     bool   // the places are not in a queue
	oneWillDo bool

	// The table's mutex guards these.
	failing []*place // those that have yet to be answered
	owed    []lease.Release
}

// run returns an error if some place was left without an answer.
func (e *exchange) run(ctx context.Context, resend bool) error {
	t := e.table
	e.failing = e.places
	var abandoned error
	request := func(op context.Context) error {
		err := e.send(op)
		if err != nil && len(e.owed) > 0 {
			// To go on at once with a new token would be to meet the old one.
			abandoned = t.sender.Failed(ctx, op, err)
			return nil
		}
		return err
	}
	var err error
	if resend {
		err = t.sender.Send(ctx, request)
	} else {
		err = t.sender.SendOnce(ctx, request)
	}
	if abandoned != nil {
		err = abandoned
	}

	t.mu.Lock()
	for _, p := range e.failing {
		if p.owner != nil && ctx.Err() == nil && errors.Is(err, rpc.ErrUnavailable) {
			p.recheck = p.sent[p.requests%2] + failedRecheck
			p.setAnswer(err)
		}
	}
	for _, p := range e.places {
		if p.asking, p.interrupt = false, nil; p.owner != nil {
			p.owner.ring()
		}
	}
	t.mu.Unlock()
	lease.AwaitBriefly(t.Keeper.ReleaseLater(e.owed...))
	return err
}

// send makes one request for each place that has yet to be answered, and returns
// the first transient failure.
func (e *exchange) send(ctx context.Context) error {
	t := e.table
	if e.isNew && e.ticket == "" {
		if err := t.Keeper.Admit(ctx); err != nil {
			return err
		}
	}
	if len(e.failing) == 1 {
		return e.sendOne(ctx, e.failing[0])
	}

	t.mu.Lock()
	places := slices.DeleteFunc(slices.Clone(e.failing), func(p *place) bool { return p.owner == nil })
	reqs := make([]backend.AcquireRequest, len(places))
	for i, p := range places {
		reqs[i] = t.requestLocked(p)
	}
	t.mu.Unlock()

	// An answer that comes after the wait for it finds its place noted already.
	noted, left, done := make([]bool, len(places)), len(places), make(chan struct{})
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	var enough *time.Timer
	noteLocked := func(i int, res backend.AcquireResult, err error) {
		if !noted[i] {
			noted[i] = true
			e.noteLocked(places[i], res, err)
			if left--; left == 0 {
				close(done)
			}
			if e.oneWillDo && enough == nil && places[i].granted {
				// An earlier key may yet be granted, but a node that hangs must not
				// keep the others' keys from use.
				enough = time.AfterFunc(lease.Grace, stop)
			}
		}
	}
	if len(reqs) > 0 {
		t.acquireAll(ctx, reqs, func(i int, res backend.AcquireResult, err error) {
			t.mu.Lock()
			defer t.mu.Unlock()
			noteLocked(i, res, err)
		})
		rpc.Await(waiting, done)
	}
	ended := cmp.Or(ctx.Err(), waiting.Err())

	t.mu.Lock()
	defer t.mu.Unlock()
	e.failing = nil
	for i, p := range places {
		if noteLocked(i, backend.AcquireResult{}, ended); p.owner != nil && p.failure != nil {
			e.failing = append(e.failing, p)
		}
	}
	if enough != nil {
		enough.Stop()
		e.failing = nil
	}
	if len(e.failing) == 0 {
		return nil
	}
	return e.failing[0].failure
}

// sendOne is send for one place, on the caller's goroutine.
func (e *exchange) sendOne(ctx context.Context, p *place) error {
	t := e.table
	t.mu.Lock()
	if p.owner == nil {
		t.mu.Unlock()
		return nil
	}
	req := t.requestLocked(p)
	t.mu.Unlock()

	var res backend.AcquireResult
	var err error
	if e.ticket == "" {
		res, err = t.Store.Acquire(ctx, req)
	} else {
		res, err = e.transfer(ctx, req)
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	if e.noteLocked(p, res, err); p.owner == nil || p.failure == nil {
		e.failing = nil
		return nil
	}
	return p.failure
}

func (e *exchange) transfer(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	fence, err := e.table.Features.Transfer(ctx, backend.TransferRequest{
		Key: req.Key, From: e.ticket, To: req.Token, TTL: req.TTL, Metadata: req.Metadata,
	})
	if errors.Is(err, backend.ErrLost) {
		err = rpc.Lost(req.Key, "is no longer held by this ticket, which was used or has lapsed")
	}
	return backend.AcquireResult{Outcome: backend.Granted, Fence: fence}, err
}

func (e *exchange) noteLocked(p *place, res backend.AcquireResult, err error) {
	if p.owner != nil {
		e.owed = append(e.owed, e.table.noteLocked(p, res, err)...)
	}
}

// keepUpLocked follows up the waiter's wake-ups and keeps up its places, in the
// background, so that it can use a wake-up meanwhile. It returns how soon it
// must be called again.
func (w *waiter) keepUpLocked(ctx context.Context) time.Duration {
	now, next := w.table.Keeper.Now(), time.Duration(math.MaxInt64)
	woken, due := false, false
	for _, p := range w.places {
		switch {
		case !p.queued || p.asking:
		case p.woken:
			woken = true
		case p.parked.Queued():
		case now >= p.recheck:
			due = true
		default:
			next = min(next, p.recheck-now)
		}
	}
	if !woken && !due {
		return next
	}

	e := &exchange{table: w.table, oneWillDo: w.terms.Any}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	for _, p := range w.places {
		// Places that are nearly due come along, so that all share one request.
		if p.queued && !p.asking && (p.woken || due && !p.parked.Queued() && p.recheck-now < failedRecheck/2) {
			if p.asking = true; !woken {
				p.interrupt = cancel
			}
			e.places = append(e.places, p)
		}
	}
	w.table.Life.Go(func() {
		defer cancel()
		_ = e.run(ctx, woken) // the places have the outcome
	})
	return next
}
