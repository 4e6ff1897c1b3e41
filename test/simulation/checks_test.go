package simulation

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
)

// checks each return the first violation of one promise, or nil.
var checks = map[string]func(*history) *violation{
	"exclusion": checkExclusion, "fences": checkFences, "once": checkOnce, "results": checkResults, "loss": checkLoss,
	"errors": checkErrors, "order": checkOrder, "starvation": checkStarvation, "idle": checkIdle,
	"leftovers": checkLeftovers, "cost": checkCost, "wanted": checkWanted, "shares": checkShares,
}

type violation struct {
	key  string // if it concerns just one
	at   time.Duration
	text string
}

func violated(key string, at time.Duration, format string, args ...any) *violation {
	return &violation{key, at, fmt.Sprintf(format, args...)}
}

// harmed reports whether a harsh fault had an effect on a client at some time in s.
func (h *history) harmed(client int, s span) bool {
	return h.anyFault(func(f fault) bool { return f.harsh() && f.hits(client) && f.effect().overlaps(s) })
}

// safeHolders leaves out the holders whose lease may have been evicted. Nothing tells
// them before their next renewal.
func (h *history) safeHolders(key string) []*call {
	return slices.DeleteFunc(h.holders(key), func(c *call) bool {
		return h.anyFault(func(f fault) bool {
			return f.kind == evict && f.key == key && c.held.overlaps(span{f.from, f.from + c.ttl})
		})
	})
}

// conflict reports whether two calls can never hold a key together.
func conflict(a, b *call) bool {
	return a.exclusive() || a.mode != b.mode || a.mode.Permits > 0 && max(a.weight, 1)+max(b.weight, 1) > a.mode.Permits
}

// checkExclusion: holders whose contexts are alive together have modes that allow it.
func checkExclusion(h *history) *violation {
	for _, key := range h.keys() {
		var active []*call
		for _, c := range h.safeHolders(key) {
			active = slices.DeleteFunc(active, func(a *call) bool { return a.held.to <= c.held.from })
			weight := max(c.weight, 1)
			for _, a := range active {
				if weight += max(a.weight, 1); conflict(a, c) || c.mode.Permits > 0 && weight > c.mode.Permits {
					return violated(key, c.held.from, "%v got %q while %v had it", c, key, a)
				}
			}
			active = append(active, c)
		}
	}
	return nil
}

// checkFences: no fence is given twice, and they rise between holders that conflict.
// Holders that can share a key may learn of their grants in any order.
func checkFences(h *history) *violation {
	for _, key := range h.keys() {
		holders := h.safeHolders(key)
		fences := make([]int64, len(holders))
		for i, c := range holders {
			fences[i] = c.fences[key]
			for j, a := range holders[:i] {
				if fences[j] == fences[i] || fences[j] > fences[i] && conflict(a, c) {
					return violated(key, c.held.from, "%v got fence %d after %v got %d", c, fences[i], a, fences[j])
				}
			}
		}
	}
	return nil
}

// checkOnce: work is not repeated while it is remembered, and not skipped before it ran.
func checkOnce(h *history) *violation {
	for _, c := range h.calls {
		if c.method != once || c.err != nil {
			continue
		}
		key, ran := c.keys[0], false
		for _, a := range h.holders(key) {
			if a.method != once || a == c || a.held.to > c.wait.to {
				continue
			}
			ran = true
			if c.fences != nil && c.held.from < a.held.to+remember && !h.harmed(a.client, span{a.held.from, c.held.from}) {
				return violated(key, c.held.from, "%v repeated the work of %v", c, a)
			}
		}
		if c.fences == nil && !ran {
			return violated(key, c.wait.to, "%v skipped work that nobody had done", c)
		}
	}
	return nil
}

// checkResults: a caller gets only the value of work whose fingerprint it matches, and a mismatch
// only after work whose fingerprint it does not. Result finds work that is remembered.
func checkResults(h *history) *violation {
	for _, c := range h.calls {
		if c.method != once && c.method != result || c.fences != nil {
			continue
		}
		var matched, differed, remembered bool
		for _, a := range h.holders(c.keys[0]) {
			if a.method != once || a.held.to > c.wait.to {
				continue
			}
			differs := a.fingerprint != c.fingerprint && a.fingerprint != "" && c.fingerprint != ""
			matched, differed = matched || !differs && bytes.Equal(c.value, a.result()), differed || differs
			remembered = remembered || a.held.to+second < c.wait.from && c.wait.to < a.held.to+remember && !h.harmed(a.client, span{a.held.from, c.wait.to})
		}
		switch {
		case errors.Is(c.err, locker.ErrMismatch) && !differed:
			return violated(c.keys[0], c.wait.to, "%v was refused, but no work had another fingerprint", c)
		case c.err == nil && !matched && (c.method == once || c.value != nil || remembered):
			return violated(c.keys[0], c.wait.to, "%v got the wrong value, %q", c, c.value)
		}
	}
	return nil
}

// checkLoss: a lock is lost only to a fault. One short outage is not enough, once the
// lease has its whole TTL.
func checkLoss(h *history) *violation {
	for _, c := range h.calls {
		if c.loss == nil {
			continue
		}
		faults := slices.DeleteFunc(slices.Clone(h.faults), func(f fault) bool {
			return !f.harsh() || !f.hits(c.client) || !f.effect().overlaps(span{c.held.from - c.ttl, c.held.to + 2*second})
		})
		if len(faults) == 0 || len(faults) == 1 && (faults[0].kind == cut || faults[0].kind == pause) &&
			c.ttl >= defaultTTL && faults[0].length() < c.ttl/4 && faults[0].from > c.held.from+2*second {
			return violated(c.keys[0], c.held.to, "%v lost its lock needlessly: %v", c, c.loss)
		}
	}
	return nil
}

// checkErrors: a call fails only if it does not wait, runs out of patience, or is killed.
func checkErrors(h *history) *violation {
	for _, c := range h.calls {
		switch {
		case c.err == nil, c.stuck:
		case c.patience > 0 && c.wait.length() >= c.patience && c.wait.length() <= c.patience+100*ms:
		case c.method == tryLock && (errors.Is(c.err, locker.ErrBusy) || h.harmed(c.client, c.wait)):
		case c.method == once && errors.Is(c.err, locker.ErrMismatch), c.method == result && h.harmed(c.client, c.wait):
		case c.method == byName && errors.Is(c.err, locker.ErrLost) && h.harmed(c.client, c.wait): // behind a late Unlock
		case h.anyFault(func(f fault) bool { return f.kind == kill && f.hits(c.client) && f.has(c.wait.to) }):
		default:
			return violated(c.keys[0], c.wait.to, "%v failed after %v: %v", c, c.wait.length(), c.err)
		}
	}
	return nil
}

// checkOrder: nobody overtakes a call of Lock that has its place. So it also finds a
// place that was lost needlessly, or not taken again after a fault.
func checkOrder(h *history) *violation {
	for _, key := range h.keys() {
		holders := h.holders(key)
		for _, a := range h.calls {
			if a.method != lock || a.keys[0] != key {
				continue
			}
			placed, left := h.placedBy(a), min(a.wait.to, a.wait.from+cmp.Or(a.patience, never))
			fence := a.fences[key]
			for _, b := range holders {
				if b.wait.from <= placed {
					continue
				}
				if (fence > b.fences[key] || fence == 0 && left > b.held.to && conflict(a, b)) && h.ordered(a, b) {
					return violated(key, b.held.from, "%v overtook %v", b, a)
				}
			}
		}
	}
	return nil
}

// ordered reports whether b must stay behind a, if it comes later.
func (h *history) ordered(a, b *call) bool {
	takesTurns := func(c *call) bool {
		return h.clients[c.client].turn > 0 && c.exclusive() && len(c.keys) == 1 && c.method != tryLock && c.method != once
	}
	if takesTurns(a) || takesTurns(b) {
		return a.client == b.client && b.method == lock && a.mode == b.mode && a.ttl == b.ttl
	}
	// A call of LockAny may inherit the places of an earlier one for the same keys.
	inherits := b.method == lockAny && slices.ContainsFunc(h.calls, func(c *call) bool {
		return c != b && c.client == b.client && c.method == lockAny && slices.Equal(c.keys, b.keys) && c.wait.has(b.wait.from)
	})
	return h.clients[a.client].queue != noQueue && !inherits
}

// placedBy returns the time from which a call must have had a place, and kept it.
func (h *history) placedBy(c *call) time.Duration {
	placed := c.wait.from + h.latency
	for _, f := range h.faults {
		switch {
		case !f.hits(c.client) || !f.effect().overlaps(c.wait):
		case (f.kind == slow || f.kind == backlog) && f.has(c.wait.from):
			placed += slowDelay
		case f.harsh() && (f.kind != pause || placed >= f.from || !h.keepsPlaces(f, c.keys[0])):
			placed = max(placed, f.effect().to)
		}
	}
	return placed
}

// keepsPlaces reports whether a key's queue must outlast a pause of the store. It need
// not if a claim may have lapsed meanwhile, or if a request may come without a place.
func (h *history) keepsPlaces(pause fault, key string) bool {
	held := false
	for _, c := range h.calls {
		if slices.Contains(c.keys, key) && c.wait.overlaps(pause.effect()) && (c.method != lock || h.clients[c.client].queue == noQueue) {
			return false
		}
		held = held || c.fences[key] != 0 && c.exclusive() && c.held.has(pause.from)
	}
	return held
}

// checkStarvation: every call ends. Besides, once faults have stopped, no client is
// passed over for long, unless it has neither a queue nor turns that it can count on.
func checkStarvation(h *history) *violation {
	const limit = 20 * second
	var calm time.Duration
	for _, f := range h.faults {
		if f.kind == kill {
			calm = max(calm, f.from+limit) // its leases have lapsed by then
		} else if f.harsh() {
			calm = max(calm, f.effect().to)
		}
	}
	takeTurns := h.nodes > 1 && !slices.ContainsFunc(h.jobs, func(j job) bool { return j.method != lock || h.clients[j.client].turn == 0 })
	for _, a := range h.calls {
		if a.stuck {
			return violated(a.keys[0], a.wait.to, "%v was never served; the run was called off after %d requests", a, h.sent)
		}
		since := max(a.wait.from, calm)
		if a.method != lock || a.wait.to < since+limit || h.clients[a.client].queue == noQueue && !takeTurns {
			continue
		}
		for _, b := range h.holders(a.keys[0]) {
			if b.client == a.client {
				since = max(since, b.held.to)
			} else if b.wait.from > since+limit && b.held.to < a.wait.to {
				return violated(a.keys[0], b.held.from, "%v starves: its client has had no turn since %s, and %v is served", a, stamp(since), b)
			}
		}
	}
	return nil
}

// checkIdle: a key that nobody uses soon goes to a living caller that waits for it.
func checkIdle(h *history) *violation {
	stranded := h.strandedLeases()
	for _, key := range h.keys() {
		unused := without([]span{{0, never}}, append(stranded[key], h.uses(key)...))
		for _, c := range h.calls {
			if c.method == lockAll || c.method == result || !slices.Contains(c.keys, key) {
				continue
			}
			// A client on a lossy network may be handed the key again and again, and not hear.
			excused := []span{{0, c.wait.from}, {c.wait.to, never}}
			for _, f := range h.faults {
				if f.harsh() && (f.hits(c.client) || f.kind == lossy) {
					excused = append(excused, span{f.from, f.effect().to - 2*second})
				}
			}
			for _, idle := range without(unused, excused) {
				if limit := h.idleLimit(c, idle); idle.length() > limit {
					return violated(key, idle.from+limit, "%q stood idle from %s for %v, over the limit of %v, while %v waited",
						key, stamp(idle.from), idle.length().Round(ms), limit, c)
				}
			}
		}
	}
	return nil
}

func (h *history) idleLimit(c *call, idle span) time.Duration {
	recent := span{idle.from - 15*second, idle.to}
	prompt := 100*ms + 20*h.latency
	if c.method == lockAny {
		// Clients search the same keys in the same order, so each may lose to all the others.
		prompt += 4 * h.latency * time.Duration(len(h.clients))
	}
	switch {
	case h.nodes > 1:
		return 10 * second // votes can be split several times in a row
	case h.anyFault(func(f fault) bool { return f.harsh() && f.effect().overlaps(recent) }):
		return 5 * second
	case h.anyFault(func(f fault) bool { return f.effect().overlaps(idle) }):
		// With no wake-ups, a claim waits for a heartbeat. LockAny may then give it back.
		claims := 1
		for _, a := range h.calls {
			if a.method == lockAny && a.wait.overlaps(idle) && h.anyFault(func(f fault) bool { return f.kind == deaf }) {
				claims++
			}
		}
		return prompt + time.Duration(claims)*backend.HeartbeatInterval + 10*slowDelay
	case h.clients[c.client].queue == noQueue:
		return prompt + maxBackoff
	}
	return prompt
}

// uses returns when callers had a key. LockAll may have any but its last while it waits.
func (h *history) uses(key string) (spans []span) {
	for _, c := range h.calls {
		if c.fences[key] != 0 {
			spans = append(spans, c.held)
		}
		if c.method == lockAll && slices.Contains(c.keys[:len(c.keys)-1], key) {
			spans = append(spans, c.wait)
		}
	}
	return spans
}

// strandedLeases returns, by key, the leases that a fault may have kept their clients
// from using or releasing.
func (h *history) strandedLeases() map[string][]span {
	type id struct {
		client, node int
		key, token   string
	}
	leases := make(map[id][]span)
	note := func(m message, token string, ttl time.Duration) {
		id := id{m.client, m.node, m.key, token}
		if s := leases[id]; len(s) > 0 && s[len(s)-1].has(m.at) {
			s[len(s)-1].to = m.at + ttl
		} else if m.err == nil && ttl > 0 {
			leases[id] = append(s, span{m.at, m.at + ttl})
		}
	}
	for _, m := range h.messages {
		switch req := m.req.(type) {
		case backend.AcquireRequest:
			if m.res.(backend.AcquireResult).Outcome == backend.Granted {
				note(m, req.Token, req.TTL)
			}
		case backend.ExtendRequest:
			note(m, req.Token, req.TTL)
		case backend.ReleaseRequest:
			note(m, req.Token, 0)
		}
	}
	stranded := make(map[string][]span)
	for id, spans := range leases {
		for _, s := range spans {
			if h.harmed(id.client, s) {
				stranded[id.key] = append(stranded[id.key], s)
			}
		}
	}
	return stranded
}

// without returns the parts of spans, which are in order and apart, that no hole covers.
func without(spans, holes []span) (rest []span) {
	slices.SortFunc(holes, func(a, b span) int { return cmp.Compare(a.from, b.from) })
	for _, s := range spans {
		for _, hole := range holes {
			if hole.overlaps(s) {
				if s.from < hole.from {
					rest = append(rest, span{s.from, hole.from})
				}
				s.from = hole.to
			}
		}
		if s.length() > 0 {
			rest = append(rest, s)
		}
	}
	return rest
}

// checkWanted: a holder is told of a call that waits for its key, and of no other.
func checkWanted(h *history) *violation {
	stale := 2*slowDelay + 100*ms + 6*h.latency // how old the holder's news may be
	for _, c := range h.calls {
		if !c.yields || c.fences == nil || h.nodes > 1 || h.anyFault(fault.harsh) {
			continue
		}
		awaited := false
		for _, w := range h.calls {
			if w == c || !slices.ContainsFunc(w.keys, func(key string) bool { return c.fences[key] != 0 }) {
				continue
			}
			awaited = awaited || w.method != tryLock && w.method != result && w.wait.overlaps(span{c.held.to - stale - second, c.held.to + 1})
			limit := 100*ms + 6*h.latency
			if len(h.faults) > 0 || h.clients[c.client].queue == polls {
				limit += second + 4*slowDelay
			}
			// A waiter with a local hand-off may have no place during its client's turn.
			queues := w.method == lock && h.clients[w.client].queue != noQueue && h.clients[c.client].queue != noQueue && h.clients[w.client].turn == 0
			from, to := max(w.wait.from, c.held.from), min(w.wait.to, c.held.to)
			if queues && conflict(w, c) && to-from > limit {
				return violated(w.keys[0], from+limit, "%v was not told that %v waited", c, w)
			}
		}
		if c.yielded && !awaited {
			return violated(c.keys[0], c.held.to, "%v was told that its lock was wanted, but nobody waited", c)
		}
	}
	return nil
}

// checkLeftovers: after the last call, the store is empty and the clients fall silent.
func checkLeftovers(h *history) *violation {
	if len(h.left) > 0 {
		s := h.left[0]
		return violated(s.Key, h.settled, "%q has %d holders and %d waiters %v after the last call", s.Key, len(s.Holders), s.Waiters, h.settled-h.finished)
	}
	for client, sent := range h.requests {
		if n := len(sent); n > 0 && sent[n-1] > h.settled+3*backend.HeartbeatInterval {
			return violated("", sent[n-1], "client %d still sends requests %v after the last call", client, sent[n-1]-h.finished)
		}
	}
	return nil
}

// checkCost: a client's requests grow no faster than its work. Those that it sends
// under the effect of a harsh fault, even another client's, do not count. Another
// client's death is no such excuse, since it never ends.
func checkCost(h *history) *violation {
	for client, sent := range h.requests {
		n := 0
		for _, at := range sent {
			if !h.anyFault(func(f fault) bool { return f.harsh() && (f.kind != kill || f.hits(client)) && f.effect().has(at) }) {
				n++
			}
		}
		if budget := h.budget(client); n > budget {
			return violated("", sent[budget], "client %d sent %d requests, and its work explains %d", client, n, budget)
		}
	}
	return nil
}

// budget returns how many requests a client's calls may cost.
func (h *history) budget(client int) int {
	const perKey = 5 // to queue, collect, make a claim whole and release, with one to spare
	queue := h.clients[client].queue
	var requests float64
	var waits []span
	anyKeys := 0
	for _, j := range h.jobs {
		if j.client == client && (j.method == worker || j.method == candidate) {
			return h.workerBudget(j)
		}
	}
	for _, c := range h.calls {
		if c.client != client {
			continue
		}
		if c.yields {
			// It looks at once, when it has subscribed, every second, and after each change.
			changes := slices.DeleteFunc(slices.Clone(h.calls), func(a *call) bool { return !a.wait.overlaps(c.held) && !a.held.overlaps(c.held) })
			// It polls until it has had a notice.
			rate := 1.0
			if queue == polls || len(h.faults) > 0 {
				rate = 12.5
			}
			requests += float64(len(c.fences)) * (rate*c.held.length().Seconds() + 2*float64(len(changes)))
		}
		keys := float64(len(c.keys))
		renewed := time.Duration(len(c.fences)) * c.held.length()
		if c.method == lockAll {
			renewed += time.Duration(len(c.keys)-1) * c.wait.length()
		}
		requests += renewed.Seconds() / (c.ttl / 3).Seconds()
		waits = append(waits, c.wait)
		switch {
		case queue == noQueue:
			// It polls. On a quorum, each poll may win a minority that must be released.
			requests += 2 * keys * (perKey + 2*c.wait.length().Seconds())
		case queue == rechecks:
			requests += keys * (perKey + 1.1*c.wait.length().Seconds())
		case c.method == lockAny && c.wait.length() < 3*second && keys > 4:
			// Calls that find free keys share one search. At worst it tries each key, joins
			// each queue and leaves it.
			requests, anyKeys = requests+perKey, max(anyKeys, len(c.keys))
		default:
			requests += keys * perKey
		}
		if queue == polls {
			requests += 40 // polls are faster for a while after each change
		}
	}
	rate := map[queueing]float64{heartbeats: 1.2, polls: 15}[queue]
	waiting := never
	for _, s := range without([]span{{0, never}}, waits) {
		waiting -= s.length()
	}
	return h.nodes * int(requests+rate*(waiting.Seconds()+3)+3*float64(anyKeys))
}
