package postgres

import (
	"context"
	"encoding/hex"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/store/batch"
	"github.com/locker/locker/internal/store/notices"
)

// hub returns the hub for the store's channels, or nil if the store cannot listen.
func (s *Store) hub() *notices.Hub {
	if s.listener == nil {
		return nil
	}
	return s.listener.hub
}

// polls reports whether the wake-ups for an address fail to arrive just now.
func (s *Store) polls(address string) bool { return !s.hub().Hears(s.wakeChannel(address)) }

// listen passes on the wake-ups for an address until ctx ends. The zero Wake makes the
// client send a heartbeat, which brings what it missed and tells it whether to poll.
//
// No wake-up carries a claim. The waiter must ask, so that nothing that arrives on a
// channel can grant a key, and so that its grant is durable before it is used.
func (s *Store) listen(ctx context.Context, address string, deliver func(backend.Wake)) {
	envelope := envelopeFor(address)
	s.hub().Listen(ctx, s.wakeChannel(address), func(bool) { deliver(backend.Wake{}) }, func(payload string) {
		if wake, ok := envelope.open(payload); ok {
			deliver(wake)
		}
	})
}

func (s *Store) listenBreaks(ctx context.Context, broken func(key string)) {
	s.hub().Listen(ctx, s.breakChannel(), func(bool) {}, func(payload string) {
		if key, err := hex.DecodeString(payload); err == nil {
			broken(string(key))
		}
	})
}

// watch marks the key as watched, which makes the server announce its changes.
func (s *Store) watch(ctx context.Context, key string, changed func()) {
	channel := s.watchChannel(key)
	s.hub().Watch(ctx, channel, func(ctx context.Context) error { return s.markWatched(ctx, key, channel) }, changed)
}

func (s *Store) markWatched(ctx context.Context, key, channel string) error {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	_, err := s.do(ctx, newCall(batch.Normal, request{Op: "watch", KeyHash: keyHash(key), Channel: channel, TTL: toMicros(notices.MarkLife)}))
	return err
}
