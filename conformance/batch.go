package conformance

import (
	"context"
	"crypto/rand"
	"errors"

	"github.com/locker/locker/backend"
)

var batchRules = []rule{
	{"BatchAcquire", "Each request of a batch is independent, follows the rules of Acquire, and is answered once.", func(t *trial) {
		t.needs(t.Batch != nil && t.Batch.Acquire != nil, "Batch.Acquire")
		t.acquireAll(t.ctx)
		t.actor("holder").takes()
		key := onKey(newKey())
		rival, twins := t.actor("rival"), []*actor{t.actor("first twin", key), t.actor("second twin", key)}
		odd := t.actor("caller for a taken key")
		if t.Listen != nil {
			rival.req.Place = backend.Place{Address: rand.Text(), Attempt: 1}
		}
		if t.Permits {
			key := onKey(newKey())
			t.actor("holder of one of 2 permits", key, permits(2)).takes()
			odd = t.actor("caller for 3 permits", key, permits(3))
		}
		free := t.onKeysOfTheirOwn(4 * contenders)
		answers := t.acquireAll(t.ctx, append([]*actor{rival, odd, twins[0], twins[1]}, free...)...)

		t.answered(rival, answers[rival], backend.Busy)
		t.require(t.Listen == nil || answers[rival].res.Recheck > 0, "%s asked for a place, and got none", rival.name)
		if t.Permits {
			t.expect("the request of "+odd.name, answers[odd].err, backend.ErrInvalid)
		}
		if answers[twins[0]].res.Outcome != backend.Granted {
			twins[0], twins[1] = twins[1], twins[0]
		}
		first, second := answers[twins[0]], answers[twins[1]]
		t.answered(twins[1], second, backend.Busy)
		twins[1].heed(second.res, second.err)
		// On a backend of several nodes, the twins may split the votes and both be refused.
		if first.res.Outcome == backend.Busy && (first.res.Abandon || second.res.Abandon) {
			t.answered(twins[0], first, backend.Busy)
			twins[0].heed(first.res, first.err)
			answers[twins[0]] = answer{res: twins[0].gets(backend.Granted)}
		}
		for _, a := range append(free, twins[0]) {
			t.answered(a, answers[a], backend.Granted)
			a.heed(answers[a].res, nil)
			a.follows(0)
			a.holds()
		}
	}},
	{"BatchExtend", "Each request of a batch is independent, follows the rules of Extend, and is answered once.", func(t *trial) {
		t.needs(t.Batch != nil && t.Batch.Extend != nil, "Batch.Extend")
		t.extendAll(t.ctx)
		stranger, lasts := t.actor("stranger"), t.actor("holder of a long lease").takes().with(lasting(t.short))
		holders := []*actor{lasts}
		t.presume(t.short)
		for _, mode := range t.modes() {
			holder := t.actor("holder "+modeName(mode), onKey(newKey()), inMode(mode), lasting(t.short))
			holders = append(holders, holder.takes().with(lasting(long)))
		}
		answers := t.extendAll(t.ctx, append([]*actor{stranger}, holders...)...)
		t.expect("the request of the stranger", answers[stranger].err, backend.ErrLost)
		for _, a := range holders {
			t.expect("the request of "+a.name, answers[a].err, nil)
		}
		t.outlast()
		for _, a := range holders {
			a.holds()
		}
	}},
	{"BatchRelease", "Each request of a batch is independent, follows the rules of Release, and is answered once.", func(t *trial) {
		t.needs(t.Batch != nil && t.Batch.Release != nil, "Batch.Release")
		t.releaseAll(t.ctx)
		stranger, stays := t.actor("stranger"), t.actor("holder").takes()
		holders := t.onKeysOfTheirOwn(contenders)
		for _, a := range holders {
			a.takes()
		}
		answers := t.releaseAll(t.ctx, append([]*actor{stranger}, holders...)...)
		t.expect("the request of the stranger", answers[stranger].err, backend.ErrLost)
		stays.holds()
		for _, a := range holders {
			t.expect("the request of "+a.name, answers[a].err, nil)
			t.actor("successor", onKey(a.req.Key)).takes()
		}
	}},
	{"BatchEndedContext", "When its context ends, a batch still answers every request, and ErrNotApplied is for those that were not sent.", func(t *trial) {
		t.needs(t.Batch != nil && t.Batch.Acquire != nil && t.Batch.Extend != nil, "Batch")
		ended, cancel := context.WithCancel(t.ctx)
		cancel()
		for a, got := range t.acquireAll(ended, t.onKeysOfTheirOwn(contenders)...) {
			t.require(transient(got.err) || got.err == nil && got.res.Outcome == backend.Granted,
				"the request for a free key got %s, %s", outcomes[got.res.Outcome], errorText(got.err))
			if errors.Is(got.err, backend.ErrNotApplied) {
				t.actor("successor of a request that was not applied", onKey(a.req.Key)).takes()
			}
		}
		holder := t.actor("holder").takes()
		err := t.extendAll(ended, holder)[holder].err
		t.require(err == nil || transient(err), "a renewal got the final error %q", err)
	}},
}

// answer is what a batch reported of one request.
type answer struct {
	index int
	res   backend.AcquireResult
	err   error
}

func (t *trial) onKeysOfTheirOwn(n int) []*actor {
	actors := make([]*actor, n)
	for i := range actors {
		actors[i] = t.actor("caller for a free key", onKey(newKey()))
	}
	return actors
}

func (t *trial) acquireAll(ctx context.Context, actors ...*actor) map[*actor]answer {
	var reqs []backend.AcquireRequest
	for _, a := range actors {
		reqs = append(reqs, a.req)
	}
	return t.collect(actors, func(report func(answer)) {
		t.Batch.Acquire(ctx, reqs, func(i int, res backend.AcquireResult, err error) { report(answer{i, res, err}) })
	})
}

func (t *trial) extendAll(ctx context.Context, actors ...*actor) map[*actor]answer {
	var reqs []backend.ExtendRequest
	for _, a := range actors {
		reqs = append(reqs, backend.ExtendRequest{Key: a.req.Key, Token: a.req.Token, TTL: a.req.TTL, Fence: a.fence})
	}
	return t.collect(actors, func(report func(answer)) {
		t.Batch.Extend(ctx, reqs, func(i int, err error) { report(answer{index: i, err: err}) })
	})
}

func (t *trial) releaseAll(ctx context.Context, actors ...*actor) map[*actor]answer {
	var reqs []backend.ReleaseRequest
	for _, a := range actors {
		reqs = append(reqs, backend.ReleaseRequest{Key: a.req.Key, Token: a.req.Token})
	}
	return t.collect(actors, func(report func(answer)) {
		t.Batch.Release(ctx, reqs, func(i int, err error) { report(answer{index: i, err: err}) })
	})
}

// collect starts a batch, and requires one answer for each actor.
func (t *trial) collect(actors []*actor, start func(report func(answer))) map[*actor]answer {
	reports := make(chan answer, len(actors)+1)
	start(func(a answer) { offer(reports, a) })
	answers := make(map[*actor]answer)
	for range actors {
		got := receive(t, "every request of a batch to be answered", reports)
		t.require(0 <= got.index && got.index < len(actors), "a batch of %d answered request %d", len(actors), got.index)
		a := actors[got.index]
		t.note("%s: in a batch = %s", a.name, errorText(got.err))
		answers[a] = got
	}
	t.require(len(answers) == len(actors) && len(reports) == 0, "a batch answered a request twice")
	return answers
}

func (t *trial) answered(a *actor, got answer, want backend.Outcome) {
	t.expect("the request of "+a.name, got.err, nil)
	t.require(got.res.Outcome == want, "%s got %s, want %s", a.name, outcomes[got.res.Outcome], outcomes[want])
}
