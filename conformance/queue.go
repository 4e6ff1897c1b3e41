package conformance

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/locker/locker/backend"
)

const (
	// deadDelay is the most by which dead waiters may delay the living.
	deadDelay = 5 * time.Second
	// placeLife is how long a case may rely on a place without repeating its request.
	placeLife = time.Second

	maxAddressBytes = 64
)

var queueRules = []rule{
	{"PlaceIsKept", "A waiter keeps its place by repeating its request after Recheck.", func(t *trial) {
		t.needs(t.Listen != nil, "Listen")
		holder := t.actor("holder").takes()
		waiters := t.lineUp(2)
		// The second waiter asks first, so the order changes if their places lapse.
		for start, recheck := time.Now(), time.Duration(0); time.Since(start) < deadDelay; {
			t.presume(recheck + placeLife)
			t.sleep(recheck)
			recheck = max(min(waiters[1].waits(), waiters[0].waits()), t.short/10)
		}
		t.serves(holder, waiters)
	}},
	{"DeadWaiters", "Any number of dead waiters delay the living by at most 5 seconds.", func(t *trial) {
		t.needs(t.Listen != nil, "Listen")
		holder := t.actor("holder").takes()
		t.lineUp(20)
		living := t.lineUp(1)[0]
		holder.releases()
		t.eventually(deadDelay, "the living waiter is still refused", func() bool {
			t.presume(placeLife) // a store may take a stall for a pause, and give the dead more time
			return living.acquire().Outcome == backend.Granted
		})
	}},
	{"ClaimBecomesLease", "A waiter that repeats its request finds its claim, which becomes a lease of the TTL that it asked for.", func(t *trial) {
		t.needs(t.Listen != nil, "Listen")
		holder := t.actor("holder").takes()
		brief := t.lineUp(1, lasting(t.short))[0]
		holder.releases()
		start := time.Now()
		brief.takes()
		t.relax()
		holder = t.actor("successor").awaits()
		t.lasted("a lease", start, t.short)

		waiter := t.lineUp(1)[0]
		holder.releases()
		waiter.takes()
		t.relax()
		t.sleep(deadDelay)
		waiter.holds()
	}},
	{"ClaimLasts", "The token of a Wake holds the key until at least Claim after the store ran the request that it names.", func(t *trial) {
		t.needs(t.Listen != nil && !t.silent, "wake-ups")
		start := time.Now()
		_, w := t.handOff(long)
		t.relax()
		t.actor("successor of a waiter that died").awaits()
		t.lasted("a claim", start, w.Claim)
	}},
	{"QueueOrder", "A backend with a queue grants keys in order of arrival.", func(t *trial) {
		t.needs(t.Listen != nil, "Listen")
		t.serves(t.actor("holder").takes(), t.lineUp(4))
	}},
	{"QueueAfterLapse", "When the holder's lease lapses, the key goes to the first waiter.", func(t *trial) {
		t.needs(t.Listen != nil, "Listen")
		t.presume(t.short)
		t.actor("holder", lasting(t.short)).takes()
		first := t.actor("waiter", queued(rand.Text()))
		first.waits()
		t.eventually(t.short+patience, "the waiter is still refused", func() bool {
			t.presume(placeLife)
			t.actor("newcomer").isRefused()
			return first.acquire().Outcome == backend.Granted
		})
	}},
	{"NoOvertaking", "While anyone waits, no other token is granted the key, even a shared one.", func(t *trial) {
		t.needs(t.Listen != nil, "Listen")
		for _, mode := range t.modes() {
			holder := t.actor("holder "+modeName(mode), inMode(mode)).takes()
			waiter := t.lineUp(1)[0]
			newcomer := t.actor("newcomer "+modeName(mode), inMode(mode))
			newcomer.isRefused()
			holder.takes().releases() // the holder's own resend overtakes nobody
			newcomer.isRefused()
			waiter.takes().releases()
		}
	}},
	{"QueueAdmitsTogether", "The first waiter is granted the key as soon as it can hold it, so those of one mode go in together.", func(t *trial) {
		t.needs(t.Listen != nil && (t.Shared || t.Permits), "Listen with Shared or Permits")
		for _, mode := range t.modes()[1:] {
			holder := t.actor("holder").takes()
			pair, writer, behind := t.lineUp(2, inMode(mode)), t.lineUp(1)[0], t.lineUp(1, inMode(mode))[0]
			holder.releases()
			pair[0].takes()
			pair[1].takes()
			pair[0].releases()
			t.serves(pair[1], []*actor{writer, behind})
		}
	}},
	{"ReleaseLeavesQueue", "Release gives up the token's place in the queue, or the claim that it has become.", func(t *trial) {
		t.needs(t.Listen != nil, "Listen")
		holder := t.actor("holder").takes()
		waiters := t.lineUp(3)
		waiters[1].release(backend.ReleaseRequest{}, backend.ErrLost)
		holder.releases()
		waiters[0].withdraw(backend.ReleaseRequest{})
		waiters[2].takes()
	}},
	{"WakeUp", "When the first waiter can hold the key, the backend sends a Wake; Listen delivers the zero Wake when it starts.", func(t *trial) {
		t.needs(t.Listen != nil && !t.silent, "wake-ups")
		_, _ = t.handOff(long)
	}},
	{"WakeUpClaim", "A Wake with a Claim means that the token holds the key with that fence, for a Claim no longer than its TTL.", func(t *trial) {
		t.needs(t.Listen != nil && !t.silent, "wake-ups")
		for _, ttl := range []time.Duration{t.short, long} {
			t.key = newKey()
			waiter, w := t.handOff(ttl)
			if w.Claim <= 0 {
				continue
			}
			t.require(w.Claim <= ttl, "the claim is for %v, but the waiter asked for %v", w.Claim, ttl)
			t.require(0 < w.Attempt && w.Attempt <= waiter.req.Place.Attempt, "the claim follows attempt %d, which was never made", w.Attempt)
			waiter.fence = w.Fence
			waiter.holds()
			waiter.takes()
			t.require(waiter.fence == w.Fence, "the claim had fence %d, and the lease has %d", w.Fence, waiter.fence)
		}
	}},
	{"ListenEnds", "Listen passes on wake-ups until its context ends.", func(t *trial) {
		t.needs(t.Listen != nil, "Listen")
		t.actor("holder").takes()
		waiter := t.lineUp(1)[0]
		t.lastsAsLongAsContext("Listen", func(ctx context.Context) {
			waiter.via.Features().Listen(ctx, waiter.req.Place.Address, func(backend.Wake) {})
		})
	}},
	{"Addresses", "An address is up to 64 ASCII letters and digits, all of which say where wake-ups go.", func(t *trial) {
		t.needs(t.Listen != nil, "Listen")
		stem := rand.Text()
		stem += strings.Repeat("0", maxAddressBytes-len(stem)-1)
		holder := t.actor("holder").takes()
		waiters := []*actor{t.lineUp(1, queued(stem+"a"))[0], t.lineUp(1, queued(stem+"A"))[0]}
		if t.silent {
			t.serves(holder, waiters)
			return
		}
		woken := []<-chan backend.Wake{waiters[0].listens(), waiters[1].listens()}
		for i, waiter := range waiters {
			waiter.waits()
			holder.releases()
			receive(t, "the Wake of "+waiter.name, woken[i])
			holder = waiter.takes()
		}
	}},
	{"Purpose", "The Purpose of a request never changes what it does.", func(t *trial) {
		t.needs(t.Listen != nil, "Listen")
		for _, purpose := range []backend.Purpose{backend.KeepAlive, backend.Collect} {
			intent := func(r *backend.AcquireRequest) { r.Place.Purpose = purpose }
			holder := t.actor("caller for a free key", queued(rand.Text()), intent, t.labelled("first")).takes()
			t.showsMetadata(holder.req.Metadata)
			// One has a place already, and the store knows nothing of the other.
			waiters := append(t.lineUp(1, t.labelled("second")), t.lineUp(1, intent, t.labelled("third"))...)
			waiters[0].with(intent).waits()
			for _, waiter := range waiters {
				holder.releases()
				holder = waiter.takes()
				t.showsMetadata(waiter.req.Metadata)
			}
			holder.releases()
		}
	}},
	{"KnownHolder", "The store may leave out the metadata of the holder that a waiter knows, and of no other.", func(t *trial) {
		t.needs(t.Listen != nil && t.Metadata && t.Fences, "Listen, Metadata and Fences")
		holder := t.actor("holder", described("known")).takes()
		waiters := t.lineUp(2, described("new"))
		waiters[1].req.Place.KnownHolder = holder.fence
		waiters[1].waits()
		holder.releases()
		waiters[0].takes()
		got := waiters[1].isRefused().Holder.Metadata
		t.require(got == "new", "the metadata of a new holder is %q", got)
	}},
	{"Waiters", "Waiters describes the first places of a key's queue, in order, and never includes a token.", func(t *trial) {
		t.needs(t.Waiters != nil, "Waiters")
		shows := func(limit int, waiters ...*actor) {
			got, err := t.Waiters(t.ctx, backend.WaitersRequest{Key: t.key, Limit: limit})
			t.expect("Waiters", err, nil)
			t.keepsSecret(got, waiters...)
			for i := range got {
				got[i].Waited = 0 // which has a rule of its own
			}
			var want []backend.Waiter
			for _, w := range waiters {
				want = append(want, backend.Waiter{Mode: w.req.Mode, Weight: w.req.Weight, Metadata: w.req.Metadata})
			}
			t.require(slices.Equal(got, want), "the first %d waiters are %+v, want %+v", limit, got, want)
		}
		shows(1)
		t.actor("holder").takes()
		waiters := t.lineUp(1, t.labelled(strings.Join(spellings, " %20\n")))
		for _, mode := range t.modes() {
			waiters = append(waiters, t.lineUp(1, inMode(mode), t.labelled(modeName(mode)))...)
		}
		if t.Weights {
			waiters = append(waiters, t.lineUp(1, inMode(twoPermits), weighing(2))...)
		}
		waiters[0].waits()
		shows(1, waiters[0])
		shows(1000, waiters...)
		waiters[0].withdraw(backend.ReleaseRequest{})
		shows(1000, waiters[1:]...)
	}},
	{"Waited", "Waiter.Waited, unless it is 0, is how long the waiter has had its place, however often it has repeated its request.", func(t *trial) {
		t.needs(t.Waiters != nil, "Waiters")
		t.actor("holder").takes()
		before := time.Now()
		waiter := t.lineUp(1)[0]
		t.sleep(shortLeases[0])
		waiter.waits()
		got, err := t.Waiters(t.ctx, backend.WaitersRequest{Key: t.key, Limit: 1})
		t.expect("Waiters", err, nil)
		t.require(len(got) == 1, "there are %d waiters, want 1", len(got))
		waited, most := got[0].Waited, time.Since(before)
		t.needs(waited != 0, "Waiter.Waited")
		t.require(waited >= atLeast(shortLeases[0]) && atLeast(waited) <= most, "Waited is %v, want from %v to %v", waited, shortLeases[0], most)
	}},
}

func queued(address string) trait {
	return func(r *backend.AcquireRequest) { r.Place.Address = address }
}

// waits requires that the actor takes or keeps a place, and returns Recheck.
func (a *actor) waits() time.Duration {
	recheck := a.isRefused().Recheck
	a.t.require(0 < recheck && recheck < deadDelay, "%s asked for a place, and Recheck is %v", a.name, recheck)
	return recheck
}

// lineUp puts n waiters in the queue of a key that is taken, and presumes that
// the steps which follow are quick enough for the places to last.
func (t *trial) lineUp(n int, traits ...trait) []*actor {
	t.presume(placeLife)
	waiters := make([]*actor, n)
	for i := range waiters {
		waiters[i] = t.actor("", queued(rand.Text())).with(traits...)
		waiters[i].name = fmt.Sprintf("waiter %d %s", i+1, modeName(waiters[i].req.Mode))
		waiters[i].waits()
	}
	return waiters
}

// serves requires that the key passes from holder to each waiter in turn,
// although those behind ask first.
func (t *trial) serves(holder *actor, waiters []*actor) {
	for i, next := range waiters {
		holder.releases()
		for _, behind := range slices.Backward(waiters[i+1:]) {
			behind.waits()
		}
		next.takes().follows(holder.fence)
		holder = next
	}
	holder.releases()
}

// handOff releases the key to a waiter that listens, and returns its wake-up.
func (t *trial) handOff(ttl time.Duration) (*actor, backend.Wake) {
	holder := t.actor("holder").takes()
	waiter := t.lineUp(1, lasting(ttl))[0]
	woken := waiter.listens()
	waiter.waits()
	holder.releases()
	return waiter, receive(t, "the waiter's Wake", woken)
}

// listens starts Listen for a waiter, and returns where its first Wake arrives.
func (a *actor) listens() <-chan backend.Wake {
	started, woken := make(chan backend.Wake, 1), make(chan backend.Wake, 1)
	address, inboxes := a.req.Place.Address, map[string]chan<- backend.Wake{"": started, a.req.Token: woken}
	a.t.background.Go(func() {
		a.via.Features().Listen(a.t.ctx, address, func(w backend.Wake) { offer(inboxes[w.Token], w) })
	})
	receive(a.t, "the zero Wake (a backend that sends none needs WithoutWakeUps)", started)
	return woken
}

// offer sends value if ch has room for it.
func offer[T any](ch chan<- T, value T) {
	select {
	case ch <- value:
	default:
	}
}

// lastsAsLongAsContext requires that listen returns when its context ends, and
// not before.
func (t *trial) lastsAsLongAsContext(name string, listen func(context.Context)) {
	ctx, cancel := context.WithTimeout(t.ctx, t.short)
	defer cancel()
	ended := make(chan error, 1)
	t.background.Go(func() {
		listen(ctx)
		ended <- ctx.Err()
	})
	t.require(receive(t, name+" to return", ended) != nil, "%s returned before its context ended", name)
}
