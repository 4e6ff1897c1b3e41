package conformance

import (
	"context"
	"strings"
	"sync/atomic"

	"github.com/locker/locker/backend"
)

var watchRules = []rule{
	{"Watch", "Watch calls changed when it has begun to hear of a key, and soon after each grant, release or break.", func(t *trial) {
		t.needs(t.Watch != nil && !t.silent, "Watch with wake-ups")
		t.key += "\x00\xff {*} " + strings.Repeat("k", 2*backend.BreakNoticeBytes)
		watchers := []<-chan struct{}{t.watches(), t.watches()}
		announces := func(what string, change func()) {
			for _, calls := range watchers {
				select {
				case <-calls:
				default:
				}
			}
			change()
			for _, calls := range watchers {
				receive(t, "a watcher to hear of "+what, calls)
			}
		}
		for _, mode := range t.modes() {
			holder := t.actor("holder "+modeName(mode), inMode(mode))
			announces("a grant", func() { holder.takes() })
			announces("a release", holder.releases)
		}
		if t.Break != nil {
			announces("a grant", func() { t.actor("holder").takes() })
			announces("a break", func() { t.evict(t.inspect()) })
		}
	}},
	{"WatchQueue", "With WatchQueue, Watch calls changed soon after a token takes a place in an empty queue.", func(t *trial) {
		t.needs(t.WatchQueue && !t.silent, "WatchQueue with wake-ups")
		for _, mode := range t.modes() {
			t.key = newKey()
			t.actor("holder").takes()
			calls := t.watches()
			for range 2 { // the second finds a queue that has been emptied
				t.awaitsQuiet(calls)
				waiter := t.lineUp(1, inMode(mode))[0]
				receive(t, "a watcher to hear of "+waiter.name, calls)
				waiter.withdraw(backend.ReleaseRequest{})
			}
		}
	}},
	{"WatchEnds", "Watch goes on until its context ends.", func(t *trial) {
		t.needs(t.Watch != nil, "Watch")
		t.lastsAsLongAsContext("Watch", func(ctx context.Context) { t.Watch(ctx, t.key, func() {}) })
	}},
	{"ListenBreaks", "ListenBreaks tells each of its callers of a key on which a lease was broken, cut to BreakNoticeBytes.", func(t *trial) {
		t.needs(t.ListenBreaks != nil && !t.silent && (t.Break != nil || t.BreakFence != nil), "ListenBreaks with wake-ups")
		if t.Break != nil {
			t.key = newKey() + " \x00\xff\n"
			t.announcesBreak(func(*actor) { t.evict(t.inspect()) })
		}
		if t.BreakFence != nil {
			t.key = newKey() + strings.Repeat("\xff", 2*backend.BreakNoticeBytes)
			t.announcesBreak(func(holder *actor) { t.breakFence(holder.fence, nil) })
		}
	}},
	{"ListenBreaksEnds", "ListenBreaks goes on until its context ends.", func(t *trial) {
		t.needs(t.ListenBreaks != nil, "ListenBreaks")
		t.lastsAsLongAsContext("ListenBreaks", func(ctx context.Context) { t.ListenBreaks(ctx, func(string) {}) })
	}},
}

// watches starts Watch on the trial's key, and returns where its later calls arrive.
func (t *trial) watches() <-chan struct{} {
	key, calls := t.key, make(chan struct{}, 1)
	t.background.Go(func() { t.Watch(t.ctx, key, func() { offer(calls, struct{}{}) }) })
	receive(t, "Watch to begin", calls)
	return calls
}

// awaitsQuiet discards the calls that earlier changes may still cause.
func (t *trial) awaitsQuiet(calls <-chan struct{}) {
	t.sleep(t.short / 2)
	select {
	case <-calls:
	default:
	}
}

// announcesBreak requires that two callers of ListenBreaks both hear of a break. Nothing
// shows when they have begun to listen, so it breaks one lease after another until they
// have.
func (t *trial) announcesBreak(evict func(holder *actor)) {
	notice := t.key[:min(len(t.key), backend.BreakNoticeBytes)]
	var heard [2]atomic.Bool
	for i := range heard {
		listen := t.nextBackend().Features().ListenBreaks
		t.background.Go(func() {
			listen(t.ctx, func(key string) { heard[i].CompareAndSwap(false, key == notice) })
		})
	}
	t.eventually(patience, "a listener has heard of no break", func() bool {
		evict(t.actor("holder").takes())
		return heard[0].Load() && heard[1].Load()
	})
}
