package postgres

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
	"github.com/locker/locker/internal/store/batch"
)

const (
	// txRequests bounds a transaction that locks keys. Each key takes a slot in the
	// server's table of locks, which has 64 for each connection by default.
	txRequests = 64

	batchRequests    = 2 * txRequests
	maxBatchRequests = 16 * txRequests
	maxBatchBytes    = 4 << 20

	// A request that the server defers queues again, after a pause that doubles.
	minDeferPause = 250 * time.Microsecond
	maxDeferPause = 16 * time.Millisecond

	sweepInterval = 5 * time.Second

	// With two statements under way, a lane gets past one that hangs.
	renewalConns   = 2
	heartbeatConns = 2
)

// A lane is a kind of request that has its own queue and transactions, so that it
// does not wait for what another kind waits for.
type lane string

const (
	laneRequests   lane = "requests"   // lock their keys, and may hand them on
	laneRenewals   lane = "renewals"   // wait only for their own commit
	laneHeartbeats lane = "heartbeats" // wait for nothing
)

// demand returns what a statement with so many of the lane's requests needs.
func (l lane) demand(ctx context.Context, requests int) demand {
	switch l {
	case laneRenewals:
		return demand{purpose: forRenewal, bulk: requests >= batchRequests}
	case laneHeartbeats:
		return demand{purpose: forHeartbeat}
	default:
		deadline, _ := ctx.Deadline()
		return demand{purpose: forRequest, bulk: true, deadline: deadline}
	}
}

// newLane returns the batcher of a lane that may use so many connections.
func (s *Store) newLane(l lane, connections int) *batch.Batcher[*call] {
	return batch.New(batch.Config[*call]{
		Send:  func(ctx context.Context, calls []*call) error { return s.send(ctx, l, calls) },
		Items: batchRequests, MaxItems: maxBatchRequests, MaxBytes: maxBatchBytes, PoolSize: connections,
	})
}

// call is a request on its way through a batcher.
type call struct {
	batch.Job[*call]
	request request
	reply   reply
	err     error
	pause   time.Duration // after its latest deferral
}

// nextPause returns how long a call that was deferred is to wait.
func (c *call) nextPause() time.Duration {
	c.pause = min(max(2*c.pause, minDeferPause), maxDeferPause)
	return c.pause
}

func newCall(priority batch.Priority, r request) *call {
	c := &call{request: r}
	c.Priority, c.Size = priority, r.size()
	return c
}

// do sends c in the lane of ordinary requests, and waits for its reply.
func (s *Store) do(ctx context.Context, c *call) (*reply, error) { return s.doIn(ctx, s.requests, c) }

func (s *Store) doIn(ctx context.Context, batcher *batch.Batcher[*call], c *call) (*reply, error) {
	if s.invalid != nil {
		return nil, s.invalid
	}
	for {
		if err := batcher.Do(ctx, c); err != nil {
			return nil, fmt.Errorf("postgres: %w", err)
		}
		if c.reply.Outcome != outcomeDeferred {
			return &c.reply, c.err
		}
		rpc.Sleep(ctx, c.nextPause())
	}
}

// submit sends calls, and passes each to done with its reply or its error.
func (s *Store) submit(ctx context.Context, batcher *batch.Batcher[*call], calls []*call, done func(*call)) {
	finish := func(c *call, err error) {
		switch {
		case err != nil:
			c.err = err
			done(c)
		case c.reply.Outcome == outcomeDeferred:
			time.AfterFunc(c.nextPause(), func() { s.submit(ctx, batcher, []*call{c}, done) })
		default:
			done(c)
		}
	}
	if s.invalid == nil {
		batcher.Submit(ctx, calls, finish)
		return
	}
	for _, c := range calls {
		finish(c, s.invalid)
	}
}

// send is a batcher's way to the server.
func (s *Store) send(ctx context.Context, l lane, calls []*call) error {
	replies, err := s.exchange(ctx, l, calls)
	if slices.ContainsFunc(replies, func(r reply) bool { return r.Due }) {
		s.advancer.Soon()
	}
	for i, c := range calls {
		c.reply, c.err = reply{}, err
		if err == nil {
			c.reply = replies[i]
			c.err = c.reply.failure(&c.request)
		}
		c.Finish()
	}
	return err
}

// exchange makes one round trip, and returns the replies in the order of calls.
func (s *Store) exchange(ctx context.Context, l lane, calls []*call) ([]reply, error) {
	requests := make([]*request, len(calls))
	for i, c := range calls {
		c.request.ID, requests[i] = i, &c.request
	}
	groups, total := [][]*request{requests}, len(calls)
	if l == laneRequests {
		groups = slices.Collect(slices.Chunk(requests, txRequests))
	}
	sweeping := l == laneRequests && s.sweeps.begin()
	if sweeping {
		// A sweep for each transaction keeps up with whatever those leave behind.
		for range groups {
			groups = append(groups, []*request{{ID: total, Op: "sweep"}})
			total++
		}
	}

	replies, err := s.run(ctx, l, groups)
	if err != nil {
		return nil, err
	}
	if !inOrder(replies, total) {
		return nil, fmt.Errorf("postgres: %d replies do not match %d requests", len(replies), total)
	}
	if sweeping && replies[total-1].More {
		s.sweeps.hurry()
	}
	return replies, nil
}

// run has the server apply each group of requests in a transaction of its own, and
// returns the replies in no order.
func (s *Store) run(ctx context.Context, l lane, groups [][]*request) ([]reply, error) {
	transactions, known := make([]transaction, len(groups)), s.epochs.Latest()
	for i, requests := range groups {
		transactions[i] = transaction{LockDelay: toMicros(s.lockDelay), KnownEpoch: known, Lane: l, Requests: requests}
	}
	param, err := json.Marshal(transactions)
	if err != nil {
		return nil, err
	}
	result, err := s.conns.call(ctx, l, len(groups[0]), param)
	if err != nil {
		if !rpc.Final(err) && ctx.Err() == nil { // a server that is only slow is still the primary
			s.listener.doubt()
		}
		return nil, err
	}
	var answers []answer
	if err := json.Unmarshal(result, &answers); err != nil {
		return nil, fmt.Errorf("postgres: unreadable replies: %w", err)
	}
	var replies []reply
	for _, a := range answers {
		delay := s.noteEpoch(&a)
		for i := range a.Replies {
			a.Replies[i].delay = delay
		}
		if replies == nil {
			replies = a.Replies // most round trips have one transaction, which needs no copy
		} else {
			replies = append(replies, a.Replies...)
		}
	}
	return replies, nil
}

// inOrder sorts replies, and reports whether there is one for each of n requests.
func inOrder(replies []reply, n int) bool {
	slices.SortFunc(replies, func(a, b reply) int { return a.ID - b.ID })
	for i := range replies {
		if replies[i].ID != i {
			return false
		}
	}
	return len(replies) == n
}

// failure returns the error that the reply to req stands for, if any.
func (r *reply) failure(req *request) error {
	switch r.Outcome {
	case outcomeOK, outcomeGranted, outcomeBusy, outcomeDone, outcomeDeferred:
		return nil
	case outcomeLost:
		return backend.ErrLost
	case outcomeMismatch:
		return fmt.Errorf("%w: %.100q is held with %d permits, not %d", backend.ErrInvalid, req.Key, r.Permits, req.Permits)
	case outcomeGuarded:
		return fmt.Errorf("postgres: %w: the lock was detached in a guarded transaction that has not ended", backend.ErrNotApplied)
	default:
		return fmt.Errorf("%w: the schema answers %q to %s; bring it up to date with postgres.Migrate", backend.ErrRefused, r.Outcome, req.Op)
	}
}

// sweeps says which batches also clear away what has lapsed. Only ordinary requests
// leave anything behind, so a store that sends none need not sweep.
type sweeps struct {
	mu   sync.Mutex
	next time.Time
}

// begin reports whether a sweep is due, and if so counts it as done.
func (s *sweeps) begin() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	if now.Before(s.next) {
		return false
	}
	s.next = now.Add(sweepInterval)
	return true
}

func (s *sweeps) hurry() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.next = time.Time{}
}
