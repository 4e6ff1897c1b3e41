package sqlstore

import (
	"context"
	"encoding/hex"
	"sync"
	"sync/atomic"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
	"github.com/locker/locker/internal/store/batch"
	"github.com/locker/locker/internal/store/machine"
)

// These databases push nothing. Wake-ups and the notices of breaks come with heartbeats, and
// watchers poll. Only a wake-up that the store itself has committed is delivered at once.

const (
	// breaksAddress has the notices of breaks. No client can have that name.
	breaksAddress = "*"

	// A watcher polls every watchPause, and less often if that would make more than one poll
	// in each watchSpacing for the store.
	watchPause   = 80 * time.Millisecond
	watchSpacing = 500 * time.Microsecond
	watchTimeout = 2 * time.Second
)

func breakToken(h hash) string { return hex.EncodeToString(h[:]) }

// listeners are the store's clients. Callbacks run under the mutex, so none follows the return
// of the method that was given it.
type listeners struct {
	mu       sync.Mutex
	wakes    map[string]func(backend.Wake) // by address
	breaks   map[*func(key string)]struct{}
	watchers atomic.Int64
}

// subscribe has an entry in one of the listeners' maps until ctx ends.
func subscribe[K comparable, V any](ctx context.Context, l *listeners, all *map[K]V, key K, value V, started func()) {
	l.mu.Lock()
	if *all == nil {
		*all = make(map[K]V)
	}
	(*all)[key] = value
	started()
	l.mu.Unlock()

	<-ctx.Done()

	l.mu.Lock()
	defer l.mu.Unlock()
	delete(*all, key)
}

// listen starts with the zero Wake. That makes the client send a heartbeat, which tells it to poll.
func (s *Store) listen(ctx context.Context, address string, deliver func(backend.Wake)) {
	subscribe(ctx, &s.listeners, &s.listeners.wakes, address, deliver, func() { deliver(backend.Wake{}) })
}

func (s *Store) listenBreaks(ctx context.Context, broken func(key string)) {
	subscribe(ctx, &s.listeners, &s.listeners.breaks, &broken, struct{}{}, func() {})
}

func (l *listeners) wake(notices []machine.Notice) {
	if len(notices) == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, n := range notices {
		if deliver := l.wakes[n.Address]; deliver != nil {
			deliver(n.Wake)
		}
	}
}

func (l *listeners) broken(key string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for broken := range l.breaks {
		(*broken)(key[:min(len(key), backend.BreakNoticeBytes)])
	}
}

// watch polls the key's version. All watchers poll at the same moments, and so share a batch.
func (s *Store) watch(ctx context.Context, key string, changed func()) {
	s.listeners.watchers.Add(1)
	defer s.listeners.watchers.Add(-1)
	for seen := int64(-1); ; {
		c := newCall(batch.KeepAlive, key, nil)
		c.purpose = forWatch
		polling, cancel := context.WithTimeout(ctx, watchTimeout)
		if s.do(polling, c) == nil && c.version != seen {
			seen = c.version
			changed()
		}
		cancel()

		pause := max(watchPause, time.Duration(s.listeners.watchers.Load())*watchSpacing)
		if !rpc.Sleep(ctx, time.Until(time.Now().Truncate(pause).Add(pause))) {
			return
		}
	}
}
