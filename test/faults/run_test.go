package faults

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc64"
	"io"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/redistest"
	"github.com/locker/locker/internal/testkit/testproc"
)

// A run is workers on one deployment, and the record of what they report.
type run struct {
	*deployment
	t        *testing.T
	rng      *rand.Rand
	orders   orders
	resource resource
	seats    []*seat
	canaries []canary // of the current strike

	stopGlitches func()

	mu         sync.Mutex
	history    history
	results    map[result]int
	operations int                      // that the store answered
	struck     map[string]int           // by the fault's name
	lastWriter map[string]time.Duration // when each key's latest exclusive hold was asked for
	victim     hold                     // the latest
	burdened   bool                     // the worker that was asked to has taken up its burden
	victims    int                      // that have finished
}

// A seat is the place of one worker, and of those that follow when it is killed.
type seat struct {
	adapter  int
	network  network
	endpoint endpoint // through that network
	process  *testproc.Process
	drained  chan struct{}            // closed when all of its output is recorded
	lastHold map[string]time.Duration // as lastWriter, in any mode; guarded by the run's mutex
	spared   atomic.Bool              // no glitch begins in its network
}

// start seats a worker for each adapter. Every second one has local hand-off on. On a
// Cluster, the first two read from replicas.
func start(t *testing.T, d *deployment, o orders) *run {
	o.Resource = redistest.Start(t).Addr
	r := &run{
		deployment: d, t: t, orders: o, resource: openResource(o.Resource),
		rng:     rand.New(rand.NewPCG(*seed, crc64.Checksum([]byte(t.Name()), crc64.MakeTable(crc64.ISO)))),
		results: map[result]int{}, struck: map[string]int{}, lastWriter: map[string]time.Duration{},
		stopGlitches: func() {},
	}
	t.Cleanup(r.resource.Close)
	for i := range adapters.All {
		s := &seat{adapter: i, lastHold: map[string]time.Duration{}}
		s.network, s.endpoint = d.behindProxies(t)
		r.seats = append(r.seats, s)
		r.hire(s)
	}
	t.Cleanup(r.stop)
	return r
}

func (r *run) hire(s *seat) {
	o := r.orders
	o.Store, o.Adapter, o.Seed = s.endpoint, s.adapter, r.rng.Uint64()
	o.HandOff, o.Store.ReplicaReads = s.adapter%2 == 1, r.cluster != nil && s.adapter < 2
	s.process, s.drained = testproc.Start(r.t, "worker", string(must(json.Marshal(o)))), make(chan struct{})
	go r.listen(s)
}

func (s *seat) dismiss() {
	s.process.Kill()
	<-s.drained
}

// stop ends the faults and the workers. The record is then safe to read.
func (r *run) stop() {
	r.stopGlitches()
	for _, s := range r.seats {
		s.dismiss()
	}
	r.dropCanaries()
}

func (r *run) listen(s *seat) {
	defer close(s.drained)
	breaks, forgets := underWay{}, underWay{}
	for {
		line, err := s.process.Next(patience)
		if errors.Is(err, io.EOF) {
			break
		} else if errors.Is(err, os.ErrDeadlineExceeded) {
			continue
		}
		var e event
		if assert.NoError(r.t, json.Unmarshal([]byte(line), &e)) {
			r.locked(func() { r.record(s, e, breaks, forgets) })
		}
	}
	assert.NotRegexp(r.t, "panic: |fatal error: |DATA RACE", s.process.Stderr())
	r.locked(func() {
		breaks.end(&r.history.losses)
		forgets.end(&r.history.forgets)
	})
}

// underWay has the losses that a worker has begun to cause, by when they began.
type underWay map[time.Duration]loss

func (u underWay) note(l loss, ended *[]loss) {
	if u[l.From] = l; l.Until != 0 {
		delete(u, l.From)
		*ended = append(*ended, l)
	}
}

// end completes the losses of a worker that has died, and so cannot report their ends.
func (u underWay) end(ended *[]loss) {
	for _, l := range u {
		l.Until = now()
		u.note(l, ended)
	}
}

func (r *run) record(s *seat, e event, breaks, forgets underWay) {
	h := &r.history
	switch {
	case e.Hold != nil:
		h.holds = append(h.holds, *e.Hold)
		s.lastHold[e.Hold.Key] = max(s.lastHold[e.Hold.Key], e.Hold.Asked)
		if e.Hold.Victim {
			r.victim = *e.Hold
		} else if e.Hold.exclusive() {
			r.lastWriter[e.Hold.Key] = max(r.lastWriter[e.Hold.Key], e.Hold.Asked)
		}
	case e.Once != nil:
		h.onces = append(h.onces, *e.Once)
	case e.Sighting != nil:
		h.sightings = append(h.sightings, *e.Sighting)
	case e.Break != nil:
		breaks.note(*e.Break, &h.losses)
	case e.Forget != nil:
		forgets.note(*e.Forget, &h.forgets)
	case e.Burden != nil && !r.burdened:
		r.burdened = true
	case e.Burden != nil:
		h.burdens = append(h.burdens, *e.Burden)
	case e.Result.Operation == "victim":
		r.victims++
		fallthrough
	default:
		r.results[*e.Result]++
		if e.Result.Outcome != outcomeUnavailable {
			r.operations++
		}
	}
}

func (r *run) locked(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

// await waits for a condition on the record.
func (r *run) await(what string, done func() bool) {
	r.t.Helper()
	await(r.t, what, func() (ok bool) {
		r.locked(func() { ok = done() })
		return ok
	})
}

// awaitProgress waits until every worker has held key anew.
func (r *run) awaitProgress(key, after string) {
	r.t.Helper()
	since := now()
	for _, s := range r.seats {
		r.await(fmt.Sprintf("worker %d to hold %s after %s", s.adapter, key, after), func() bool {
			return s.lastHold[key] > since
		})
	}
}

// awaitOperations lets the workers do n more operations.
func (r *run) awaitOperations(n int) {
	r.locked(func() { n += r.operations })
	r.await("more operations", func() bool { return r.operations >= n })
}

// startGlitches repeats each of the faults, at random times, until stop.
func (r *run) startGlitches(faults []fault, maxPause time.Duration) {
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	r.stopGlitches = func() {
		cancel()
		wg.Wait()
	}
	for _, f := range faults {
		rng := rand.New(rand.NewPCG(r.rng.Uint64(), 0))
		wg.Go(func() {
			for sleep(ctx, upTo(rng, maxPause)); ctx.Err() == nil; sleep(ctx, upTo(rng, maxPause)) {
				if s := pick(rng, r.seats...); !s.spared.Load() && f.glitch(ctx, s.network, rng) {
					r.locked(func() { r.struck[f.name]++ })
				}
			}
		})
	}
}

// inflict strikes once, notes what the checker must allow for, and requires
// every worker to recover.
func (r *run) inflict(f fault, p promise) {
	key, from := r.orders.safeKey(r.rng), now()
	f.strike(r, key)
	over := now()
	if p != exclusion {
		r.locked(func() { r.history.losses = append(r.history.losses, loss{span: span{from, over}, Left: p}) })
	}
	onServers := len(r.canaries) > 0
	if onServers {
		r.settle()
		r.checkCanaries(f, p)
		r.dropCanaries()
	}
	r.awaitProgress(key, f.name)
	r.locked(func() {
		r.struck[f.name]++
		if onServers && (len(r.Addrs) == 0 || p == forgetful) {
			r.history.upheavals = append(r.history.upheavals, span{from, now()})
		}
	})
}

// judge checks the record so far.
func (r *run) judge() (*verdict, totals) {
	var v *verdict
	r.locked(func() { v = check(&r.history) })
	counters := r.resource.totals(r.orders.Keys)
	v.checkCounter(counters)
	return v, counters
}
