package redisstore

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
)

const (
	// Wake-ups are tested when waiters count on them and none has come for
	// minSilence. While the queue stands still, that time grows to maxSilence.
	minSilence = 500 * time.Millisecond
	maxSilence = 4 * time.Second
	// Waiters poll if a probe is not back within probeTime. The connection is
	// replaced after maxProbes, each of which has twice the time of the last.
	probeTime = 250 * time.Millisecond
	maxProbes = 3
)

// probeScript publishes as a release would. A PING would be answered by a master
// that has been replaced, and some servers allow PUBLISH only outside scripts.
const probeScript = `return type(redis.pcall('PUBLISH', ARGV[1], 'probe')) == 'number' and 'sent' or 'refused'`

// wakeups is the state of one address's wake-ups.
type wakeups struct {
	channel string
	deliver func(backend.Wake)
	needed  chan struct{} // signals that a waiter counts on them

	subscribed atomic.Bool
	deaf       atomic.Bool // a probe has failed, and nothing has come since
	heard      atomic.Bool // a message has come since the last look
	arrived    atomic.Bool // a new waiter has come since the last look
}

// polls reports whether the wake-ups for an address fail to arrive just now. Calling
// it says that a waiter counts on them.
func (s *Store) polls(address string) bool {
	w, ok := s.pubsub.addresses.Load(address)
	return !ok || !w.(*wakeups).relyOn()
}

// relyOn notes a waiter, and reports whether it can expect to be woken.
func (w *wakeups) relyOn() bool {
	select {
	case w.needed <- struct{}{}:
	default:
	}
	return w.subscribed.Load() && !w.deaf.Load()
}

// listen passes on the wake-ups for an address until ctx ends.
func (s *Store) listen(ctx context.Context, address string, deliver func(backend.Wake)) {
	if s.polling || s.invalid != nil {
		<-ctx.Done()
		return
	}
	w := &wakeups{channel: s.namespace + "wake:" + address, deliver: deliver, needed: make(chan struct{}, 1)}
	s.pubsub.addresses.Store(address, w)
	defer s.pubsub.addresses.Delete(address)

	// Either way every waiter asks again, and learns whether to poll.
	set := func(subscribed bool) {
		w.subscribed.Store(subscribed)
		deliver(backend.Wake{})
	}
	defer s.pubsub.join(s.conn, w.channel, &listener{
		ready: func() { set(true) },
		lost:  func() { set(false) },
		message: func(payload string) {
			w.heard.Store(true)
			w.deaf.Store(false)
			if wake, ok := parseWake(payload); ok {
				if s.replicas > 0 {
					wake.Claim = 0 // the waiter must have the replicas confirm it
				}
				deliver(wake)
			}
		},
	})()

	for limit := minSilence; w.awaitSilence(ctx, limit); {
		if w.heard.Load() || !w.subscribed.Load() {
			limit = minSilence
			continue
		}
		s.probe(ctx, w)
		limit = min(2*limit, maxSilence)
	}
}

// awaitSilence waits until a waiter counts on wake-ups, and then for limit, or
// less if the queue moves. It reports whether ctx lasted.
func (w *wakeups) awaitSilence(ctx context.Context, limit time.Duration) bool {
	select {
	case <-w.needed:
	case <-ctx.Done():
		return false
	}
	w.heard.Store(false)
	for waited := minSilence; rpc.Sleep(ctx, minSilence); waited += minSilence {
		if w.arrived.Swap(false) || w.heard.Load() || waited >= limit {
			return true
		}
	}
	return false
}

// probe tests whether a wake-up would arrive, and has the waiters poll if not.
func (s *Store) probe(ctx context.Context, w *wakeups) {
	var refused atomic.Bool
	for i := range maxProbes {
		go func() {
			if s.probeRefused(w.channel) {
				refused.Store(true)
			}
		}()
		if !rpc.Sleep(ctx, probeTime<<i) || w.heard.Load() {
			return
		}
		if !w.deaf.Swap(true) {
			w.deliver(backend.Wake{})
		}
		if refused.Load() {
			return // another connection would do no better
		}
	}
	s.pubsub.reconnect()
}

// probeRefused sends one probe, and reports whether the server turned it down.
func (s *Store) probeRefused(channel string) bool {
	// Any slot, so that one silent master cannot swallow every probe.
	key := s.counterOf(rand.N[uint16](slotCount))
	ctx, cancel := context.WithTimeout(context.Background(), probeTime<<maxProbes)
	defer cancel()
	cmds := []Command{{Args: []string{"EVAL", probeScript, "1", key, channel}, KeyIndex: 3}}
	s.conn.Send(ctx, cmds)
	return cmds[0].Reply == "refused" || cmds[0].Err != nil && isRefusal(cmds[0].Err)
}
