package wait

import (
	"crypto/rand"
	"errors"
	"math"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/lease"
	"github.com/locker/locker/internal/engine/rpc"
)

const (
	never time.Duration = math.MaxInt64
	// failedRecheck is the time between a queued place's requests while they fail.
	failedRecheck = time.Second
)

var errLateGrant = errors.New("the grant arrived too late to be of use")

// state is how far a place has got. These are the transitions:
//
//	untried                 → outside  its first request is sent
//	outside, queued         → queued   the store says busy, and gives it a place
//	outside, queued         → outside  the store says busy, and gives it none
//	outside, queued         → woken    a wake-up comes, or the store may have lost it
//	woken                   → queued   a request is sent
//	outside, queued, woken  → granted  the store grants the key
//	outside, queued, woken  → refused  the store's answer is final
//	any                     → untried  its token is won, withdrawn or abandoned
type state uint8

const (
	untried state = iota // nothing has been sent
	outside              // not known to be in the store's queue, so each attempt asks
	queued               // in the queue, and silent until its recheck
	woken                // has to ask again, unless it has a claim that it can use
	granted
	refused // by a final error or a record of Once
)

// place is a group's pursuit of one key, under one token. The table's mutex guards
// it. Its times are readings of [lease.Keeper.Now].
type place struct {
	group *group // nil if it only keeps a wake-up for a first request; see [Table.placeOf]
	key   string
	token string // empty until the first request
	state state

	exchange *exchange     // the one that is asking about it, if any
	attempt  int64         // the number of the last request
	answered int64         // the number of the last one that the store answered
	sent     time.Duration // when the last request was sent
	unheard  int           // how many requests may have run, or may yet run, with no answer seen

	answer    error          // what stands in the way, as of the last request
	holder    backend.Holder // the last one with a fence that the store named
	delayEnds time.Duration  // if the answer is a lock delay
	fence     int64          // once it is granted

	joined    bool          // the store has had the token in its queue
	recheck   time.Duration // when a queued place asks again
	partition *partition    // whose heartbeats keep it alive, if any do
	epoch     int64
	trustEnds time.Duration // when it asks again despite heartbeats; see minTrust
	claim     backend.Wake  // the last wake-up that had a claim
}

// newToken returns 27 random letters and digits. The length matters. An older release,
// whose unlock wakes none of our waiters, uses 26, so a store checks a key more often if
// its holder has such a token.
func newToken() string {
	const alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"
	var token [27]byte
	_, _ = rand.Read(token[:]) // it never fails
	for i, b := range token {
		token[i] = alphabet[b%32]
	}
	return string(token[:])
}

func (p *place) inQueue() bool { return p.state == queued || p.state == woken }

// request returns the next request, which the caller must send. If join is set, it
// asks for a place in the queue.
func (p *place) request(join bool) backend.AcquireRequest {
	t, terms := p.group.table, &p.group.terms
	if p.token == "" {
		p.token = newToken()
	}
	p.attempt++
	p.unheard++
	p.sent = t.Keeper.Now()
	req := t.request(terms, p.key, p.token)
	if join {
		req.Place = t.expect(p.token, p, terms, p.sent)
		req.Place.Attempt, req.Place.Purpose, req.Place.KnownHolder = p.attempt, p.purpose(), p.holder.Fence
	}
	switch p.state {
	case untried:
		p.state = outside
	case woken:
		p.state, p.joined = queued, true
	default:
	}
	return req
}

func (p *place) purpose() backend.Purpose {
	switch {
	case !p.inQueue():
		return backend.Arrive
	case p.state == queued && p.partition == nil && p.unheard == 1:
		return backend.KeepAlive
	}
	return backend.Collect
}

// note takes in what came of the last request. It returns the error if that may pass.
func (p *place) note(res backend.AcquireResult, err error) (failure error) {
	t := p.group.table
	if !rpc.InDoubt(err) && !res.Abandon {
		p.unheard--
	}
	switch {
	case rpc.Final(err):
		p.state, p.answer = refused, err
	case err != nil:
		return err
	case res.Outcome == backend.Done:
		p.state, p.answer, p.joined = refused, &DoneError{res.Value, res.Fingerprint}, false
	case res.Outcome != backend.Granted || res.Abandon:
		p.noteBusy(&res)
	case p.group.terms.tooLate(t.Keeper.Now() - p.sent):
		p.unheard++ // the token may still have the key, and then asking again extends it
		return errLateGrant
	default:
		p.state, p.fence = granted, res.Fence
	}
	return nil
}

func (p *place) noteBusy(res *backend.AcquireResult) {
	t := p.group.table
	if res.Holder.Fence != 0 {
		if res.Holder.Fence == p.holder.Fence && res.Holder.Metadata == "" {
			res.Holder.Metadata = p.holder.Metadata // the store has left out what we know
		}
		p.holder = res.Holder
	}
	p.answered, p.answer, p.recheck = p.attempt, t.Busy(p.key, res.Holder), never
	if res.Recheck > 0 {
		p.recheck = p.sent + res.Recheck
	}
	if res.Delay != nil {
		p.answer, p.delayEnds = rpc.Unavailable(res.Delay), t.Keeper.Now()+max(res.Delay.Left, time.Millisecond)
		p.recheck = min(p.recheck, p.delayEnds) // the end of a delay wakes nobody
	}

	if t.places[p.token] != p || res.Recheck <= 0 && res.Epoch == 0 {
		p.state = outside
		t.heartbeats.remove(p)
		return
	}
	if p.state != woken {
		p.state = queued
	}
	p.joined = true
	t.listen()
	if res.Epoch != 0 {
		t.heartbeats.add(p, res.Partition, res.Epoch)
	}
}

// latestAnswer returns what stands in the place's way just now, or nil if the store
// has yet to say.
func (p *place) latestAnswer() error {
	if p.state == refused {
		return p.answer
	}
	if p.partition != nil && p.partition.failure != nil {
		return p.partition.failure
	}
	if p.delayEnds == 0 {
		return p.answer
	}
	if delay, ok := errors.AsType[*backend.DelayError](p.answer); ok {
		current := *delay
		current.Left = max(min(delay.Left, p.delayEnds-p.group.table.Keeper.Now()), 0)
		return rpc.Unavailable(&current)
	}
	return p.answer
}

// wake takes in a wake-up, unless the store has answered a later request since.
func (p *place) wake(wake backend.Wake) {
	if p.state == granted || p.state == refused || wake.Attempt > 0 && wake.Attempt < p.answered {
		return
	}
	if wake.Claim > 0 {
		p.claim = wake
	}
	// A routine request that hangs must not cost the place its turn. Leaving it behind
	// needs tombstones, or it could arrive after the release and take the key again.
	if p.exchange != nil && p.exchange.routine && wake.Token != "" && p.group.table.Features.Tombstones {
		p.exchange.drop(p)
	}
	p.state = woken
	if p.group != nil {
		p.group.ring()
	}
}

// grant returns the grant that the place has, by an answer or by a claim.
func (p *place) grant() (lease.Grant, bool) {
	g := lease.Grant{Key: p.key, Token: p.token, Weight: p.group.terms.Weight, InDoubt: p.unheard > 0}
	if p.state == granted {
		g.Fence, g.Sent, g.Length = p.fence, p.sent, p.group.terms.TTL
		return g, true
	}
	sent, ok := p.usableClaim()
	g.Fence, g.Sent, g.Length = p.claim.Fence, sent, p.claim.Claim
	return g, ok
}

// usableClaim reports whether the place's claim can be held without asking the store,
// and returns the time from which it counts. No later answer may contradict it, and
// it must leave time for the renewal that makes the lease whole.
func (p *place) usableClaim() (sent time.Duration, ok bool) {
	claim, t := &p.claim, p.group.table
	switch {
	case claim.Claim <= 0 || p.state == refused || claim.Attempt < p.answered || claim.Attempt > p.attempt || p.group.terms.asksFirst():
		return 0, false
	case p.exchange != nil && !t.Features.Tombstones:
		return 0, false // the request that is on its way could follow the release
	case claim.Beat > 0:
		sent = timeOfBeat(claim.Beat)
	case claim.Attempt == p.attempt:
		sent = p.sent
	default:
		return 0, false
	}
	age := t.Keeper.Now() - sent
	return sent, 0 <= age && age < claim.Claim/2
}

// withdraw forgets the token, and appends the release that the store is owed for it, if any.
func (p *place) withdraw(owed []lease.Release) []lease.Release {
	if p.unheard > 0 || p.joined || p.state == granted || p.state == woken {
		owed = append(owed, lease.Release{Key: p.key, Token: p.token, Tombstone: p.unheard > 0, Lasts: p.group.terms.lasts(), Queued: p.joined})
	}
	p.reset()
	return owed
}

// reset forgets the token.
func (p *place) reset() {
	t := p.group.table
	if p.exchange != nil {
		p.exchange.drop(p)
	}
	if t.places[p.token] == p {
		t.heartbeats.remove(p)
		t.forget(p.token)
	}
	*p = place{group: p.group, key: p.key}
}
