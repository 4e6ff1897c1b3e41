package conformance

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/locker/locker/backend"
)

const (
	// deadDelay is the most by which dead waiters may delay the living.
	deadDelay = 5 * time.Second
	// placeLife is how long a case counts on a place that it does not keep up.
	placeLife = time.Second
)

var queueRules = []rule{
	{"PlaceIsKept", "A waiter keeps its place by repeating its request after Recheck.", func(t *trial) {
		t.needs(t.Listen != nil, "Listen")
		holder := t.actor("holder").takes()
		waiters := t.lineUp(2)
		// They repeat in reverse, so that places which lapse change the order.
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
		t.relax()
		t.eventually(deadDelay, "the living waiter is still refused", func() bool { return living.acquire().Outcome == backend.Granted })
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
		address := t.lineUp(1)[0].req.Place.Address
		ctx, cancel := context.WithTimeout(t.ctx, t.short)
		defer cancel()
		ended := make(chan error, 1)
		t.background.Go(func() {
			t.Listen(ctx, address, func(backend.Wake) {})
			ended <- ctx.Err()
		})
		t.require(receive(t, "Listen to return", ended) != nil, "Listen returned before its context ended")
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
	address, token := waiter.req.Place.Address, waiter.req.Token

	started, woken := make(chan backend.Wake, 1), make(chan backend.Wake, 1)
	inboxes := map[string]chan<- backend.Wake{"": started, token: woken}
	t.background.Go(func() {
		t.Listen(t.ctx, address, func(w backend.Wake) {
			select {
			case inboxes[w.Token] <- w:
			default:
			}
		})
	})
	receive(t, "the zero Wake (a backend that sends none needs WithoutWakeUps)", started)
	waiter.waits()
	holder.releases()
	return waiter, receive(t, "the waiter's Wake", woken)
}
