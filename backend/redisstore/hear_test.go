package redisstore

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
)

// broker is a server that has only channels. It refuses those that end in "secret".
type broker struct {
	mu       sync.Mutex
	links    map[*link]struct{}
	dials    int
	mostOpen int
	noScript bool // scripts cannot publish
}

type link struct {
	channels map[string]bool
	message  func(channel, payload string)
	frozen   bool
	cut      chan struct{}
}

func newBroker() *broker { return &broker{links: make(map[*link]struct{})} }

func (b *broker) with(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f()
}

// counts returns how many connections are open, and how many were ever made.
func (b *broker) counts() (counts [2]int) {
	synctest.Wait()
	b.with(func() { counts = [2]int{len(b.links), b.dials} })
	return counts
}

func (b *broker) each(f func(*link)) {
	b.with(func() {
		for l := range b.links {
			f(l)
		}
	})
}

func (b *broker) publish(channel, payload string) {
	b.each(func(l *link) {
		if l.channels[channel] && !l.frozen {
			l.message(channel, payload)
		}
	})
}

func (b *broker) Send(_ context.Context, cmds []Command) {
	if cmds[0].Reply = "refused"; !b.noScript {
		cmds[0].Reply = "sent"
		b.publish(cmds[0].Args[4], "probe")
	}
}

func (b *broker) SubscribeMany(ctx context.Context, channels <-chan []string, answer func(string, error), message func(string, string)) error {
	l := &link{channels: make(map[string]bool), message: message, cut: make(chan struct{})}
	b.with(func() {
		b.links[l] = struct{}{}
		b.dials, b.mostOpen = b.dials+1, max(b.mostOpen, len(b.links))
	})
	defer b.with(func() { delete(b.links, l) })
	for {
		select {
		case next := <-channels:
			b.with(func() {
				for _, channel := range next {
					switch {
					case l.frozen:
					case strings.HasSuffix(channel, "secret"):
						answer("", errors.New("NOPERM no permissions to access a channel"))
					default:
						l.channels[channel] = true
						answer(channel, nil)
					}
				}
			})
		case <-l.cut:
			return errors.New("EOF")
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (b *broker) Subscribe(ctx context.Context, channel string, ready func(), message func(string)) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	channels := make(chan []string, 1)
	channels <- []string{channel}
	err := b.SubscribeMany(ctx, channels, func(_ string, err error) {
		if err != nil {
			stop(err)
		} else {
			ready()
		}
	}, func(_, payload string) { message(payload) })
	return errors.Join(err, context.Cause(ctx))
}

// onEachConn runs a test in fake time, through a Conn with and without SubscribeMany.
func onEachConn(t *testing.T, test func(t *testing.T, b *broker, conn Conn)) {
	for name, conn := range map[string]func(*broker) Conn{
		"many channels": func(b *broker) Conn { return b },
		"one channel":   func(b *broker) Conn { return struct{ Conn }{b} },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := newBroker()
				test(t, b, conn(b))
			})
		})
	}
}

// listenAt listens for an address until the test ends, and counts its zero Wakes.
func listenAt(t *testing.T, s *Store, address string) *atomic.Int32 {
	zeros := new(atomic.Int32)
	go s.listen(t.Context(), address, func(w backend.Wake) {
		assert.Zero(t, w, "a probe is no wake-up")
		zeros.Add(1)
	})
	synctest.Wait()
	return zeros
}

// timeUntilPolls asks ten times a second whether HOME polls, until the answer is want
// or a minute has passed.
func timeUntilPolls(s *Store, want bool) time.Duration {
	start := time.Now()
	for s.polls("HOME") != want && time.Since(start) < time.Minute {
		time.Sleep(100 * time.Millisecond)
		synctest.Wait()
	}
	return time.Since(start)
}

func TestWaitersPollUntilTheirSubscriptionIsReplaced(t *testing.T) {
	for name, fault := range map[string]func(*link){
		"cut":    func(l *link) { close(l.cut) },
		"silent": func(l *link) { l.frozen = true },
	} {
		t.Run(name, func(t *testing.T) {
			onEachConn(t, func(t *testing.T, b *broker, conn Conn) {
				s := New(conn)
				zeros, refused := listenAt(t, s, "HOME"), listenAt(t, s, "secret")
				require.Equal(t, time.Minute, timeUntilPolls(s, true), "all is well")
				require.EqualValues(t, 1, zeros.Load())

				b.each(fault)
				for range 8 {
					s.polls("HOME")
					time.Sleep(time.Second)
				}
				assert.EqualValues(t, 3, zeros.Load(), "it ceased to hear, and began again")
				assert.Equal(t, time.Minute, timeUntilPolls(s, true))
				assert.Zero(t, refused.Load())
				assert.True(t, s.polls("secret"))
			})
		})
	}
}

func TestWaitersPollWhereScriptsCannotPublish(t *testing.T) {
	onEachConn(t, func(t *testing.T, b *broker, conn Conn) {
		b.noScript = true
		s := New(conn)
		listenAt(t, s, "HOME")
		assert.LessOrEqual(t, timeUntilPolls(s, true), time.Second)
		assert.Equal(t, time.Minute, timeUntilPolls(s, false))
		assert.Equal(t, [2]int{1, 1}, b.counts(), "another connection would not help")
	})
}

func TestWithPollingNeverSubscribes(t *testing.T) {
	onEachConn(t, func(t *testing.T, b *broker, conn Conn) {
		s := New(conn, WithPolling())
		zeros := listenAt(t, s, "HOME")
		go s.watch(t.Context(), "job", func() { zeros.Add(1) })
		assert.Equal(t, time.Minute, timeUntilPolls(s, false))
		assert.Zero(t, zeros.Load())
		assert.Zero(t, b.counts())
	})
}

func TestThousandsOfWatchedKeysTakeFewConnectionsAndLeaveNoSubscription(t *testing.T) {
	onEachConn(t, func(t *testing.T, b *broker, conn Conn) {
		s := New(conn)
		watching, leave := context.WithCancel(t.Context())
		defer leave()
		for i := range 2000 {
			go s.hub.Listen(watching, s.watchChannel(strconv.Itoa(i)), func(bool) {}, func(string) {})
		}
		time.Sleep(time.Minute)
		listenAt(t, s, "HOME")
		assert.False(t, s.polls("HOME"), "watchers leave room for wake-ups")

		leave()
		time.Sleep(2 * time.Second)
		require.Equal(t, 1, b.counts()[0])
		b.each(func(l *link) { assert.Equal(t, map[string]bool{s.wakeChannel("HOME"): true}, l.channels) })
		assert.LessOrEqual(t, b.mostOpen, maxWatchConns+2, "with those for wake-ups, old and new")

		go s.hub.Listen(t.Context(), s.watchChannel("later"), func(bool) {}, func(string) {})
		synctest.Wait()
		assert.True(t, s.hub.Hears(s.watchChannel("later")))
	})
}
