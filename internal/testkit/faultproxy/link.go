package faultproxy

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
)

// A link is one client's connection and its counterpart to the server.
type link struct {
	dialogue
	proxy  *Proxy
	client net.Conn
	ctx    context.Context // ends when the link is cut
	cancel context.CancelFunc
	hungUp atomic.Bool // the client has closed its end

	mu       sync.Mutex
	silenced bool
	gap      bool // some traffic was dropped during a silence
}

func newLink(p *Proxy, client net.Conn, silenced bool) *link {
	ctx, cancel := context.WithCancel(p.ctx)
	return &link{proxy: p, client: client, ctx: ctx, cancel: cancel, silenced: silenced}
}

// cut closes only the connection to the client. The one to the server is closed once any
// request that a rule holds has been delivered.
func (l *link) cut() {
	l.cancel()
	_ = l.client.Close()
}

func (l *link) silence() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.silenced = true
}

func (l *link) unsilence() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.silenced = false
	if l.gap {
		l.cut()
	}
}

// swallow reports whether the current frame must be dropped, because of a cut or a silence.
// After a silence has dropped one frame, all later ones are dropped too.
func (l *link) swallow() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.gap = l.gap || l.silenced
	return l.gap || l.ctx.Err() != nil
}

// run carries traffic until both sides are done.
func (l *link) run(target string) {
	defer l.cut()
	server, err := new(net.Dialer).DialContext(l.ctx, "tcp", target)
	if err != nil {
		return
	}
	defer server.Close()
	defer context.AfterFunc(l.proxy.ctx, func() { _ = server.Close() })()

	protocol := l.proxy.protocol()
	requests, replies := newLane(l, server), newLane(l, l.client)
	var wg sync.WaitGroup
	wg.Go(func() {
		protocol.readRequests(l.client, requests.queue)
		l.hungUp.Store(true)
	})
	wg.Go(func() {
		requests.run(l.onRequest)
		// A full close could reset the connection before the last request is read.
		_ = server.(*net.TCPConn).CloseWrite()
	})
	wg.Go(func() { protocol.readReplies(server, replies.queue) })
	replies.run(l.onReply)
	if !l.swallow() { // During a silence, the client must not see the server close either.
		l.cut()
	}
	wg.Wait()
}

func (l *link) onRequest(f *frame, out *lane) {
	req := &request{command: f.words}
	l.proxy.count(req.command)
	if l.swallow() {
		return
	}
	for _, r := range l.proxy.currentRules() {
		if r.action == dropMessage || r.spent.Load() || !r.match(req.command) {
			continue
		}
		switch {
		case r.action == cutReply || r.action == holdReply:
			// onReply claims the rule, because a reply of NOSCRIPT must leave it armed.
			req.replyRules = append(req.replyRules, r)
		case r.action == callHook:
			out.flush()
			r.hook(req.command)
			r.fired.signal()
		case req.heldBy != nil || !r.claim():
			// An older rule has taken this request, or another request has taken this rule.
		case r.action == dropRequest:
			l.cut()
			r.fired.signal()
			return
		case r.action == holdRequest:
			req.heldBy = r
			out.flush()
			r.hold(l.proxy.ctx.Done())
			if l.proxy.ctx.Err() != nil {
				return
			}
		}
	}
	if !f.oneWay {
		l.sent(req)
	}
	out.write(f)
}

func (l *link) onReply(f *frame, out *lane) {
	req, isMessage := l.received(f)
	if req != nil && req.heldBy != nil {
		req.heldBy.answered.signal()
	}
	if l.swallow() {
		return
	}
	if isMessage {
		for _, r := range l.proxy.currentRules() {
			if r.action == dropMessage && r.claim() {
				r.fired.signal()
				return
			}
		}
	}
	if r := claimReplyRule(req, f); r != nil {
		out.flush()
		if r.action == cutReply {
			l.cut()
			r.fired.signal()
			return
		}
		r.hold(l.ctx.Done())
		if l.swallow() {
			return
		}
	}
	out.write(f)
}

func claimReplyRule(req *request, reply *frame) *Rule {
	if req == nil || bytes.HasPrefix(reply.raw, []byte("-NOSCRIPT")) {
		return nil
	}
	for _, r := range req.replyRules {
		if r.claim() {
			return r
		}
	}
	return nil
}
