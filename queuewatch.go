package locker

import (
	"context"
	"sync"
	"time"

	"github.com/locker/locker/backend"
)

// minQueuePoll is the shortest pause between polls of a queue, where the store sends no
// notices.
const minQueuePoll = 80 * time.Millisecond

// queueWatches has the queues that a client watches for [Lock.Wanted]. The readers of a key
// share one watch, or each change of holders would cost a request for every reader.
type queueWatches struct {
	mu    sync.Mutex
	byKey map[string]*queueWatch
}

type queueWatch struct {
	queued chan struct{}
	cancel context.CancelFunc
	users  int
}

// watchQueue returns a channel that is closed once the store has a waiter for key. The
// caller must call stop.
func (c *Client) watchQueue(key string) (queued <-chan struct{}, stop func()) {
	if c.features.Waiters == nil {
		return nil, func() {}
	}
	all := &c.queues
	all.mu.Lock()
	defer all.mu.Unlock()
	w := all.byKey[key]
	if w == nil || isClosed(w.queued) {
		ctx, cancel := context.WithCancel(c.life.Open)
		w = &queueWatch{queued: make(chan struct{}), cancel: cancel}
		if all.byKey == nil {
			all.byKey = make(map[string]*queueWatch)
		}
		all.byKey[key] = w
		c.life.Go(func() { c.awaitQueue(ctx, key, w.queued) })
	}
	w.users++

	return w.queued, func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		w.users--
		if w.users == 0 {
			w.cancel()
			if all.byKey[key] == w {
				delete(all.byKey, key)
			}
		}
	}
}

// awaitQueue closes queued when it finds a waiter for key, unless ctx ends first. A
// request that fails is repeated at the next look.
func (c *Client) awaitQueue(ctx context.Context, key string, queued chan<- struct{}) {
	var changed chan struct{}
	var hears bool // notices work: a store sends a first one as soon as it has subscribed
	for ctx.Err() == nil {
		asking, cancel := context.WithTimeout(ctx, c.timeout)
		waiters, _ := c.features.Waiters(asking, backend.WaitersRequest{Key: key, Limit: 1})
		cancel()
		if len(waiters) > 0 {
			close(queued)
			return
		}
		if changed == nil && c.features.WatchQueue {
			changed = c.hearChanges(ctx, key)
		}
		pause := maxWatchPause
		if !hears {
			pause = c.queues.pollPause()
		}
		hears = awaitChange(ctx, changed, time.Now().Add(pause)) || hears
	}
}

// pollPause grows with the number of keys, so that polling adds at most 1,000 requests a second.
func (q *queueWatches) pollPause() time.Duration {
	q.mu.Lock()
	defer q.mu.Unlock()
	return min(max(minQueuePoll, time.Duration(len(q.byKey))*time.Millisecond), maxWatchPause)
}
