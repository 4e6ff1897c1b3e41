package faultproxy

import (
	"strings"
	"sync"
)

// A request is a command that the server has yet to answer in full.
type request struct {
	command    Command
	heldBy     *Rule
	replyRules []*Rule
	confirmed  int // (un)subscriptions are confirmed a channel at a time
}

// A dialogue pairs one connection's replies with its requests. Replies come in
// order, but pub/sub mixes in frames that answer nothing.
type dialogue struct {
	mu       sync.Mutex
	pending  []*request
	channels map[subscription]struct{}
	resp2    bool // known from the first subscription on
}

type subscription struct{ verb, channel string }

func (d *dialogue) sent(req *request) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.pending = append(d.pending, req)
}

func (d *dialogue) subscribed() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.channels) > 0
}

// received returns the request that f answers, if any, and whether f is a
// published message.
func (d *dialogue) received(f *frame) (req *request, isMessage bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.pending) > 0 {
		req = d.pending[0]
	}
	var verb string
	if len(f.words) >= 3 {
		verb = f.words[0]
	}
	// RESP2 has no type for pushes: there, a subscriber's arrays are pushes.
	push := f.kind == '>' || len(d.channels) > 0 && f.kind == '*' && d.resp2
	awaited := req != nil && strings.EqualFold(verb, req.command.Name())

	switch {
	case strings.HasSuffix(verb, "subscribe") && (push || awaited):
		d.confirm(verb, f)
		if !awaited {
			return nil, false
		}
		if req.confirmed++; req.confirmed < len(req.command)-1 {
			return req, false
		}
	case strings.HasSuffix(verb, "message") && push, f.kind == notification:
		return nil, true
	case f.kind == '>' || req == nil:
		return nil, false
	}
	d.pending = d.pending[1:]
	return req, false
}

func (d *dialogue) confirm(verb string, f *frame) {
	d.resp2 = f.kind == '*'
	sub := subscription{verb: strings.Replace(verb, "unsub", "sub", 1), channel: f.words[1]}
	if sub.verb != verb {
		delete(d.channels, sub)
		return
	}
	if d.channels == nil {
		d.channels = map[subscription]struct{}{}
	}
	d.channels[sub] = struct{}{}
}
