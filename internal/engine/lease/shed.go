package lease

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/locker/locker/backend"
)

// When calls with short waits come faster than a key can serve them, the first in its queue
// is always one that has just given up, or is about to. Nobody gets the key, and each call
// costs a release. So while calls for a key give up in crowds, the client lets only a
// trickle of the short ones reach the store.

const (
	// A key becomes swamped when it is owed more than maxKeyBacklog releases at once. It
	// stays so until calmTime has passed with no new release.
	maxKeyBacklog = 64
	calmTime      = 250 * time.Millisecond
	// A short call for such a key comes at least tricklePause after the last, and drainPause
	// after a call has given up.
	tricklePause = 2 * time.Millisecond
	drainPause   = 10 * time.Millisecond
)

var errSwamped = fmt.Errorf("%w: too many of the client's calls for the key give up before their turn", backend.ErrNotApplied)

// backlogs counts the releases that each key is owed.
type backlogs struct {
	swamped atomic.Int32 // how many keys are swamped

	mu    sync.Mutex
	byKey map[string]*backlog
}

type backlog struct {
	size   int
	calm   *time.Timer   // set while the key is swamped
	calmed chan struct{} // closed when calm has fired
	next   time.Time     // when a short call may next be sent
}

func (all *backlogs) add(key string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	b := all.byKey[key]
	if b == nil {
		b = new(backlog)
		all.byKey[key] = b
	}
	b.size++
	switch {
	case b.calm != nil:
		b.next = time.Now().Add(drainPause)
		if b.calm.Stop() {
			b.calm.Reset(calmTime)
		}
	case b.size > maxKeyBacklog:
		all.swamped.Add(1)
		b.calmed = make(chan struct{})
		b.calm = time.AfterFunc(calmTime, func() {
			all.mu.Lock()
			defer all.mu.Unlock()
			all.swamped.Add(-1)
			close(b.calmed)
			b.calm = nil
			if b.size == 0 {
				delete(all.byKey, key)
			}
		})
	}
}

func (all *backlogs) remove(key string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	b := all.byKey[key]
	b.size--
	if b.size == 0 && b.calm == nil {
		delete(all.byKey, key)
	}
}

// shed returns nil if a request for key may be sent now, and otherwise a channel that is
// closed once the key is calm. Only requests whose ctx ends within short are ever held
// back.
func (all *backlogs) shed(ctx context.Context, key string, short time.Duration) <-chan struct{} {
	if all.swamped.Load() == 0 {
		return nil
	}
	if deadline, ok := ctx.Deadline(); !ok || time.Until(deadline) > short {
		return nil
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	b := all.byKey[key]
	if b == nil || b.calm == nil {
		return nil
	}
	if time.Now().Before(b.next) {
		return b.calmed
	}
	b.next = time.Now().Add(tricklePause)
	return nil
}
