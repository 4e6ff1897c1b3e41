package postgres

import (
	"context"
	"encoding/hex"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/store/batch"
)

const (
	// watchRetry is how soon a watcher asks again after a failure.
	watchRetry = time.Second
	// watchLife is how long the server announces a key's changes for one request.
	watchLife = 30 * time.Second
)

// polls reports whether the wake-ups for an address fail to arrive just now.
func (s *Store) polls(address string) bool { return !s.listener.hears(s.wakeChannel(address)) }

// subscribe keeps sub on a channel until ctx ends.
func (s *Store) subscribe(ctx context.Context, channel string, sub *subscription) {
	if s.invalid == nil {
		s.listener.add(channel, sub)
		defer s.listener.remove(channel, sub)
	}
	<-ctx.Done()
}

// listen delivers no claims. The waiter must ask, so that nothing that arrives on
// a channel can grant a key, and so that its grant is durable before it is used.
func (s *Store) listen(ctx context.Context, address string, deliver func(backend.Wake)) {
	envelope := envelopeFor(address)
	s.subscribe(ctx, s.wakeChannel(address), &subscription{
		receive: func(payload string) {
			if wake, ok := envelope.open(payload); ok {
				deliver(wake)
			}
		},
		// After a loss, waiters must ask to learn that they are to poll.
		hearing: func(bool) { deliver(backend.Wake{}) },
	})
}

func (s *Store) listenBreaks(ctx context.Context, broken func(key string)) {
	s.subscribe(ctx, s.breakChannel(), &subscription{
		receive: func(payload string) {
			if key, err := hex.DecodeString(payload); err == nil {
				broken(string(key))
			}
		},
		hearing: func(bool) {},
	})
}

// watch asks the server to announce the key's changes, for as long as it can
// hear them.
func (s *Store) watch(ctx context.Context, key string, changed func()) {
	if s.invalid != nil {
		<-ctx.Done()
		return
	}
	channel, began := s.watchChannel(key), make(chan struct{}, 1)
	sub := &subscription{
		receive: func(string) { changed() },
		hearing: func(bool) {
			select {
			case began <- struct{}{}:
			default:
			}
		},
	}
	s.listener.add(channel, sub)
	defer s.listener.remove(channel, sub)

	var again <-chan time.Time
	for announced := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-began:
			announced = false
		case <-again:
		}
		if !s.listener.hears(channel) {
			continue
		}
		if err := s.askToWatch(ctx, key, channel); err != nil {
			announced, again = false, time.After(watchRetry)
			continue
		}
		if !announced {
			changed()
		}
		announced, again = true, time.After(watchLife/3)
	}
}

func (s *Store) askToWatch(ctx context.Context, key, channel string) error {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	_, err := s.do(ctx, newCall(batch.Normal, request{Op: "watch", KeyHash: keyHash(key), Channel: channel, TTL: toMicros(watchLife)}))
	return err
}
