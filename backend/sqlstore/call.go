package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
	"github.com/locker/locker/internal/store/batch"
	"github.com/locker/locker/internal/store/machine"
	"github.com/locker/locker/internal/store/sqlconn"
)

const (
	batchItems    = 256
	maxBatchItems = 1024
	// maxBatchBytes keeps a statement well within the least max_allowed_packet that is usual.
	maxBatchBytes = 512 << 10
	// itemBytes is about what a request adds to a commit, besides its users' text.
	itemBytes = 500
)

// newBatcher returns a batcher with up to so many batches in flight.
func newBatcher[T batch.Item[T]](send func(context.Context, []T) error, inFlight int) *batch.Batcher[T] {
	return batch.New(batch.Config[T]{Send: send, Items: batchItems, MaxItems: maxBatchItems, MaxBytes: maxBatchBytes, PoolSize: inFlight})
}

// purpose says who a call is for.
type purpose uint8

const (
	forRequest purpose = iota
	forAcquire         // a request that may be refused, or take a place
	forAdvance         // of a key with a queue that is due
	forSweep           // of any other key that is due
	forWatch           // wants only the version
)

// call is an operation on one key, on its way through a batcher.
type call struct {
	batch.Job[*call]
	purpose purpose
	hash    hash
	name    string
	need    need
	// apply runs the operation and keeps its result. It runs again for each try.
	apply func(*machine.Step) error
	short shortStep // with no token if it cannot take the shortcut, or has tried

	err      error
	version  int64                 // of the key, as it was loaded
	acquired backend.AcquireResult // with forAcquire

	// again says that the last try does not count. The next one follows after pause.
	again   bool
	pause   time.Duration
	guarded []string // the leases that the last try found guarded
}

// need is what an operation must have loaded of a key that is not small.
type need struct {
	tokens    [2]string
	address   string // of the place that it asks for
	places    int    // at the head of the queue
	leases    int    // that end first
	wantValue bool
}

func newCall(priority batch.Priority, key string, apply func(*machine.Step) error) *call {
	c := &call{hash: hashOf(key), name: key, apply: apply}
	c.Priority, c.Size = priority, itemBytes+len(key)
	return c
}

func (s *Store) laneOf(c *call) *batch.Batcher[*call] { return s.lanes[int(c.hash[0])%len(s.lanes)] }

// do runs c and waits for it. If it returns an error, the caller must not read c's results.
func (s *Store) do(ctx context.Context, c *call) error {
	if s.invalid != nil {
		return s.invalid
	}
	for {
		if err := s.laneOf(c).Do(ctx, c); err != nil {
			return unanswered(c, err)
		}
		if !c.again {
			return c.err
		}
		rpc.Sleep(ctx, c.pause)
	}
}

// submit runs calls, and passes each to done with its results or its error.
func (s *Store) submit(ctx context.Context, calls []*call, done func(*call)) {
	finish := func(c *call, err error) {
		switch {
		case err != nil:
			c.err = unanswered(c, err)
			done(c)
		case c.again:
			time.AfterFunc(c.pause, func() { s.submit(ctx, []*call{c}, done) })
		default:
			done(c)
		}
	}
	byLane := make(map[*batch.Batcher[*call]][]*call, len(s.lanes))
	for _, c := range calls {
		if s.invalid != nil {
			c.err = s.invalid
			done(c)
		} else {
			byLane[s.laneOf(c)] = append(byLane[s.laneOf(c)], c)
		}
	}
	for lane, calls := range byLane {
		lane.Submit(ctx, calls, finish)
	}
}

// doAll runs calls, and returns nil once all have succeeded.
func (s *Store) doAll(ctx context.Context, calls []*call) error {
	outcomes := make(chan error, len(calls))
	s.submit(ctx, calls, func(c *call) { outcomes <- c.err })
	for range calls {
		select {
		case err := <-outcomes:
			if err != nil {
				return err
			}
		case <-ctx.Done():
			return fmt.Errorf("sqlstore: %w", ctx.Err())
		}
	}
	return nil
}

// unanswered is the error for a call whose context has ended.
func unanswered(c *call, err error) error {
	if errors.Is(err, backend.ErrNotApplied) && c.again { // so no sender has c
		return fmt.Errorf("sqlstore: other clients kept changing the key: %w", err)
	}
	return fmt.Errorf("sqlstore: %w", err)
}

// read runs a statement that may be repeated.
func read[T any](ctx context.Context, s *Store, statement sqlconn.Statement[T]) (T, error) {
	value, err := sqlconn.Repeat(ctx, s.conns, statement)
	return value, s.classify(err)
}

// write runs a statement once.
func write[T any](ctx context.Context, s *Store, statement sqlconn.Statement[T]) (T, error) {
	value, err := sqlconn.Run(ctx, s.conns, statement)
	return value, s.classify(err)
}

func (s *Store) classify(err error) error {
	if err == nil || rpc.Final(err) {
		return err
	}
	classified := s.dialect.classify(err)
	switch failed, connecting := errors.AsType[*sqlconn.ConnectError](err); {
	case !connecting:
		return classified
	case failed.LoggedIn && errors.Is(classified, backend.ErrRefused):
		return rpc.RefusedForNow(classified)
	default:
		return notApplied(classified)
	}
}

// notApplied marks the failure of a request that has changed nothing.
func notApplied(err error) error {
	if rpc.InDoubt(err) {
		return fmt.Errorf("%w: %w", backend.ErrNotApplied, err)
	}
	return err
}
