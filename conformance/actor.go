package conformance

import (
	"crypto/rand"
	"time"

	"github.com/locker/locker/backend"
)

// actor is a caller with one token, which sends requests straight to the
// backend as the locker package would.
type actor struct {
	t     *trial
	via   backend.Backend
	name  string
	req   backend.AcquireRequest
	fence int64 // of its last grant
}

// trait changes the request of an actor.
type trait func(*backend.AcquireRequest)

func lasting(d time.Duration) trait        { return func(r *backend.AcquireRequest) { r.TTL = d } }
func onKey(key string) trait               { return func(r *backend.AcquireRequest) { r.Key = key } }
func inMode(m backend.Mode) trait          { return func(r *backend.AcquireRequest) { r.Mode = m } }
func described(s string) trait             { return func(r *backend.AcquireRequest) { r.Metadata = s } }
func floor(fence int64) trait              { return func(r *backend.AcquireRequest) { r.MinFence = fence } }
func weighing(n int) trait                 { return func(r *backend.AcquireRequest) { r.Weight = n } }
func resizable(r *backend.AcquireRequest)  { r.Resizable = true }
func wantsValue(r *backend.AcquireRequest) { r.Once, r.WantValue = true, true }
func asksFirst(r *backend.AcquireRequest)  { r.Place.AskFirst = true }
func once(r *backend.AcquireRequest)       { r.Once = true }

// actor returns a caller that wants the trial's key, exclusively and with a long lease,
// unless its traits say otherwise.
func (t *trial) actor(name string, traits ...trait) *actor {
	a := &actor{t: t, via: t.nextBackend(), name: name, req: backend.AcquireRequest{Key: t.key, Token: rand.Text(), TTL: long}}
	return a.with(traits...)
}

func (a *actor) with(traits ...trait) *actor {
	for _, change := range traits {
		change(&a.req)
	}
	return a
}

var outcomes = map[backend.Outcome]string{backend.Busy: "Busy", backend.Granted: "Granted", backend.Done: "Done"}

// try sends one Acquire, passes the answer to heed, and returns it.
func (a *actor) try() (backend.AcquireResult, error) {
	if a.req.Place.Address != "" {
		a.req.Place.Attempt++
	}
	res, err := a.via.Acquire(a.t.ctx, a.req)
	a.t.note("%s: Acquire(TTL %v) = %s, fence %d, %s", a.name, a.req.TTL, outcomes[res.Outcome], res.Fence, errorText(err))
	a.heed(res, err)
	return res, err
}

// heed acts on an answer as a client would. It keeps the fence of a grant. If the answer
// says Abandon, it releases the token and takes a new one.
func (a *actor) heed(res backend.AcquireResult, err error) {
	if res.Abandon {
		a.t.require(err != nil || res.Outcome != backend.Granted, "%s was told to abandon a grant", a.name)
		a.withdraw(backend.ReleaseRequest{Tombstone: true})
		a.req.Token = rand.Text()
	} else if err == nil && res.Outcome == backend.Granted {
		a.fence = res.Fence
	}
}

// acquire is try for a request that must not fail.
func (a *actor) acquire() backend.AcquireResult {
	res, err := a.try()
	a.t.expect("Acquire by "+a.name, err, nil)
	return res
}

// gets sends Acquire and requires the outcome want. If another outcome comes with Abandon,
// as when the votes of a quorum are split, it asks again with the new token.
func (a *actor) gets(want backend.Outcome) (res backend.AcquireResult) {
	a.t.eventually(patience, a.name+" is still told to abandon its token", func() bool {
		res = a.acquire()
		return res.Outcome == want || !res.Abandon
	})
	a.t.require(res.Outcome == want, "%s got %s for %.60q, want %s", a.name, outcomes[res.Outcome], a.req.Key, outcomes[want])
	return res
}

// takes requires a grant now.
func (a *actor) takes() *actor {
	a.gets(backend.Granted)
	return a
}

// isRefused requires Busy.
func (a *actor) isRefused() backend.AcquireResult { return a.gets(backend.Busy) }

// awaits repeats Acquire until it is granted. It allows time for a short lease to lapse.
func (a *actor) awaits() *actor {
	a.t.eventually(2*a.t.short+patience, a.name+" is still refused", func() bool {
		return a.acquire().Outcome == backend.Granted
	})
	return a
}

// extend sends Extend and requires the given error, or none.
func (a *actor) extend(ttl time.Duration, want error) {
	err := a.via.Extend(a.t.ctx, backend.ExtendRequest{Key: a.req.Key, Token: a.req.Token, TTL: ttl, Fence: a.fence})
	a.t.note("%s: Extend(TTL %v) = %s", a.name, ttl, errorText(err))
	a.t.expect("Extend by "+a.name, err, want)
}

// holds requires that the actor's lease stands, and makes it long.
func (a *actor) holds() { a.extend(long, nil) }

// isLost requires that the actor has no lease.
func (a *actor) isLost() { a.extend(long, backend.ErrLost) }

// releases requires a plain Release to succeed.
func (a *actor) releases() { a.release(backend.ReleaseRequest{}, nil) }

// release sends Release and requires the given error, or none.
func (a *actor) release(req backend.ReleaseRequest, want error) {
	a.t.expect("Release by "+a.name, a.sendRelease(req), want)
}

// withdraw sends a Release that may or may not find a lease.
func (a *actor) withdraw(req backend.ReleaseRequest) {
	if err := a.sendRelease(req); err != nil {
		a.t.expect("Release by "+a.name, err, backend.ErrLost)
	}
}

func (a *actor) sendRelease(req backend.ReleaseRequest) error {
	req.Key, req.Token = a.req.Key, a.req.Token
	err := a.via.Release(a.t.ctx, req)
	a.t.note("%s: Release(tombstone %v, linger %v, remember %v) = %s", a.name, req.Tombstone, req.Linger, req.Remember, errorText(err))
	return err
}

// outlast returns when every short lease granted so far has lapsed, without touching their
// keys. The contract lets a lease last longer than its TTL, so a sleep would not do. Instead
// it takes a somewhat longer lease on another key, and waits for that to lapse.
func (t *trial) outlast() {
	t.relax()
	key, ttl := onKey(newKey()), t.short+t.short/2
	t.actor("a lease on another key", key, lasting(ttl)).takes()
	t.sleep(ttl)
	t.actor("its successor", key, lasting(t.short)).awaits()
}
