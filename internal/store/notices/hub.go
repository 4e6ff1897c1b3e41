package notices

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/locker/locker/internal/engine/rpc"
)

const (
	// The pause before a new connection doubles from minPause to maxPause. It goes up
	// to longPause where the server refuses the connection or never delivers on it.
	minPause  = 50 * time.Millisecond
	maxPause  = 2 * time.Second
	longPause = 30 * time.Second

	// A client library may be slow to close a connection to a silent server. The next
	// connection does not wait for that, unless maxConnections are open.
	maxConnections = 4
	// closeTime is how long the last listener waits for the connections to close.
	closeTime = 50 * time.Millisecond
)

// Hub shares one connection among a store's listeners, and has none while nobody
// listens. A nil Hub never hears anything.
type Hub struct {
	transport Transport
	open      context.Context // ends at Close
	close     context.CancelFunc
	running   sync.WaitGroup

	mu        sync.Mutex
	listeners map[string]map[*listener]struct{} // by channel
	current   *connection                       // nil between connections
	stop      context.CancelFunc                // ends the latest maintain
	stopped   <-chan struct{}                   // closed when that has returned
}

// listener holds the functions given to [Hub.Listen].
type listener struct {
	hearing func(bool)
	message func(payload string)
}

// New returns a hub that connects when it gets its first listener.
func New(t Transport) *Hub {
	h := &Hub{transport: t, listeners: make(map[string]map[*listener]struct{})}
	h.open, h.close = context.WithCancel(context.Background())
	return h
}

// Close ends the hub's connection for good, and waits for its goroutines.
func (h *Hub) Close() {
	h.mu.Lock()
	h.close()
	h.mu.Unlock()
	h.running.Wait()
}

// Listen passes the channel's messages to message until ctx ends. It calls hearing
// whenever it begins or ceases to hear them. Neither function may block or call the
// hub, and neither is called after Listen has returned.
func (h *Hub) Listen(ctx context.Context, channel string, hearing func(bool), message func(payload string)) {
	defer h.join(channel, &listener{hearing, message})()
	<-ctx.Done()
}

// Hears reports whether the channel's messages are believed to arrive just now.
func (h *Hub) Hears(channel string) bool { return h.look(channel, false) }

// Check is [Hub.Hears], and also has the channel probed once it has been quiet for a
// few seconds. Calling it more often sends no more probes.
func (h *Hub) Check(channel string) bool { return h.look(channel, true) }

func (h *Hub) look(channel string, check bool) bool {
	if h == nil {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.current == nil || h.current.channels[channel] == nil {
		return false
	}
	sub := h.current.channels[channel]
	sub.checked = sub.checked || check
	return sub.state.hears()
}

func (h *Hub) join(channel string, l *listener) (leave func()) {
	if h == nil {
		return func() {}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.open.Err() != nil {
		return func() {}
	}
	if len(h.listeners) == 0 {
		ctx, stop := context.WithCancel(h.open)
		stopped := make(chan struct{})
		h.stop, h.stopped = stop, stopped
		h.running.Go(func() {
			defer close(stopped)
			h.maintain(ctx)
		})
	}
	if h.listeners[channel] == nil {
		h.listeners[channel] = make(map[*listener]struct{})
	}
	h.listeners[channel][l] = struct{}{}
	if c := h.current; c != nil && !c.gated {
		if sub := c.channels[channel]; sub == nil {
			c.request(channel)
		} else if sub.state.hears() {
			l.hearing(true)
		}
	}
	return func() { h.leave(channel, l) }
}

func (h *Hub) leave(channel string, l *listener) {
	h.mu.Lock()
	delete(h.listeners[channel], l)
	if len(h.listeners[channel]) == 0 {
		delete(h.listeners, channel)
	}
	last, stopped := len(h.listeners) == 0, h.stopped
	if last {
		h.stop()
		h.current = nil
	}
	h.mu.Unlock()
	if last {
		select {
		case <-stopped:
		case <-time.After(closeTime):
		}
	}
}

// maintain makes one connection after another until ctx ends.
func (h *Hub) maintain(ctx context.Context) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	open := make(chan struct{}, maxConnections)
	for pause := time.Duration(0); rpc.Sleep(ctx, pause); {
		select {
		case open <- struct{}{}:
		case <-ctx.Done():
			return
		}
		start := time.Now()
		switch err := h.connect(ctx, &tasks, func() { <-open }); {
		case h.transport.Refused(err):
			pause = longPause
		case errors.Is(err, errGateShut):
			pause = min(max(2*pause, minPause), longPause)
		case time.Since(start) >= maxPause:
			pause = 0
		default:
			pause = min(max(2*pause, minPause), maxPause)
		}
	}
}
