package faults

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/locker/locker/internal/testkit/faultproxy"
)

// A network is the proxies between one worker and the servers.
type network []*faultproxy.Proxy

func (n network) each(do func(*faultproxy.Proxy)) {
	for _, p := range n {
		do(p)
	}
}

// A glitch is a brief fault in one worker's network. It reports whether it met
// any traffic. Glitches go on during each other and during all other faults, for
// every worker that is not spared.
type glitch func(ctx context.Context, n network, rng *rand.Rand) (struck bool)

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

func upTo(rng *rand.Rand, d time.Duration) time.Duration { return time.Duration(rng.Int64N(int64(d))) }

func cutConnections(_ context.Context, n network, _ *rand.Rand) (struck bool) {
	n.each(func(p *faultproxy.Proxy) {
		struck = struck || p.Open() > 0
		p.Cut()
	})
	return struck
}

func addLatency(ctx context.Context, n network, rng *rand.Rand) bool {
	sent := func() (count int) {
		n.each(func(p *faultproxy.Proxy) { count += p.Count() })
		return count
	}
	before, latency := sent(), upTo(rng, 20*time.Millisecond)
	n.each(func(p *faultproxy.Proxy) { p.SetLatency(latency) })
	defer n.each(func(p *faultproxy.Proxy) { p.SetLatency(0) })
	sleep(ctx, 100*time.Millisecond)
	return sent() > before
}

// byRule arms a rule on the way to each server until one of them fires, and
// releases them all some time, up to linger, after that.
func byRule(arm func(*faultproxy.Proxy) *faultproxy.Rule, linger time.Duration) glitch {
	return func(ctx context.Context, n network, rng *rand.Rand) bool {
		var rules []*faultproxy.Rule
		for _, p := range n {
			rule := arm(p)
			defer rule.Release()
			rules = append(rules, rule)
		}
		for range 50 {
			sleep(ctx, poll)
			if slices.ContainsFunc(rules, fired) {
				sleep(ctx, upTo(rng, linger+1))
				return true
			}
		}
		return false
	}
}

func fired(r *faultproxy.Rule) bool {
	select {
	case <-r.Fired():
		return true
	default:
		return false
	}
}

// anyOperation matches what a store sends to any kind of server.
func anyOperation(c faultproxy.Command) bool {
	return faultproxy.Script()(c) || faultproxy.Statement()(c)
}

func onOperation(rule func(*faultproxy.Proxy, faultproxy.Match) *faultproxy.Rule, linger time.Duration) glitch {
	return byRule(func(p *faultproxy.Proxy) *faultproxy.Rule { return rule(p, anyOperation) }, linger)
}

var (
	dropRequest = onOperation((*faultproxy.Proxy).DropRequest, 0)
	dropReply   = onOperation((*faultproxy.Proxy).CutReply, 0)
	delayReply  = onOperation((*faultproxy.Proxy).HoldReply, 400*time.Millisecond)
	dropWake    = byRule((*faultproxy.Proxy).DropMessage, 0)
)

// delayRequest cuts the connection behind a request that it holds back, so the
// request arrives after its own resend, and often after its release.
func delayRequest(ctx context.Context, n network, rng *rand.Rand) bool {
	return byRule(func(p *faultproxy.Proxy) *faultproxy.Rule {
		rule := p.HoldRequest(anyOperation)
		time.AfterFunc(2*poll, func() {
			if fired(rule) {
				p.Cut()
			}
		})
		return rule
	}, 1500*time.Millisecond)(ctx, n, rng)
}
