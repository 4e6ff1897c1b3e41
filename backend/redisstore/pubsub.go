package redisstore

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/locker/locker/internal/engine/rpc"
)

const (
	minReconnect = 50 * time.Millisecond
	maxReconnect = 2 * time.Second
	// resubscribeTime is how often a refused channel is asked for again, and a
	// silent connection is made to answer.
	resubscribeTime = 30 * time.Second
	// answerTime is how long the server has to answer a subscription.
	answerTime = 4 * time.Second
	reviewTime = 2 * time.Second

	// A client may be slow to give up on a silent node, and the next connection
	// does not wait for it unless there are maxConnections.
	maxConnections = 4
	// closeTime is how long the last listener waits for them to close.
	closeTime = 50 * time.Millisecond
)

// listener hears one channel. Its functions are called with the mutex of pubsub
// held, and do not block.
type listener struct {
	ready   func() // it has begun to hear
	lost    func() // it has ceased to; may be nil
	message func(payload string)
}

// pubsub keeps one connection for all of a store's channels, for as long as any
// has a listener.
//
// It never unsubscribes, which the least ACL does not allow. It replaces the
// connection once half of the channels have lost their listeners.
type pubsub struct {
	mu        sync.Mutex
	listeners map[string]map[*listener]struct{} // by channel
	current   *subscription                     // nil between connections
	stop      context.CancelFunc                // ends maintain
	stopped   chan struct{}

	addresses sync.Map // address to *wakeups
}

// subscription is one connection. Its fields belong to the mutex of pubsub.
type subscription struct {
	close      context.CancelFunc
	confirmed  map[string]bool // has every channel that was asked for
	unsent     []string
	more       chan struct{} // signals that unsent has grown
	unanswered int
	progress   time.Time // the last answer, or the question that ended a calm
	renewed    time.Time // when refused channels were last asked for
}

// hear passes on the messages of a channel until ctx ends, and recovers from
// failures by itself. It calls ready whenever it has begun to hear them, since
// some may have been missed. Neither function may block.
func (s *Store) hear(ctx context.Context, channel string, ready func(), message func(payload string)) {
	if !s.polling && s.invalid == nil {
		defer s.pubsub.join(s.conn, channel, &listener{ready: ready, message: message})()
	}
	<-ctx.Done()
}

// join adds a listener, which is not called once leave has returned.
func (p *pubsub) join(conn Conn, channel string, l *listener) (leave func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.listeners) == 0 {
		ctx, stop := context.WithCancel(context.Background())
		p.listeners, p.stop, p.stopped = make(map[string]map[*listener]struct{}), stop, make(chan struct{})
		go p.maintain(ctx, multiSubscriber(conn), p.stopped)
	}
	if p.listeners[channel] == nil {
		p.listeners[channel] = make(map[*listener]struct{})
	}
	p.listeners[channel][l] = struct{}{}
	if sub := p.current; sub != nil {
		if confirmed, asked := sub.confirmed[channel]; confirmed {
			l.ready()
		} else if !asked {
			sub.ask(channel)
		}
	}
	return func() { p.leave(channel, l) }
}

func (p *pubsub) leave(channel string, l *listener) {
	p.mu.Lock()
	if delete(p.listeners[channel], l); len(p.listeners[channel]) == 0 {
		delete(p.listeners, channel)
	}
	last, stopped := len(p.listeners) == 0, p.stopped
	if last {
		p.stop()
		p.current = nil
	}
	p.mu.Unlock()
	if last {
		select {
		case <-stopped:
		case <-time.After(closeTime):
		}
	}
}

// reconnect replaces a connection that seems to be dead.
func (p *pubsub) reconnect() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.current != nil {
		p.current.close()
	}
}

// maintain makes one connection after another, until ctx ends.
func (p *pubsub) maintain(ctx context.Context, conn MultiSubscriber, stopped chan<- struct{}) {
	defer close(stopped)
	var wg sync.WaitGroup
	defer wg.Wait()
	room := make(chan struct{}, maxConnections)
	spawn := func(f func()) {
		wg.Go(func() {
			f()
			<-room
		})
	}
	for pause := time.Duration(0); rpc.Sleep(ctx, pause); {
		select {
		case room <- struct{}{}:
		case <-ctx.Done():
			return
		}
		start := time.Now()
		switch err := p.connect(ctx, conn, spawn); {
		case err != nil && isRefusal(err):
			pause = resubscribeTime
		case time.Since(start) >= maxReconnect:
			pause = 0
		default:
			pause = min(max(2*pause, minReconnect), maxReconnect)
		}
	}
}

// connect runs one connection, until it fails, is given up or ctx ends.
func (p *pubsub) connect(ctx context.Context, conn MultiSubscriber, spawn func(func())) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	sub := &subscription{close: cancel, confirmed: make(map[string]bool), more: make(chan struct{}, 1), renewed: time.Now()}
	p.install(ctx, sub)
	defer p.remove(sub)

	channels, ended := make(chan []string), make(chan error, 1)
	spawn(func() {
		ended <- conn.SubscribeMany(ctx, channels,
			func(channel string, err error) { p.answer(sub, channel, err) },
			func(channel, payload string) { p.message(sub, channel, payload) })
	})
	review := time.NewTicker(reviewTime)
	defer review.Stop()
	for next := []string(nil); ; {
		offer := channels
		if len(next) == 0 {
			offer = nil
		}
		select {
		case offer <- next:
			next = nil
		case <-sub.more:
			p.mu.Lock()
			next, sub.unsent = append(next, sub.unsent...), nil
			p.mu.Unlock()
		case <-review.C:
			p.review(sub)
		case err := <-ended:
			return err
		case <-ctx.Done():
			return nil
		}
	}
}

func (p *pubsub) install(ctx context.Context, sub *subscription) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if ctx.Err() != nil {
		return // any listeners are those of a later maintain
	}
	p.current = sub
	for channel := range p.listeners {
		sub.ask(channel)
	}
}

func (p *pubsub) remove(sub *subscription) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.current != sub {
		return
	}
	p.current = nil
	for channel, listeners := range p.listeners {
		for l := range listeners {
			if sub.confirmed[channel] && l.lost != nil {
				l.lost()
			}
		}
	}
}

func (sub *subscription) ask(channel string) {
	if _, asked := sub.confirmed[channel]; !asked {
		sub.confirmed[channel] = false
	}
	if sub.unanswered++; sub.unanswered == 1 {
		sub.progress = time.Now()
	}
	sub.unsent = append(sub.unsent, channel)
	select {
	case sub.more <- struct{}{}:
	default:
	}
}

func (p *pubsub) answer(sub *subscription, channel string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	sub.unanswered, sub.progress = max(sub.unanswered-1, 0), time.Now()
	switch {
	case err != nil && !isRefusal(err):
		sub.close()
	case err == nil && p.current == sub && !sub.confirmed[channel]:
		sub.confirmed[channel] = true
		for l := range p.listeners[channel] {
			l.ready()
		}
	}
}

func (p *pubsub) message(sub *subscription, channel, payload string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.current == sub {
		for l := range p.listeners[channel] {
			l.message(payload)
		}
	}
}

// review gives up a connection that does not answer or is mostly unused. The
// clients notice a silent one late or never.
func (p *pubsub) review(sub *subscription) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case sub.unanswered > 0 && time.Since(sub.progress) >= answerTime, len(sub.confirmed) >= 2*len(p.listeners):
		sub.close()
	case time.Since(sub.renewed) >= resubscribeTime:
		sub.renewed = time.Now()
		for channel := range p.listeners {
			if !sub.confirmed[channel] || sub.unanswered == 0 {
				sub.ask(channel)
			}
		}
	}
}

func multiSubscriber(conn Conn) MultiSubscriber {
	if many, ok := conn.(MultiSubscriber); ok {
		return many
	}
	return oneByOne{conn}
}

// oneByOne is a [MultiSubscriber] that takes a connection for each channel.
type oneByOne struct{ conn Conn }

func (o oneByOne) SubscribeMany(ctx context.Context, channels <-chan []string,
	answer func(string, error), message func(channel, payload string),
) error {
	var wg sync.WaitGroup
	defer wg.Wait()
	var open sync.Map
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case next := <-channels:
			for _, channel := range next {
				if _, already := open.LoadOrStore(channel, true); already {
					answer(channel, nil)
					continue
				}
				wg.Go(func() {
					err := o.conn.Subscribe(ctx, channel, func() { answer(channel, nil) }, func(payload string) { message(channel, payload) })
					open.Delete(channel)
					answer(channel, errors.Join(errors.New("the subscription ended"), err))
				})
			}
		}
	}
}
