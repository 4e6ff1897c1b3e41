package lease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
)

const (
	// A release is worth trying for as long as its lease could last, within
	// these limits.
	minReleaseLife = 10 * time.Second
	maxReleaseLife = 5 * time.Minute

	// These bound the goroutines that send releases in the background. Those
	// that have failed are kept apart, so that they delay no new one.
	maxFreshReleases  = 1024
	maxFailedReleases = 256
	failedPause       = 100 * time.Millisecond

	// Grace is how long a failed call waits for its own clean-up, so that its
	// caller normally finds the key as it was. It is half of what a call may
	// take once its context has ended.
	Grace = 50 * time.Millisecond
)

// Release is one that the client owes the store.
type Release struct {
	Key, Token string
	Tombstone  bool
	// Remember and Value are the record of Once, if there is one to write.
	Remember time.Duration
	Value    string
	// HoldUntil is the end of the minimum hold, if any.
	HoldUntil time.Time
	// Lasts is how long the token may keep the key without this release.
	Lasts time.Duration
	// Queued means that the token may have a place in a queue.
	Queued bool

	inDoubt    bool    // a send has failed, and yet may have run
	doubtSince instant // when the first such send began
}

// request is built for each send, since less of the minimum hold is left.
func (r *Release) request() backend.ReleaseRequest {
	req := backend.ReleaseRequest{Key: r.Key, Token: r.Token, Tombstone: r.Tombstone, Remember: r.Remember, Value: r.Value}
	if !r.HoldUntil.IsZero() {
		req.Linger = max(time.Until(r.HoldUntil), 0)
	}
	return req
}

// send sends the release once. It returns ErrLost only if no earlier send
// explains why the token is gone.
func (r *Release) send(ctx context.Context, k *Keeper) error {
	began := k.Now()
	err := k.store.Release(ctx, r.request())
	if !r.inDoubt {
		r.inDoubt, r.doubtSince = rpc.InDoubt(err), began
		return err
	}
	// If the earlier send ran and wrote a record, the store recognises this one by
	// that record, but only for as long as the record lasts.
	if errors.Is(err, backend.ErrLost) && k.Now()-r.doubtSince >= ValidFor(r.Remember) {
		return nil
	}
	return err
}

// Release gives back the key of a lease that lasted until its End. After
// ErrUnavailable it goes on in the background.
func (k *Keeper) Release(r Release) error {
	err := k.sender.SendDetached(func(ctx context.Context) error { return r.send(ctx, k) })
	switch {
	case err == nil:
	case errors.Is(err, backend.ErrLost):
		return rpc.Lost(r.Key, "was gone from the store at Unlock")
	case errors.Is(err, rpc.ErrUnavailable):
		k.ReleaseLater(r)
	}
	return err
}

// ReleaseLater sends releases in the background until they get through. The
// channel is closed once each has been tried, and is nil if there are none.
func (k *Keeper) ReleaseLater(releases ...Release) <-chan struct{} {
	if len(releases) == 0 {
		return nil
	}
	group := &releaseGroup{tried: make(chan struct{})}
	group.untried.Store(int64(len(releases)))
	now := k.Now()
	for _, r := range releases {
		k.life.Owed.Add()
		owed := &owedRelease{Release: r, giveUp: now + min(max(r.Lasts, minReleaseLife), maxReleaseLife), group: group}
		if k.fresh.add(owed) {
			k.life.Go(k.sendFresh)
		}
	}
	return group.tried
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

type owedRelease struct {
	Release
	giveUp  instant
	group   *releaseGroup
	failure error // of the last try
}

type releaseGroup struct {
	untried atomic.Int64
	tried   chan struct{}
}

func (k *Keeper) sendFresh() {
	for r := k.fresh.next(); r != nil; r = k.fresh.next() {
		if k.try(r); r.group.untried.Add(-1) == 0 {
			close(r.group.tried)
		}
	}
}

// sendFailed pauses for as long as the store goes on failing.
func (k *Keeper) sendFailed() {
	failing := true
	for r := k.failed.next(); r != nil; r = k.failed.next() {
		if failing && k.worthTrying(r) {
			rpc.Sleep(k.life.Running, failedPause)
		}
		failing = !k.try(r)
	}
}

// worthTrying reports whether a release could still free anything. A place lives for as
// long as the store hears from its client, which falls silent once it stops accepting calls.
func (k *Keeper) worthTrying(r *owedRelease) bool {
	late := k.Now() - r.giveUp
	return late < 0 || r.Queued && late < backend.AddressMemory && k.life.Accepting.Err() == nil
}

// try sends a release once, unless it is too late for that. If it fails, try
// keeps it for later and returns false.
func (k *Keeper) try(r *owedRelease) bool {
	switch {
	case k.life.Running.Err() != nil:
		k.drop(r, rpc.ErrClosed)
		return true
	case !k.worthTrying(r):
		k.drop(r, rpc.Unavailable(cmp.Or(r.failure, errBacklog)))
		return true
	}
	ctx, cancel := context.WithTimeout(k.life.Running, k.sender.Timeout)
	defer cancel()
	switch err := r.send(ctx, k); {
	case err == nil || errors.Is(err, backend.ErrLost) && r.Remember == 0:
		k.life.Owed.Done()
	case rpc.Final(err):
		k.drop(r, err)
	default:
		r.failure = rpc.TimedOut(ctx, k.sender.Timeout, err)
		if k.failed.add(r) {
			k.life.Go(k.sendFailed)
		}
		return false
	}
	return true
}

var errBacklog = errors.New("too many other releases were waiting")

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

// releasePool is a queue of releases, and the count of goroutines that send them.
type releasePool struct {
	limit int

	mu      sync.Mutex
	queue   []*owedRelease
	workers int
}

// add reports whether the caller must start another worker.
func (p *releasePool) add(r *owedRelease) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queue = append(p.queue, r)
	if p.workers == p.limit {
		return false
	}
	p.workers++
	return true
}

// next returns nil if the queue is empty, and the caller is then no longer a worker.
func (p *releasePool) next() *owedRelease {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.queue) == 0 {
		p.queue = nil
		p.workers--
		return nil
	}
	r := p.queue[0]
	p.queue[0], p.queue = nil, p.queue[1:]
	return r
}
