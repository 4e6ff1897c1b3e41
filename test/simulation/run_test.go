package simulation

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/quorum"
	"github.com/locker/locker/byname"
)

const (
	// A run is called off after maxStall with no call beginning or ending, or after
	// maxRequests.
	maxStall    = 90 * second
	maxRequests = 300_000

	maxBackoff = second
	remember   = 5 * second // for Once

	group    = "group" // of the workers
	groupKey = group + ":workers"
)

var errCalledOff = errors.New("the run was called off")

// process is a client, and the context that ends when it is killed.
type process struct {
	*locker.Client
	names *byname.Locker
	life  context.Context
	kill  context.CancelFunc
}

// run carries out a plan in fake time. The flaw may be nil.
func run(t *testing.T, p *plan, flaw flaw) (h *history) {
	synctest.Test(t, func(t *testing.T) {
		h = &history{plan: p, start: time.Now(), requests: make([][]time.Duration, len(p.clients))}
		ctx, callOff := context.WithCancelCause(t.Context())
		defer callOff(nil)
		nodes, processes := make([]*node, p.nodes), make([]*process, len(p.clients))
		for i := range nodes {
			nodes[i] = newNode(h, flaw)
		}
		for i := range processes {
			processes[i] = h.connect(ctx, t, i, nodes)
		}

		var work sync.WaitGroup
		for _, f := range p.faults {
			work.Go(func() { h.strike(f, nodes, processes) })
		}
		for id, j := range p.jobs {
			work.Go(func() { h.work(id, processes[j.client]) })
		}
		go h.watch(ctx, callOff)
		work.Wait()

		// After a harsh fault, the store may keep a dead client's places for two minutes.
		h.finished, h.settled = h.now(), h.now()+second
		if p.anyFault(fault.harsh) {
			h.settled += 150 * second
		}
		h.sleepUntil(h.settled)
		for _, n := range nodes {
			store, _ := n.current()
			h.left = append(h.left, h.inspect(store)...)
		}
		time.Sleep(10 * second) // to see whether the clients fall silent
		for _, process := range processes {
			require.NoError(t, process.Close())
		}
		time.Sleep(time.Minute) // a quorum goes on resending releases
	})
	return h
}

func (h *history) connect(ctx context.Context, t *testing.T, client int, nodes []*node) *process {
	links := make([]backend.Backend, len(nodes))
	for i, n := range nodes {
		links[i] = &link{history: h, client: client, index: i, node: n, counts: make(map[string]int)}
	}
	store := links[0]
	if len(links) > 1 {
		var err error
		store, err = quorum.New(links)
		require.NoError(t, err)
	}
	// This is the default policy, but with jitter that comes from the seed.
	backoff := func(failed int) (time.Duration, bool) {
		limit := min(100*ms<<min(failed-1, 4), maxBackoff)
		return newDice(h.seed, client, h.now()).between(limit/2, limit), true
	}
	p := &process{Client: locker.New(store, locker.WithRetry(backoff), locker.WithLocalHandOff(h.clients[client].turn))}
	p.names = byname.New(p.Client, "")
	p.life, p.kill = context.WithCancel(ctx)
	return p
}

// strike applies a fault to the nodes or to a client. The links apply the other kinds.
func (h *history) strike(f fault, nodes []*node, processes []*process) {
	h.sleepUntil(f.from)
	switch f.kind {
	case kill:
		processes[f.client].kill()
		_ = processes[f.client].Close() // it only returns nil
	case pause, evict, restart:
		var wg sync.WaitGroup
		for i, n := range nodes {
			if f.node == all || f.node == i {
				wg.Go(func() { n.suffer(f) })
			}
		}
		wg.Wait()
	}
}

// watch calls off a run that would never end.
func (h *history) watch(ctx context.Context, callOff context.CancelCauseFunc) {
	for sleep(ctx, second) {
		h.mu.Lock()
		if h.now()-h.progress > maxStall || h.sent > maxRequests {
			callOff(errCalledOff)
		}
		h.mu.Unlock()
	}
}

// work makes the calls of one job.
func (h *history) work(id int, p *process) {
	j := &h.jobs[id]
	if j.method == worker || j.method == candidate {
		h.runWorker(id, p)
		return
	}
	for again := sleep(p.life, j.at); again; again = h.now() < j.until && p.life.Err() == nil {
		c := h.begin(j, id)
		err := h.call(c, p)
		if c.fences == nil {
			c.wait.to, c.err, c.stuck = h.now(), err, errors.Is(context.Cause(p.life), errCalledOff)
		} else if c.loss == nil && errors.Is(err, locker.ErrLost) {
			c.loss = err
		}
		h.mu.Lock()
		h.progress = h.now()
		h.mu.Unlock()
	}
}

// begin notes a call of the job with this id.
func (h *history) begin(j *job, id int) *call {
	c := &call{job: j, id: id, wait: span{h.now(), never}}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.calls, h.progress = append(h.calls, c), h.now()
	return c
}

// call waits for a lock, holds it and unlocks it. It returns the first error.
func (h *history) call(c *call, p *process) error {
	opts := []locker.LockOption{locker.WithTTL(c.ttl)}
	if c.mode.Shared {
		opts = append(opts, locker.Shared())
	} else if c.mode.Permits > 0 {
		opts = append(opts, locker.WithPermits(c.mode.Permits), locker.WithWeight(max(c.weight, 1)))
	}
	if c.patience > 0 {
		opts = append(opts, locker.WithWait(c.patience))
	}

	var l *locker.Lock
	var err error
	switch c.method {
	case lock:
		l, err = p.Lock(p.life, c.keys[0], opts...)
	case tryLock:
		l, err = p.TryLock(p.life, c.keys[0], opts...)
	case lockAll:
		l, err = p.LockAll(p.life, c.keys, opts...)
	case lockAny:
		l, err = p.LockAny(p.life, c.keys, opts...)
	case byName:
		return h.callByName(c, p)
	case once:
		c.value, _, err = p.OnceValue(p.life, c.keys[0], remember, func(ctx context.Context) ([]byte, error) {
			h.hold(c, locker.FromContext(ctx))
			return c.result(), ctx.Err()
		}, append(opts, locker.WithFingerprint(c.fingerprint))...)
	case result:
		c.value, _, err = p.Result(p.life, c.keys[0])
	}
	if l == nil {
		return err
	}
	h.hold(c, l)
	return l.Unlock()
}

// callByName unlocks late after a loss, as a framework would, so that the name's next
// holder may have the key by then.
func (h *history) callByName(c *call, p *process) error {
	name := c.keys[0]
	if err := p.names.Lock(p.life, name); err != nil {
		return err
	}
	h.hold(c, locker.FromContext(p.names.Context(name)))
	if c.loss != nil {
		time.Sleep(second)
	}
	return p.names.Unlock(p.life, name)
}

// hold does the guarded work, for as long as the lock's context allows.
func (h *history) hold(c *call, l *locker.Lock) {
	c.wait.to, c.held.from, c.fences = h.now(), h.now(), make(map[string]int64)
	for _, key := range l.Keys() {
		c.fences[key], _ = l.FenceOf(key)
	}
	var wanted <-chan struct{}
	if c.yields {
		wanted = l.Wanted()
	}
	select {
	case <-l.Context().Done():
	case <-wanted:
		c.yielded = true
		sleep(l.Context(), ms) // so that no two holds share an instant
	case <-time.After(c.hold):
	}
	c.loss, c.held.to = context.Cause(l.Context()), h.now()
}
