package conformance

import (
	"crypto/rand"
	"slices"
	"strings"
	"time"

	"github.com/locker/locker/backend"
)

var inspectRules = []rule{
	{"Metadata", "With Metadata, a holder's metadata is kept, and shown in Holder.", func(t *trial) {
		t.needs(t.Metadata, "Metadata")
		for _, text := range []string{strings.Join(spellings, " %20\n"), strings.Repeat("m", maxMetadataBytes), ""} {
			holder := t.actor("holder", described(text)).takes()
			holder.holds()
			t.showsMetadata(text)
			holder.releases()
		}
	}},
	{"BusyHolder", "Holder describes a holder of a busy key. What is not known is zero.", func(t *trial) {
		start := time.Now()
		holder := t.actor("holder").takes()
		t.describes(t.actor("rival").isRefused().Holder, holder, start)
	}},
	{"Inspect", "Inspect describes a key, with its holders in order of their fences, and never includes a token.", func(t *trial) {
		t.needs(t.Inspect != nil, "Inspect")
		for _, mode := range t.modes() {
			start := time.Now()
			holders := t.fill(mode)
			holders[0].holds() // so that the leases end in another order than that of their fences
			s := t.inspect()
			t.require(s.Kind == kindOf(mode) && s.Permits == mode.Permits && len(s.Holders) == len(holders) && s.Waiters == 0,
				"the state is %+v for a key with %d holders %s", s, len(holders), modeName(mode))
			t.require(leftOfLong(s.TTL, start), "the TTL is %v for a lease of %v", s.TTL, long)
			t.keepsSecret(s, holders...)
			for i, holder := range holders {
				t.describes(s.Holders[i], holder, start)
				holder.releases()
			}
			t.showsFree()
		}
	}},
	{"InspectChangesNothing", "Inspect describes a key without changing it, and a lease that has lapsed is no part of it.", func(t *trial) {
		t.needs(t.Inspect != nil, "Inspect")
		t.showsFree()
		start := time.Now()
		t.actor("holder", lasting(t.short)).takes()
		t.eventually(t.short+patience, "the key is still shown as held", func() bool { return t.inspect().Kind == backend.KindFree })
		t.lasted("a lease", start, t.short)
		t.showsFree()
	}},
	{"InspectWaiters", "State.Waiters is the length of the queue.", func(t *trial) {
		t.needs(t.Inspect != nil && t.Listen != nil, "Inspect and Listen")
		t.actor("holder").takes()
		waiters := t.lineUp(3)
		for i, waiter := range waiters {
			waiter.waits() // a repeat takes no second place
			got, want := t.inspect().Waiters, len(waiters)-i
			t.require(got == want, "there are %d waiters, want %d", got, want)
			waiter.withdraw(backend.ReleaseRequest{})
		}
	}},
	{"Break", "Break ends the leases that Inspect saw. Finding none is not an error.", func(t *trial) {
		t.needs(t.Break != nil && t.Inspect != nil, "Break")
		var last int64
		for _, mode := range t.modes() {
			holders := t.fill(mode)
			seen := t.inspect()
			holders[0].holds() // a renewal does not save a lease
			t.evict(seen)
			for _, holder := range holders {
				last = holder.follows(last)
				holder.isLost()
			}
			t.evict(seen)
		}
		t.actor("successor").takes().follows(last)
	}},
	{"BreakSparesSuccessor", "Break ends no leases but those that Inspect saw.", func(t *trial) {
		t.needs(t.Break != nil && t.Inspect != nil, "Break")
		for _, mode := range t.modes() {
			holder := t.actor("holder "+modeName(mode), inMode(mode)).takes()
			seen := t.inspect()
			if mode == (backend.Mode{}) {
				holder.releases()
			}
			successor := t.actor("later holder", inMode(mode)).takes()
			t.evict(seen)
			holder.isLost()
			successor.releases()
		}
	}},
	{"BreakFence", "BreakFence ends the lease that has the fence and no other. If there is none, it returns ErrLost.", func(t *trial) {
		t.needs(t.BreakFence != nil, "BreakFence")
		t.breakFence(1, backend.ErrLost)
		for _, mode := range t.modes() {
			holders := t.fill(mode)
			t.breakFence(holders[0].fence, nil)
			holders[0].isLost()
			successor := t.actor("successor", inMode(mode)).takes()
			t.breakFence(holders[0].fence, backend.ErrLost)
			for _, spared := range append(holders[1:], successor) {
				spared.releases()
			}
		}
	}},
	{"BreakWakes", "When a break makes room for the first waiter, the backend sends a Wake.", func(t *trial) {
		t.needs(t.BreakFence != nil && t.Listen != nil && !t.silent, "BreakFence and wake-ups")
		holder := t.actor("holder").takes()
		waiter := t.lineUp(1)[0]
		woken := waiter.listens()
		waiter.waits()
		t.breakFence(holder.fence, nil)
		receive(t, "the waiter's Wake", woken)
		waiter.takes().follows(holder.fence)
	}},
	{"InspectReleased", "Released means that the holder has unlocked. A backend that has List sets it.", func(t *trial) {
		t.needs(t.Inspect != nil && t.List != nil && t.Linger, "Inspect, List and Linger")
		holder := t.actor("holder").takes()
		shows := func(released bool) {
			for _, s := range []backend.State{t.inspect(), t.pages("List", t.List, t.key)[t.key]} {
				t.require(len(s.Holders) == 1 && s.Holders[0].Released == released, "the state is %+v, want Released to be %v", s, released)
			}
		}
		shows(false)
		holder.release(backend.ReleaseRequest{Linger: long}, nil)
		shows(true)
	}},
	{"InspectClaimed", "A backend may show a claim as Claimed until its waiter asks for it, and then tells the key's watchers. It shows no other holder so.", func(t *trial) {
		t.needs(t.Inspect != nil && t.Listen != nil, "Inspect and Listen")
		claimed := func() bool {
			return slices.ContainsFunc(t.inspect().Holders, func(h backend.Holder) bool { return h.Claimed })
		}
		holder := t.actor("holder", queued(rand.Text()), asksFirst).takes()
		waiter := t.lineUp(1, asksFirst)[0]
		t.require(!claimed(), "a holder that never waited is shown as Claimed")
		holder.releases()
		if claimed() && t.Watch != nil && !t.silent {
			calls := t.watches()
			waiter.takes()
			receive(t, "a watcher to hear that the claim became a lease", calls)
		}
		waiter.takes()
		t.require(!claimed(), "a waiter has asked for its claim, and is still shown as Claimed")
	}},
}

// fill gives the key one holder, or two if the mode admits them.
func (t *trial) fill(mode backend.Mode) []*actor {
	holders := []*actor{t.actor("first holder " + modeName(mode))}
	if mode != (backend.Mode{}) {
		holders = append(holders, t.actor("second holder "+modeName(mode)))
	}
	for _, holder := range holders {
		holder.with(inMode(mode), t.labelled(holder.name)).takes()
	}
	return holders
}

// labelled gives a request text as its metadata, or none if the backend keeps no metadata.
func (t *trial) labelled(text string) trait {
	if !t.Metadata {
		text = ""
	}
	return described(text)
}

func (t *trial) inspect() backend.State {
	s, err := t.Inspect(t.ctx, backend.InspectRequest{Key: t.key})
	t.note("Inspect = %v, %d holders, %d waiters, %s", s.Kind, len(s.Holders), s.Waiters, errorText(err))
	t.expect("Inspect", err, nil)
	return s
}

func (t *trial) evict(seen backend.State) {
	err := t.Break(t.ctx, backend.BreakRequest{Key: t.key, Version: seen.Version})
	t.note("Break(%q) = %s", seen.Version, errorText(err))
	t.expect("Break", err, nil)
}

func (t *trial) breakFence(fence int64, want error) {
	err := t.BreakFence(t.ctx, backend.BreakFenceRequest{Key: t.key, Fence: fence})
	t.note("BreakFence(%d) = %s", fence, errorText(err))
	t.expect("BreakFence", err, want)
}

func (t *trial) showsFree() {
	s := t.inspect()
	t.require(s.Kind == backend.KindFree && len(s.Holders) == 0 && s.TTL == 0, "the state of a free key is %+v", s)
}

func (t *trial) showsMetadata(want string) {
	got := t.actor("rival").isRefused().Holder.Metadata
	t.require(got == want, "the metadata is %.100q (%d bytes), want %.100q (%d bytes)", got, len(got), want, len(want))
}

// describes requires h to say nothing false of a, whose long lease began after
// start.
func (t *trial) describes(h backend.Holder, a *actor, start time.Time) {
	t.require((h.Fence == 0 || h.Fence == a.fence) && h.Metadata == a.req.Metadata && (h.Weight == 0 || h.Weight == a.req.Weight) &&
		!h.Released && (h.TTL == 0 || leftOfLong(h.TTL, start)),
		"%s, with fence %d, metadata %q and a lease of %v, is shown as %+v", a.name, a.fence, a.req.Metadata, long, h)
}

// leftOfLong reports whether ttl can be left of a long lease that began after
// start.
func leftOfLong(ttl time.Duration, start time.Time) bool {
	return atLeast(long)-time.Since(start) <= ttl && ttl <= long+patience
}
