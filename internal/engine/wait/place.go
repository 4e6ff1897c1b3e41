package wait

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/lease"
	"github.com/locker/locker/internal/engine/rpc"
	"github.com/locker/locker/internal/heap"
)

const (
	// failedRecheck is the time between keep-alives while they fail.
	failedRecheck = time.Second
	// maxClaimedTTL is the longest TTL whose holder makes do with a claim. One who
	// chose a longer TTL wants to outlast a longer outage than a claim does.
	maxClaimedTTL = 10 * time.Second
)

var errLateGrant = errors.New("the grant arrived too late to be of use")

// place is one token's pursuit of one key, in the store's queue if it has one.
// The table's mutex guards it. Its times are readings of [lease.Keeper.Now].
type place struct {
	owner *waiter // nil once it has been won or withdrawn
	key   string
	token string // empty until the first request

	asking    bool               // an exchange is under way
	interrupt context.CancelFunc // ends that exchange, if it is a mere keep-alive
	requests  int64              // how many were sent
	pending   bool               // the last one has had neither an answer nor a failure
	answered  int64              // the number of the last one that the store answered
	sent      [2]time.Duration   // of the last two, by their numbers
	failure   error              // of the last one, if it is worth resending
	inDoubt   bool               // one of them may have run, or may yet run, unseen

	granted bool
	fence   int64
	answer  error          // what stands in the way, as of the last exchange
	holder  backend.Holder // the last one with a fence

	joined  bool          // the store has had the token in its queue
	queued  bool          // and had it there at the last answer
	recheck time.Duration // when to keep it up
	woken   bool          // a wake-up has come since the last request
	claim   backend.Wake

	queue    *queue // nil unless the store lets places be parked
	epoch    int    // the queue's, when the position was given
	position int64
	parked   heap.Node[*place]
	revived  chan struct{} // see queue.revival
}

// requestLocked returns the next request, which the caller must send.
func (t *Table) requestLocked(p *place) backend.AcquireRequest {
	terms := &p.owner.terms
	listed := terms.Patient && t.Features.Listen != nil && terms.Ticket == ""
	if p.token == "" {
		if p.token = rand.Text(); listed {
			t.places[p.token] = p // first, since a wake-up can overtake the reply
		}
	}
	now := t.Keeper.Now()
	p.requests++
	p.sent[p.requests%2], p.pending = now, true

	req := backend.AcquireRequest{
		Key: p.key, Token: p.token, TTL: max(terms.TTL, terms.MinHold), Mode: terms.Mode, Weight: terms.Weight,
		Resizable: terms.Resizable, Metadata: terms.Metadata, Once: terms.Once, WantValue: terms.WantValue,
	}
	if listed {
		req.Place = backend.Place{Address: t.address, Attempt: p.requests, Purpose: p.purpose(now), KnownHolder: p.holder.Fence}
	}
	p.woken = false
	return req
}

func (p *place) purpose(now time.Duration) backend.Purpose {
	switch {
	case !p.queued:
		return backend.Arrive
	case p.woken || p.failure != nil || p.stale(now):
		return backend.Collect
	}
	return backend.KeepAlive
}

// stale reports whether the place has missed a keep-alive, as one does that was parked.
func (p *place) stale(now time.Duration) bool { return now-p.recheck > failedRecheck }

// endRevival lets those go on who wait for a request about the place.
func (p *place) endRevival() {
	if p.revived != nil {
		close(p.revived)
		p.revived = nil
	}
}

// noteLocked takes in what came of a request. It returns the release that the
// store is owed if the token has to be abandoned.
func (t *Table) noteLocked(p *place, res backend.AcquireResult, err error) (owed []lease.Release) {
	w, sent := p.owner, p.sent[p.requests%2]
	if err == nil && res.Outcome == backend.Granted && t.Keeper.Now()-sent >= lease.ValidFor(w.terms.TTL) {
		err = errLateGrant // asking again extends it, if it still stands
	}
	p.pending, p.failure = false, nil
	p.endRevival()
	p.inDoubt = p.inDoubt || rpc.InDoubt(err) || res.Abandon
	if res.Abandon {
		owed = t.withdrawLocked(p, nil)
		*p = place{owner: w, key: p.key, asking: true, requests: p.requests}
	}

	switch {
	case rpc.Final(err):
		p.answer = err
	case err != nil:
		p.failure = err
	case res.Outcome == backend.Granted && !res.Abandon:
		p.granted, p.fence = true, res.Fence
	case res.Outcome == backend.Done:
		p.answer, p.joined = &DoneError{res.Value}, false
	default:
		if res.Holder.Metadata == "" && res.Holder.Fence != 0 && res.Holder.Fence == p.holder.Fence {
			res.Holder.Metadata = p.holder.Metadata
		}
		if p.answered = p.requests; res.Holder.Fence != 0 {
			p.holder = res.Holder
		}
		if p.queued = res.Recheck > 0 && t.places[p.token] == p; p.queued {
			p.joined, p.recheck = true, sent+res.Recheck
			t.listenLocked()
		}
		t.fileLocked(p, 0)
		if res.Delay != nil {
			// The end of a delay wakes nobody, so ask again just then.
			p.recheck = min(p.recheck, t.Keeper.Now()+max(res.Delay.Left, time.Millisecond))
			p.setAnswer(rpc.Unavailable(res.Delay))
		} else {
			p.setAnswer(t.Busy(p.key, res.Holder))
		}
	}
	w.ring()
	return owed
}

// setAnswer notes a failure that may pass, also for those who wait behind p
// without asking.
func (p *place) setAnswer(err error) {
	if p.answer = err; p.queue != nil {
		p.queue.answer = err
	}
	if g := p.owner.group; g != nil {
		g.setAnswer(err)
	}
}

// grantLocked returns the grant that the place has, by an answer or a wake-up.
func (t *Table) grantLocked(p *place) (g lease.Grant, ok bool) {
	switch {
	case p.granted:
		g.Fence, g.Sent, g.Length = p.fence, p.sent[p.requests%2], p.owner.terms.TTL
	case t.canUseClaim(p):
		g.Fence, g.Sent, g.Length = p.claim.Fence, p.sent[p.claim.Attempt%2], p.claim.Claim
	default:
		return g, false
	}
	g.Key, g.Token, g.InDoubt = p.key, p.token, p.inDoubt || p.pending
	return g, true
}

// canUseClaim reports whether the claim in a wake-up can be held without asking
// the store. No later answer may contradict it, its request's time of sending
// must be known, and it must leave time for the renewal that makes the lease
// whole. Calls that cannot count on that renewal ask first, and so does Once,
// whose record must be checked with the grant.
func (t *Table) canUseClaim(p *place) bool {
	claim, terms := &p.claim, &p.owner.terms
	return claim.Claim > 0 && claim.Attempt <= p.requests && claim.Attempt >= max(p.answered, p.requests-1, 1) &&
		t.Keeper.Now()-p.sent[claim.Attempt%2] < claim.Claim/2 &&
		(!p.pending || t.Features.Tombstones) && // or that request could follow the release
		!terms.NoRenewal && terms.MinHold == 0 && !terms.Once && terms.TTL <= maxClaimedTTL
}

// withdrawLocked ends the pursuit, and appends the release that the store is
// owed, if any.
func (t *Table) withdrawLocked(p *place, owed []lease.Release) []lease.Release {
	if inDoubt := p.inDoubt || p.pending; inDoubt || p.joined || p.granted {
		terms := &p.owner.terms
		owed = append(owed, lease.Release{Key: p.key, Token: p.token, Tombstone: inDoubt, Lasts: max(terms.TTL, terms.MinHold)})
	}
	t.forgetLocked(p)
	return owed
}

func (t *Table) forgetLocked(p *place) {
	if p.interrupt != nil {
		p.interrupt()
	}
	p.endRevival()
	t.unfileLocked(p)
	delete(t.places, p.token)
	p.owner = nil
}
