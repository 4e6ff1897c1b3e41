package notices

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

var errForbidden = errors.New("forbidden")

// server is a store that has only channels, with a hub on it. Tests change its fields
// inside with.
type server struct {
	hub *Hub

	mu        sync.Mutex
	links     map[*link]struct{}
	dials     int
	commands  int    // subscriptions, pings among them
	probes    int    // sent by the hub
	dialErr   error  // ends each new connection
	probeErr  error  // fails each probe
	forbidden string // a channel that is refused
	pooler    bool   // new connections are deaf
}

// link is one connection to a server.
type link struct {
	answer   func(channel string, err error)
	message  func(channel, payload string)
	channels map[string]bool
	deaf     bool          // it answers, and delivers nothing
	frozen   bool          // it neither answers nor delivers
	cut      chan struct{} // closing this ends it
	linger   time.Duration // how long it takes to close
}

// run runs a test in fake time. The hub has the given gate, or none.
func run(t *testing.T, gate string, test func(*testing.T, *server)) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{links: make(map[*link]struct{})}
		s.hub = New(Transport{
			Serve: s.serve, Probe: s.probe, Ping: 30 * time.Second, Gate: gate,
			Refused: func(err error) bool { return errors.Is(err, errForbidden) },
		})
		defer s.hub.Close()
		test(t, s)
	})
}

func (s *server) with(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *server) each(f func(*link)) {
	s.with(func() {
		for l := range s.links {
			f(l)
		}
	})
}

func (s *server) publish(channel string) {
	s.each(func(l *link) {
		if l.channels[channel] && !l.deaf && !l.frozen {
			l.message(channel, "")
		}
	})
}

func (s *server) probe(_ context.Context, channel string) (err error) {
	s.with(func() { s.probes, err = s.probes+1, s.probeErr })
	if err == nil {
		s.publish(channel)
	}
	return err
}

func (s *server) serve(ctx context.Context, requests <-chan []string, answer func(string, error), message func(string, string)) (err error) {
	l := &link{answer: answer, message: message, channels: make(map[string]bool), cut: make(chan struct{})}
	s.with(func() { s.links[l], s.dials, l.deaf, err = struct{}{}, s.dials+1, s.pooler, s.dialErr })
	defer s.with(func() { delete(s.links, l) })
	for err == nil {
		select {
		case channels := <-requests:
			s.with(func() { s.subscribe(l, channels) })
		case <-l.cut:
			err = errors.New("EOF")
		case <-ctx.Done():
			var linger time.Duration
			s.with(func() { linger, err = l.linger, ctx.Err() })
			time.Sleep(linger)
		}
	}
	return err
}

func (s *server) subscribe(l *link, channels []string) {
	for _, channel := range channels {
		s.commands++
		switch {
		case l.frozen:
		case channel == s.forbidden:
			l.answer("", errForbidden)
		default:
			l.channels[channel] = true
			l.answer(channel, nil)
		}
	}
}

// tally is what a server has seen.
type tally struct {
	open, dials, commands, probes int
	channels                      []string
}

func (s *server) tally() (t tally) {
	synctest.Wait()
	s.with(func() { t = tally{open: len(s.links), dials: s.dials, commands: s.commands, probes: s.probes} })
	s.each(func(l *link) { t.channels = slices.AppendSeq(t.channels, maps.Keys(l.channels)) })
	slices.Sort(t.channels)
	return t
}

// ear is one call of Listen.
type ear struct {
	stop     context.CancelFunc
	messages atomic.Int32
	hearing  chan bool
}

func (s *server) listen(t *testing.T, channel string) *ear {
	ctx, stop := context.WithCancel(t.Context())
	e := &ear{stop: stop, hearing: make(chan bool, 100)}
	go s.hub.Listen(ctx, channel, func(hears bool) { e.hearing <- hears }, func(string) { e.messages.Add(1) })
	synctest.Wait()
	return e
}

// told returns the calls of hearing since the last time.
func (e *ear) told() (calls []bool) {
	synctest.Wait()
	for len(e.hearing) > 0 {
		calls = append(calls, <-e.hearing)
	}
	return calls
}

// checkUntil calls Check ten times a second until it returns want, or for a minute.
// It returns how long that took.
func (s *server) checkUntil(channel string, want bool) time.Duration {
	start := time.Now()
	for s.hub.Check(channel) != want && time.Since(start) < time.Minute {
		time.Sleep(100 * time.Millisecond)
		synctest.Wait()
	}
	return time.Since(start)
}
