package postgres

import (
	"context"
	"encoding/hex"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/store/batch"
)

const (
	// keepAlive is a third of the schema's place_life.
	keepAlive = time.Second
	// guardPoll is how often the first waiter asks while a guard keeps the key,
	// since the end of a transaction wakes nobody.
	guardPoll = 25 * time.Millisecond

	// One who hears no wake-ups asks less often the longer it has waited, up to
	// pollSteps of pollStep, and the further back it is.
	pollStep  = 2 * time.Millisecond
	pollSteps = 25

	// watchLife is how long the server announces a key's changes for one request.
	watchLife = 30 * time.Second
)

// recheck says when the waiter that got rep should repeat its request.
func (s *Store) recheck(place backend.Place, rep *reply) time.Duration {
	d := keepAlive
	switch {
	case rep.Ahead > 0 || rep.Holder == nil:
	case rep.Guarded:
		d = guardPoll
	default: // a lease that lapses wakes nobody
		d = min(d, rep.Holder.TTL.duration()+time.Millisecond)
	}
	if rep.delay != nil {
		d = min(d, rep.delay.Left) // nor does the end of a lock delay
	}
	if s.listener.hears(s.wakeChannel(place.Address)) {
		return d
	}
	step := pollStep * time.Duration(min(place.Attempt, pollSteps))
	return min(d, step+time.Duration(rep.Ahead)*(step+pollStep)/4)
}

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
			if token, ok := envelope.open(payload); ok {
				deliver(backend.Wake{Token: token})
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
			announced, again = false, time.After(keepAlive)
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
