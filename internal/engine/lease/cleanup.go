package lease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
	"github.com/locker/locker/internal/heap"
)

const (
	// A release is worth trying for as long as its lease could last, within
	// these limits.
	minReleaseLife = 10 * time.Second
	maxReleaseLife = 5 * time.Minute

	// The pause before a release is tried again doubles between these.
	minReleasePause = 100 * time.Millisecond
	maxReleasePause = 800 * time.Millisecond

	// maxReleaseSenders bounds the goroutines for a store that takes no batches of releases.
	maxReleaseSenders = 4096

	// Grace is how long a failed call waits for its own clean-up, so that its
	// caller normally finds the key as it was. It is half of what a call may
	// take once its context has ended.
	Grace = 50 * time.Millisecond
)

var errBacklog = errors.New("too many other releases were waiting")

// cleanUp sends releases in the background until they get through.
//
// A store that takes batches gets each release at once, and puts it before the acquires for
// the same node. So clean-up keeps pace with the calls that cause it, and a node that hangs
// holds up only its own.
type cleanUp struct {
	keeper *Keeper
	send   func(context.Context, []backend.ReleaseRequest, func(int, error))
	limit  int // on pending releases

	backlogs backlogs

	mu      sync.Mutex
	pending int
	fresh   []*owedRelease          // not tried yet, for want of room
	failed  heap.Heap[*owedRelease] // by their next tries
	timer   *time.Timer             // calls retry; nil if it is not running
}

type owedRelease struct {
	Release
	giveUp  instant
	group   *releaseGroup // nil once it has been tried
	failure error         // of the last try
	pause   time.Duration // after that try
	node    heap.Node[*owedRelease]
}

// releaseGroup is the releases of one call of ReleaseLater.
type releaseGroup struct {
	untried atomic.Int64
	tried   chan struct{}
}

// ReleaseLater sends releases in the background until they get through. The
// channel is closed once each has been tried, and is nil if there are none.
func (k *Keeper) ReleaseLater(releases ...Release) <-chan struct{} {
	if len(releases) == 0 {
		return nil
	}
	group := &releaseGroup{tried: make(chan struct{})}
	group.untried.Store(int64(len(releases)))
	c, now := &k.cleanUp, k.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range releases {
		k.life.Owed.Add()
		k.life.Tasks.Add()
		owed := &owedRelease{Release: r, giveUp: now + min(max(r.Lasts, minReleaseLife), maxReleaseLife), group: group}
		owed.node.Value = owed
		c.fresh = append(c.fresh, owed)
		c.backlogs.add(r.Key)
	}
	c.dispatchLocked(false)
	return group.tried
}

// dispatchLocked starts a round for the releases that there is room for. Those that have
// failed go only if again is set, and leave most of the room to new ones.
func (c *cleanUp) dispatchLocked(again bool) {
	k := c.keeper
	n := min(len(c.fresh), c.limit-c.pending)
	round := slices.Clone(c.fresh[:n])
	c.fresh = c.fresh[n:]
	if len(c.fresh) == 0 {
		c.fresh = nil
	}
	stopped := k.life.Running.Err() != nil
	for now := k.Now(); len(c.failed) > 0; {
		r := c.failed[0].Value
		if !stopped && (!again || instant(r.node.Rank()) > now || c.pending+len(round) >= c.limit/4) {
			break
		}
		c.failed.Remove(&r.node)
		round = append(round, r)
	}
	c.pending += len(round)
	if len(round) > 0 {
		k.life.Go(func() { c.try(round) })
	}
	if len(c.failed) > 0 && c.timer == nil {
		c.timer = time.AfterFunc(minReleasePause, c.retry)
	}
}

// retry sends again the failed releases whose pause is over.
func (c *cleanUp) retry() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.timer != nil {
		c.timer.Stop()
		c.timer = nil
	}
	c.dispatchLocked(true)
}

// try sends releases once, unless it is too late for them. Any that has no answer within the
// operation timeout counts as failed.
func (c *cleanUp) try(round []*owedRelease) {
	k := c.keeper
	round = slices.DeleteFunc(round, func(r *owedRelease) bool {
		why := c.tooLate(r)
		if why != nil {
			k.drop(r, why)
			c.tried(r, false)
		}
		return why != nil
	})
	if len(round) == 0 {
		return
	}
	reqs := make([]backend.ReleaseRequest, len(round))
	for i, r := range round {
		reqs[i] = r.request()
	}

	ctx, cancel := context.WithTimeout(k.life.Running, k.sender.Timeout)
	defer cancel()
	began, answered, all := k.Now(), make([]atomic.Bool, len(round)), make(chan struct{})
	var answers atomic.Int64
	finish := func(i int, err error) {
		if answered[i].Swap(true) {
			return
		}
		c.note(ctx, round[i], round[i].note(err, began, k.Now()))
		if answers.Add(1) == int64(len(round)) {
			close(all)
		}
	}
	c.send(ctx, reqs, finish)
	if !rpc.Await(ctx, all) {
		for i := range round {
			finish(i, ctx.Err())
		}
	}
}

// tooLate returns why a release is no longer worth sending, or nil. A release of a place
// in a queue stays useful for longer than one of a lease: the place lives as long as the
// client sends heartbeats, which is until it stops accepting calls.
func (c *cleanUp) tooLate(r *owedRelease) error {
	k := c.keeper
	switch late := k.Now() - r.giveUp; {
	case k.life.Running.Err() != nil:
		return rpc.ErrClosed
	case late < 0 || r.Queued && late < backend.AddressMemory && k.life.Accepting.Err() == nil:
		return nil
	}
	return rpc.Unavailable(cmp.Or(r.failure, errBacklog))
}

// note takes in what came of a try under ctx.
func (c *cleanUp) note(ctx context.Context, r *owedRelease, err error) {
	k := c.keeper
	switch {
	case err == nil || errors.Is(err, backend.ErrLost) && r.Remember == 0:
		k.life.Owed.Done()
	case rpc.Final(err):
		k.drop(r, err)
	default:
		r.failure = rpc.TimedOut(ctx, k.sender.Timeout, err)
	}
	c.tried(r, err != nil && !rpc.Final(err))
}

// tried ends a release's try, and keeps it for another if again is set.
func (c *cleanUp) tried(r *owedRelease, again bool) {
	if r.group != nil && r.group.untried.Add(-1) == 0 {
		close(r.group.tried)
	}
	r.group = nil

	c.mu.Lock()
	defer c.mu.Unlock()
	c.pending--
	if again {
		// Try more often as giveUp nears.
		now := c.keeper.Now()
		c.failed.Set(&r.node, int64(now+min(r.pause, (r.giveUp-now).Abs()/2)))
		r.pause = min(max(2*r.pause, minReleasePause), maxReleasePause)
	} else {
		c.backlogs.remove(r.Key)
		defer c.keeper.life.Tasks.Done()
	}
	c.dispatchLocked(!again) // a success shows that the store is back
}

// drop gives up on a release, and notes why.
func (k *Keeper) drop(r *owedRelease, why error) {
	what := "release"
	if r.Remember > 0 {
		what = "record of Once"
	}
	k.dropped.Store(new(fmt.Errorf("locker: gave up on the %s for %.100q: %w", what, r.Key, why)))
	k.life.Owed.Done()
}

// WatchDrops returns a function that tells why the keeper last gave up on a
// release. That function returns nil if there has been none since this call.
func (k *Keeper) WatchDrops() func() error {
	before := k.dropped.Load()
	return func() error {
		if last := k.dropped.Load(); last != before {
			return *last
		}
		return nil
	}
}

// AwaitBriefly waits for the channels that are not nil, for at most [Grace] in all.
func AwaitBriefly(channels ...<-chan struct{}) {
	var expired <-chan time.Time
	for _, done := range channels {
		if done == nil {
			continue
		}
		if expired == nil {
			expired = time.After(Grace)
		}
		select {
		case <-done:
		case <-expired:
			return
		}
	}
}
