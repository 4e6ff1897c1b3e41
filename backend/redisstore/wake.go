package redisstore

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/locker/locker/backend"
)

const (
	// probeTime is how long a subscription may be silent, while there are
	// waiters, before it is tested, and how long it has to pass the test.
	probeTime = 2 * time.Second

	minResubscribe     = 50 * time.Millisecond
	maxResubscribe     = 2 * time.Second
	refusedResubscribe = 30 * time.Second

	// A poller asks less often the longer it has waited, up to pollSteps of
	// pollStep, and the further back it is.
	pollStep  = 2 * time.Millisecond
	pollSteps = 50
)

// subscription is the state of one address's wake-ups.
type subscription struct {
	live   atomic.Bool // the server has confirmed it
	needed atomic.Bool // a waiter has counted on it since the last look
	heard  atomic.Bool // a message has come since the last look
}

// recheck says when a waiter should repeat its request, given how many are
// ahead of it and how soon the key may be its own without a wake-up.
func (s *Store) recheck(place backend.Place, ahead int, soon time.Duration) time.Duration {
	d := recheckLimit
	if soon > 0 {
		d = min(d, soon)
	}
	if sub, ok := s.subscriptions.Load(place.Address); ok {
		sub := sub.(*subscription)
		if sub.needed.Store(true); sub.live.Load() {
			return d
		}
	}
	step := pollStep * time.Duration(min(place.Attempt, pollSteps))
	return min(d, step+time.Duration(min(ahead, 1000))*(step/4+pollStep/4))
}

// listen keeps one subscription for an address until ctx ends.
func (s *Store) listen(ctx context.Context, address string, deliver func(backend.Wake)) {
	if s.polling || s.invalid != nil {
		<-ctx.Done()
		return
	}
	sub := new(subscription)
	s.subscriptions.Store(address, sub)
	defer s.subscriptions.Delete(address)

	for pause := minResubscribe; ; pause = min(2*pause, maxResubscribe) {
		start := time.Now()
		err := s.subscribe(ctx, s.namespace+"wake:"+address, sub, deliver)
		if sub.live.Swap(false) {
			deliver(backend.Wake{}) // waiters poll until there is a new one
		}
		if err != nil && isRefusal(err) {
			pause = refusedResubscribe
		} else if time.Since(start) > maxResubscribe {
			pause = minResubscribe
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// subscribe runs one subscription until it fails or ctx ends.
func (s *Store) subscribe(ctx context.Context, channel string, sub *subscription, deliver func(backend.Wake)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		defer cancel()
		s.probe(ctx, channel, sub)
	}()

	ready := func() {
		sub.live.Store(true)
		deliver(backend.Wake{})
	}
	return s.conn.Subscribe(ctx, channel, ready, func(payload string) {
		sub.heard.Store(true)
		if w, ok := parseWake(payload); ok {
			if s.replicas > 0 {
				w.Claim = 0 // the waiter must have the replicas confirm it
			}
			deliver(w)
		}
	})
}

// probe returns when the subscription is found dead, or ctx ends. The clients
// notice a silent connection late or never, and a PING would be answered by a
// master that has been replaced, so it publishes to the channel as a release
// would.
func (s *Store) probe(ctx context.Context, channel string, sub *subscription) {
	tick := time.NewTicker(probeTime)
	defer tick.Stop()
	for asked := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		heard, needed := sub.heard.Swap(false), sub.needed.Swap(false)
		if asked && !heard {
			return
		}
		if asked = needed && !heard; asked {
			ctx, cancel := context.WithTimeout(ctx, probeTime)
			cmds := []Command{{Args: []string{"PUBLISH", channel, "probe"}}}
			s.conn.Send(ctx, cmds)
			cancel()
			// A user who may subscribe but not publish can still be woken.
			asked = cmds[0].Err == nil || !isRefusal(cmds[0].Err)
			tick.Reset(probeTime)
		}
	}
}
