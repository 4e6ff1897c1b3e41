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
	refused := func(err error) bool { return errors.Is(err, backend.ErrRefused) || isRefusal(err) }
	t := notices.Transport{Serve: s.subscribeEach, Unsubscribes: true, Probe: s.probe, Refused: refused, Ping: pingTime}
	if many, ok := s.conn.(MultiSubscriber); ok {
		t.Unsubscribes = false // the least ACL has no UNSUBSCRIBE
		t.Serve = func(ctx context.Context, line notices.Line) error {
			return many.SubscribeMany(ctx, line.Subscribe, line.Answer, line.Message)
		}
	}
	return notices.New(t)
}

func (s *Store) probe(ctx context.Context, channel string) error {
	// The slot is random, so that one silent master cannot swallow every probe.
	key := s.counterOf(rand.N[uint16](slotCount))
	cmds := []Command{{Args: []string{"EVAL", probeScript, "1", key, channel}, KeyIndex: 3}}
	s.conn.Send(ctx, cmds)
	if cmds[0].Reply == "refused" {
		return errNoPublish
	}
	return cmds[0].Err
}

// subscribeEach serves line through [Conn.Subscribe], with a connection for each channel.
func (s *Store) subscribeEach(ctx context.Context, line notices.Line) error {
	var wg sync.WaitGroup
	defer wg.Wait()
	type link struct {
		ctx   context.Context
		close context.CancelFunc
	}
	links := make(map[string]link)
	watches := make(chan struct{}, maxWatchConns) // has an item for each watched key's connection
	subscribe := func(channel string) {
		if l, ok := links[channel]; ok && l.ctx.Err() == nil {
			line.Answer(channel, nil)
			return
		}
		watch := strings.HasPrefix(channel, s.watchChannel(""))
		if watch && len(watches) == maxWatchConns {
			line.Answer(channel, errTooManyWatches)
			return
		}
		if watch {
			watches <- struct{}{}
		}
		ctx, cancel := context.WithCancel(ctx)
		links[channel] = link{ctx, cancel}
		wg.Go(func() {
			err := s.conn.Subscribe(ctx, channel, func() { line.Answer(channel, nil) }, func(payload string) { line.Message(channel, payload) })
			failed := ctx.Err() == nil
			cancel()
			if watch {
				<-watches
			}
			if failed {
				line.Answer(channel, errors.Join(errUnsubscribed, err))
			}
		})
	}
	for {
		select {
		case channels := <-line.Subscribe:
			for _, channel := range channels {
				subscribe(channel)
			}
		case channels := <-line.Unsubscribe:
			for _, channel := range channels {
				if l, ok := links[channel]; ok {
					l.close()
					delete(links, channel)
				}
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
