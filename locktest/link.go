package locktest

import (
	"context"
	"fmt"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
)

// state is that of a link, worded to follow "the client". A link goes between connected
// and cutOff, and from either to crashed, where it stays.
type state string

const (
	connected state = "is connected"
	cutOff    state = "is cut off"
	crashed   state = "has crashed"
)

var (
	errCutOff = fmt.Errorf("locktest: the client is cut off: %w", backend.ErrNotApplied)
	// A refusal is never sent again, so a crashed client closes without delay.
	errCrashed = fmt.Errorf("locktest: the client has crashed: %w: %w", locker.ErrClosed, backend.ErrRefused)
)

// link is one client's connection to the store, and the backend that the client is given.
type link struct {
	store *Store

	state    state
	online   context.Context // ends when the link stops being connected
	hangUp   context.CancelFunc
	restored chan struct{} // closed when it is connected again after that
}

func newLink(s *Store) *link {
	l := &link{store: s, restored: make(chan struct{})}
	l.enter(connected)
	return l
}

// enter changes the link's state. The caller holds the store's mutex.
func (l *link) enter(to state) {
	l.state = to
	if to != connected {
		l.hangUp()
		return
	}
	l.online, l.hangUp = context.WithCancel(context.Background())
	close(l.restored)
	l.restored = make(chan struct{})
}

// send runs a request if the link is connected.
func (l *link) send(request func() error) error {
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	switch l.state {
	case cutOff:
		return errCutOff
	case crashed:
		return errCrashed
	}
	return request()
}

// subscribe runs listen each time that the link is connected, until ctx ends. The context
// that listen gets ends as soon as the link is not. A store tells a new listener to look
// for what it has missed, so a client catches up after Reconnect.
func (l *link) subscribe(ctx context.Context, listen func(context.Context)) {
	for ctx.Err() == nil {
		l.store.mu.Lock()
		online, restored := l.online, l.restored
		l.store.mu.Unlock()

		if online.Err() == nil {
			session, cancel := context.WithCancel(online)
			stop := context.AfterFunc(ctx, cancel)
			listen(session)
			stop()
			cancel()
		}
		select {
		case <-restored:
		case <-ctx.Done():
		}
	}
}
