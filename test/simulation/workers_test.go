package simulation

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/locker/locker"
	"github.com/locker/locker/election"
	"github.com/locker/locker/shards"
)

// runWorker runs a job's worker or candidate. Each call of its function counts as a call that got its
// key at once, so the checks of exclusion, fences and loss apply to it.
func (h *history) runWorker(id int, p *process) {
	j := &h.jobs[id]
	if !sleep(p.life, j.at) {
		return
	}
	ctx, cancel := context.WithTimeout(p.life, j.until-j.at)
	defer cancel()
	// A worker takes the job's hold to stop, and a candidate fails after it.
	serve := func(ctx context.Context, key string) error {
		c, l := h.begin(&job{client: j.client, method: term, keys: []string{key}, ttl: j.ttl}, id), locker.FromContext(ctx)
		c.wait.to, c.held.from, c.fences = h.now(), h.now(), map[string]int64{key: l.Fence()}
		if j.method == worker {
			<-ctx.Done()
		}
		if !sleep(l.Context(), j.hold) {
			c.loss = context.Cause(l.Context())
		}
		c.held.to = h.now()
		return errors.New("the term failed")
	}
	var err error
	if j.method == worker {
		err = shards.Run(ctx, p.Client, group, j.keys, serve)
	} else {
		lead := func(ctx context.Context) error { return serve(ctx, j.keys[0]) }
		err = election.New(p.Client, j.keys[0], "name").RunWithRetry(ctx, locker.ConstantBackoff(second), lead)
	}
	if ctx.Err() == nil || !errors.Is(err, ctx.Err()) {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.early = append(h.early, violated("", h.now(), "%s of client %d returned %v", j.method, j.client, err))
	}
}

// checkShares: workers and candidates outlast every fault. Soon after the last change, each key of any list is
// served, the shares are even if the lists agree, and nothing moves any more.
func checkShares(h *history) *violation {
	if len(h.early) > 0 {
		return h.early[0]
	}
	living, calm := h.lastWorkers()
	if len(living) == 0 {
		return nil
	}
	quiet := span{calm, workersEnd}
	sizes, served := make(map[int]int), make(map[string]bool)
	for _, c := range h.calls {
		if quiet.has(c.held.from) || quiet.has(c.held.to) {
			return violated(c.keys[0], max(c.held.from, calm), "%v began or ended after the group should have settled, at %s", c, stamp(calm))
		}
		if c.held.has(calm) {
			sizes[c.client]++
			served[c.keys[0]] = true
		}
	}
	for _, j := range living {
		sizes[j.client] += 0
		for _, key := range j.keys {
			if !served[key] {
				return violated(key, calm, "nobody serves %q", key)
			}
		}
	}
	all := slices.Collect(maps.Values(sizes))
	if slices.Max(all) > slices.Min(all)+1 && !slices.ContainsFunc(living, func(j job) bool { return !slices.Equal(j.keys, living[0].keys) }) {
		return violated("", calm, "the shares, by client, are %v", sizes)
	}
	return nil
}

// lastWorkers returns the workers that stay to the end, and the time by which they must have settled.
func (h *history) lastWorkers() (living []job, calm time.Duration) {
	for _, f := range h.faults {
		if f.kind == kill {
			calm = max(calm, f.from+defaultTTL)
		} else {
			calm = max(calm, f.effect().to+defaultTTL)
		}
	}
	for _, j := range h.jobs {
		switch {
		case j.method != worker:
		case j.until < workersEnd:
			calm = max(calm, j.until)
		case h.anyFault(func(f fault) bool { return f.kind == kill && f.client == j.client }):
			calm = max(calm, j.at)
		default:
			living, calm = append(living, j), max(calm, j.at)
		}
	}
	return living, calm + 5*second
}

// workerBudget returns how many requests a worker may cost. It looks at its group up to four times
// a second. Each join and leave may have it ask anew for all its keys.
func (h *history) workerBudget(j job) int {
	keys, perSecond := float64(len(j.keys)), 4+float64(len(j.keys)+1)/(j.ttl/3).Seconds()
	switch h.clients[j.client].queue { // it may be waiting for keys that workers with another list have
	case heartbeats:
		perSecond += 1.2
	case polls:
		perSecond += 15
	default:
		perSecond += 2 * keys
	}
	return int(perSecond*(j.until-j.at+5*second).Seconds() + 2*float64(len(h.jobs))*(5*keys+10))
}
