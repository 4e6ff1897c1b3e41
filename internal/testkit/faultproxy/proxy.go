// Package faultproxy is a loopback TCP proxy that puts network faults between
// clients and one server, of Redis, PostgreSQL, MySQL or MariaDB.
//
//	proxy := faultproxy.Start(t, server.Addr)
//	rdb := redis.NewClient(&redis.Options{Addr: proxy.Addr})
//
//	rule := proxy.CutReply(faultproxy.Script("stock:42"))
//	// Run a script on that key: the server runs it, the client never hears.
//	rule.Wait(t)
//
// Some faults strike whole connections: [Proxy.Cut], [Proxy.Down],
// [Proxy.Silence] and [Proxy.SetLatency]. A [Rule] strikes one request, reply
// or message. The proxy reads the protocol, and so cannot carry TLS.
// Everything is safe for concurrent use.
package faultproxy

import (
	"context"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/locker/locker/internal/testkit/testserver"
)

// A Proxy forwards connections to one server.
type Proxy struct {
	Addr string // where clients connect: "127.0.0.1:port"

	t        testing.TB
	protocol func() protocol // called for each connection
	ctx      context.Context // ends at clean-up
	running  sync.WaitGroup
	latency  atomic.Int64 // one way, as a time.Duration

	mu       sync.Mutex
	target   string
	listener net.Listener // nil while down
	links    map[*link]struct{}
	silent   bool    // whether new connections start out silenced
	rules    []*Rule // replaced, never changed in place
	counts   map[string]int
}

// A protocol cuts the two directions of a connection into frames. Each function
// closes its channel when its reader ends.
type protocol struct {
	readRequests, readReplies func(io.Reader, chan<- *frame)
}

// Start starts a proxy to the Redis server at target, for a test or a benchmark,
// and stops it when that ends. The server may come and go: a connection that
// cannot be forwarded is closed.
func Start(t testing.TB, target string) *Proxy {
	t.Helper()
	return start(t, target, func() protocol { return protocol{readFrames, readFrames} })
}

func start(t testing.TB, target string, protocol func() protocol) *Proxy {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	p := &Proxy{
		Addr: testserver.Port(t).Addr(), t: t, protocol: protocol, target: target, ctx: ctx,
		links: map[*link]struct{}{}, counts: map[string]int{},
	}
	t.Cleanup(func() {
		cancel()
		p.Down()
		p.running.Wait()
	})
	require.NoError(t, p.listen())
	return p
}

// Retarget sends new connections to another server, as a failover by DNS does.
func (p *Proxy) Retarget(addr string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = addr
}

// Cut closes every connection. New ones are accepted as before.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		l.cut()
	}
}

// Down cuts every connection and refuses new ones until [Proxy.Up].
func (p *Proxy) Down() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listener != nil {
		_ = p.listener.Close()
		p.listener = nil
	}
	for l := range p.links {
		l.cut()
	}
}

// Up accepts connections again, at the same address.
func (p *Proxy) Up() {
	if err := p.listen(); err != nil {
		p.t.Errorf("faultproxy: %v", err)
	}
}

// Silence swallows all traffic in both directions, on present and future
// connections, until [Proxy.Unsilence]. The connections stay open.
func (p *Proxy) Silence() {
	p.mu.Lock()
	p.silent = true
	p.mu.Unlock()
	p.SilenceExisting()
}

// SilenceExisting silences the connections that are open now; new ones work.
func (p *Proxy) SilenceExisting() {
	p.eachOpen(func(l *link) { l.silence() })
}

// SilenceSubscribed silences the connections that have a subscription now; all
// others work, and so do later subscriptions. See also [Proxy.DropMessages].
func (p *Proxy) SilenceSubscribed() {
	p.eachOpen(func(l *link) {
		if l.subscribed() {
			l.silence()
		}
	})
}

// Unsilence ends every silence. Connections that lost traffic are cut, since
// TCP never resumes a stream after a gap; the others carry on.
func (p *Proxy) Unsilence() {
	p.mu.Lock()
	p.silent = false
	p.mu.Unlock()
	p.eachOpen(func(l *link) { l.unsilence() })
}

// SetLatency adds roundTrip to every exchange, half in each direction; zero
// removes it. Order is kept, and pipelined requests share the delay as they
// would on a long wire. Delays under a millisecond are accurate only on Linux.
func (p *Proxy) SetLatency(roundTrip time.Duration) { p.latency.Store(int64(roundTrip / 2)) }

// Count returns how many commands with the given names, in any letter case,
// clients have sent, whether or not a fault kept them from the server. With no
// names it counts all commands.
func (p *Proxy) Count(names ...string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	total := 0
	if len(names) == 0 {
		for _, n := range p.counts {
			total += n
		}
	}
	for _, name := range names {
		total += p.counts[strings.ToUpper(name)]
	}
	return total
}

// ResetCounts sets the counts of commands to zero.
func (p *Proxy) ResetCounts() {
	p.mu.Lock()
	defer p.mu.Unlock()
	clear(p.counts)
}

// Open returns the number of open client connections.
func (p *Proxy) Open() int {
	n := 0
	p.eachOpen(func(*link) { n++ })
	return n
}

// Subscribed returns the number of open connections that have at least one
// subscription confirmed by the server.
func (p *Proxy) Subscribed() int {
	n := 0
	p.eachOpen(func(l *link) {
		if l.subscribed() {
			n++
		}
	})
	return n
}

func (p *Proxy) eachOpen(visit func(*link)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		if l.ctx.Err() == nil && !l.hungUp.Load() {
			visit(l)
		}
	}
}

func (p *Proxy) count(c Command) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.counts[c.Name()]++
}

func (p *Proxy) listen() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listener != nil || p.ctx.Err() != nil {
		return nil
	}
	ln, err := net.Listen("tcp", p.Addr)
	if err != nil {
		return err
	}
	p.listener = ln
	p.running.Go(func() {
		for {
			client, err := ln.Accept()
			if err != nil {
				return
			}
			p.admit(ln, client)
		}
	})
	return nil
}

func (p *Proxy) admit(from net.Listener, client net.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listener != from { // Down overtook the accept.
		_ = client.Close()
		return
	}
	l := newLink(p, client, p.silent)
	p.links[l] = struct{}{}
	target := p.target
	p.running.Go(func() {
		l.run(target)
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.links, l)
	})
}
