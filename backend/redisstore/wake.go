package redisstore

import (
	"context"

	"github.com/locker/locker/backend"
)

func (s *Store) wakeChannel(address string) string { return s.namespace + "wake:" + address }

// polls reports whether the wake-ups for an address fail to arrive just now. A call
// shows that a waiter depends on them, so their channel is probed if it stays quiet.
func (s *Store) polls(address string) bool { return !s.hub.Check(s.wakeChannel(address)) }

// listen passes on the wake-ups for an address until ctx ends. The zero Wake makes the
// client send a heartbeat, which brings what it missed and tells it whether to poll.
func (s *Store) listen(ctx context.Context, address string, deliver func(backend.Wake)) {
	defer s.stamps.byAddress.Delete(address) // a client listens once, so its address is not used again
	s.hub.Listen(ctx, s.wakeChannel(address), func(bool) { deliver(backend.Wake{}) }, func(payload string) {
		if wake, ok := parseWake(payload); ok {
			deliver(s.vetted(wake))
		}
	})
}
