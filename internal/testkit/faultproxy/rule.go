package faultproxy

import (
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// patience bounds a test's wait for a rule.
const patience = 30 * time.Second

type action int

const (
	callHook action = iota
	dropRequest
	holdRequest
	cutReply
	holdReply
	dropMessage
)

// A Rule is a fault waiting for its request or message. Unless its constructor
// says otherwise it fires once. Rules see only traffic that comes after they
// were made; of two that want the same request or reply, the older gets it.
type Rule struct {
	action   action
	match    Match
	hook     func(Command)
	delay    time.Duration // if not zero, a hold ends by itself after this long
	standing bool          // it fires again and again, until Release

	spent    atomic.Bool
	fired    event
	released event
	answered event
}

// CutReply forwards the next matching request, lets the server run it, and
// cuts the connection in place of the reply. A request that the server answers
// with NOSCRIPT did not run, and leaves the rule armed.
func (p *Proxy) CutReply(m Match) *Rule {
	return p.add(&Rule{action: cutReply, match: m})
}

// HoldReply forwards the next matching request, and holds its reply and all
// that follows it on that connection until [Rule.Release]. It fires when the
// server has answered. NOSCRIPT leaves the rule armed.
func (p *Proxy) HoldReply(m Match) *Rule {
	return p.add(&Rule{action: holdReply, match: m})
}

// DelayReply is [Proxy.HoldReply] with a hold that ends by itself after d.
func (p *Proxy) DelayReply(m Match, d time.Duration) *Rule {
	return p.add(&Rule{action: holdReply, match: m, delay: max(d, 1)})
}

// HoldRequest keeps the next matching request, and all that follows it on that
// connection, from the server until [Rule.Release] or [Rule.Deliver]. The
// request then arrives even if the client has hung up or was cut. A late
// EVALSHA runs only if the server knows the script: run that once beforehand.
func (p *Proxy) HoldRequest(m Match) *Rule {
	return p.add(&Rule{action: holdRequest, match: m})
}

// DropRequest cuts the connection in place of forwarding the next matching
// request, which the server never sees.
func (p *Proxy) DropRequest(m Match) *Rule {
	return p.add(&Rule{action: dropRequest, match: m})
}

// DropMessage drops the next pub/sub message on its way to a subscriber.
func (p *Proxy) DropMessage() *Rule {
	return p.add(&Rule{action: dropMessage})
}

// DropMessages drops every pub/sub message until [Rule.Release].
func (p *Proxy) DropMessages() *Rule {
	return p.add(&Rule{action: dropMessage, standing: true})
}

// Before calls hook before each matching request is forwarded, until
// [Rule.Release]. The request's connection waits for the hook, which runs on
// the proxy's goroutines, maybe on several at once.
func (p *Proxy) Before(m Match, hook func(Command)) *Rule {
	return p.add(&Rule{action: callHook, match: m, hook: hook, standing: true})
}

// Fired returns a channel that is closed when the rule first fires.
func (r *Rule) Fired() <-chan struct{} { return r.fired.done }

// Wait waits until the rule has fired, and fails the test after 30 seconds.
func (r *Rule) Wait(t testing.TB) {
	t.Helper()
	r.fired.wait(t, "the rule did not fire")
}

// Release lets go of whatever the rule holds, and disarms it.
func (r *Rule) Release() {
	r.spent.Store(true)
	r.released.signal()
}

// Deliver waits for a [Proxy.HoldRequest] rule to fire, releases the request,
// and waits until the server has answered it.
func (r *Rule) Deliver(t testing.TB) {
	t.Helper()
	r.Wait(t)
	r.Release()
	r.answered.wait(t, "the server did not answer the held request")
}

// claim reports whether the caller should apply the rule. It uses up a rule that fires only
// once.
func (r *Rule) claim() bool {
	if r.standing {
		return !r.spent.Load()
	}
	return r.spent.CompareAndSwap(false, true)
}

// hold fires the rule and blocks until it lets go or abort is closed.
func (r *Rule) hold(abort <-chan struct{}) {
	r.fired.signal()
	var expired <-chan time.Time
	if r.delay > 0 {
		expired = time.After(r.delay)
	}
	select {
	case <-r.released.done:
	case <-expired:
	case <-abort:
	}
}

func (p *Proxy) add(r *Rule) *Rule {
	for _, e := range []*event{&r.fired, &r.released, &r.answered} {
		e.done = make(chan struct{})
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	armed := slices.DeleteFunc(slices.Clone(p.rules), func(r *Rule) bool { return r.spent.Load() })
	p.rules = append(armed, r) //nolint:gocritic // Connections may still be reading the old slice.
	return r
}

func (p *Proxy) currentRules() []*Rule {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.rules
}

// An event happens once, however often it is signalled.
type event struct {
	once sync.Once
	done chan struct{}
}

func (e *event) signal() { e.once.Do(func() { close(e.done) }) }

func (e *event) wait(t testing.TB, failure string) {
	t.Helper()
	select {
	case <-e.done:
	case <-time.After(patience):
		t.Fatalf("faultproxy: %s within %v", failure, patience)
	}
}
