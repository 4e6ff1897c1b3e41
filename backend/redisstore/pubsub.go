package redisstore

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
	"github.com/locker/locker/internal/store/notices"
)

const (
	pingTime = 30 * time.Second
	// maxWatchConns is how many watched keys get a connection each, through a Conn that
	// is not a [MultiSubscriber]. The watchers of other keys rely on their timers.
	maxWatchConns = 16
)

// probeScript publishes as a release would. A PING would be answered by a master
// that has been replaced, and some servers allow PUBLISH only outside scripts.
const probeScript = `return type(redis.pcall('PUBLISH', ARGV[1], 'probe')) == 'number' and 'sent' or 'refused'`

var (
	errNoPublish      = fmt.Errorf("%w: scripts cannot publish", backend.ErrRefused)
	errTooManyWatches = fmt.Errorf("%w: too many watched keys for a connection each", backend.ErrRefused)
	errUnsubscribed   = errors.New("the subscription ended")
)

// newHub returns the hub for the store's channels, or nil if it must not subscribe.
func (s *Store) newHub() *notices.Hub {
	if s.polling || s.invalid != nil {
		return nil
	}
	serve := s.subscribeEach
	if many, ok := s.conn.(MultiSubscriber); ok {
		serve = many.SubscribeMany
	}
	refused := func(err error) bool { return err != nil && rpc.Final(s.classify(err)) }
	return notices.New(notices.Transport{Serve: serve, Probe: s.probe, Refused: refused, Ping: pingTime})
}

func (s *Store) probe(ctx context.Context, channel string) error {
	// The slot is random, so that one silent master cannot swallow every probe.
	key := s.counterOf(rand.N[uint16](slotCount))
	cmds := []Command{eval(probeScript, []string{key}, channel)}
	s.conn.Send(ctx, cmds)
	if cmds[0].Reply == "refused" {
		return errNoPublish
	}
	return cmds[0].Err
}

// subscribeEach is [MultiSubscriber.SubscribeMany] with a connection for each channel.
func (s *Store) subscribeEach(ctx context.Context, channels <-chan []string, answer func(string, error), message func(channel, payload string)) error {
	var wg sync.WaitGroup
	defer wg.Wait()
	var open sync.Map // the channels that have a connection
	watches := make(map[string]bool)
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case next := <-channels:
			for _, channel := range next {
				if strings.HasPrefix(channel, s.watchChannel("")) && !watches[channel] {
					if len(watches) == maxWatchConns {
						answer(channel, errTooManyWatches)
						continue
					}
					watches[channel] = true
				}
				if _, already := open.LoadOrStore(channel, true); already {
					answer(channel, nil)
					continue
				}
				wg.Go(func() {
					err := s.conn.Subscribe(ctx, channel, func() { answer(channel, nil) }, func(payload string) { message(channel, payload) })
					open.Delete(channel)
					answer(channel, errors.Join(errUnsubscribed, err))
				})
			}
		}
	}
}
