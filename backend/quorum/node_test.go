package quorum_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/memory"
	"github.com/locker/locker/backend/quorum"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	key     = "stock:42"
	ttl     = 30 * time.Second
	timeout = 2 * time.Second // the quorum's default
	forever = time.Hour
)

var (
	errDown    = fmt.Errorf("%w: connection refused", backend.ErrNotApplied)
	errCut     = errors.New("connection reset")
	errRefused = fmt.Errorf("%w: WRONGPASS", backend.ErrRefused)
)

// fault is what is wrong with the way to a node.
type fault struct {
	delay        time.Duration // before any request arrives
	acquireDelay time.Duration // and more before an acquire does
	late         bool          // a request arrives even if its sender has given up
	err          error         // takes the place of the request
	replyErr     error         // takes the place of the reply
	lockDelay    time.Duration // what is left of the node's lock delay
}

// node is a memory backend behind a faulty network.
type node struct {
	mu         sync.Mutex
	store      *memory.Backend
	fault      fault
	strip      func(*backend.Features)
	acquires   int
	tombstones int
}

func (n *node) set(f fault) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.fault = f
}

func (n *node) restart() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.store = memory.New()
}

func (n *node) Features() backend.Features {
	f := backend.Features{Fences: true, MinFence: true, Metadata: true, Tombstones: true, Linger: true}
	f.Inspect = func(ctx context.Context, req backend.InspectRequest) (backend.State, error) {
		return carry(ctx, n, false, func(ctx context.Context, s *memory.Backend) (backend.State, error) {
			return s.Features().Inspect(ctx, req)
		})
	}
	f.Reserve = func(ctx context.Context, req backend.ReserveRequest) (int64, error) {
		return carry(ctx, n, false, func(ctx context.Context, s *memory.Backend) (int64, error) {
			return s.Features().Reserve(ctx, req)
		})
	}
	f.Watch = func(ctx context.Context, key string, changed func()) { n.store.Features().Watch(ctx, key, changed) }
	f.List, f.Batch = n.list, &backend.Batch{Of: n, Extend: n.extendAll}
	if n.strip != nil {
		n.strip(&f)
	}
	return f
}

func (n *node) Acquire(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	return carry(ctx, n, true, func(ctx context.Context, s *memory.Backend) (backend.AcquireResult, error) {
		n.acquires++
		if left := n.fault.lockDelay; left > 0 {
			return backend.AcquireResult{Delay: &backend.DelayError{Cause: backend.CauseRestart, Left: left}}, nil
		}
		return s.Acquire(ctx, req)
	})
}

func (n *node) Extend(ctx context.Context, req backend.ExtendRequest) error {
	_, err := carry(ctx, n, false, func(ctx context.Context, s *memory.Backend) (struct{}, error) {
		return struct{}{}, s.Extend(ctx, req)
	})
	return err
}

func (n *node) Release(ctx context.Context, req backend.ReleaseRequest) error {
	_, err := carry(ctx, n, false, func(ctx context.Context, s *memory.Backend) (struct{}, error) {
		if req.Tombstone = req.Tombstone && n.Features().Tombstones; req.Tombstone {
			n.tombstones++
		}
		return struct{}{}, s.Release(ctx, req)
	})
	return err
}

// list returns two keys at a time, with a cursor that is not text.
func (n *node) list(ctx context.Context, req backend.ListRequest) (backend.ListResult, error) {
	return carry(ctx, n, false, func(ctx context.Context, s *memory.Backend) (backend.ListResult, error) {
		res, err := s.Features().List(ctx, backend.ListRequest{Prefix: req.Prefix})
		res.States = slices.DeleteFunc(res.States, func(s backend.State) bool { return "\xff"+s.Key <= req.Cursor })
		if len(res.States) > 2 {
			res.States, res.Cursor = res.States[:2], "\xff"+res.States[1].Key
		}
		return res, err
	})
}

func (n *node) extendAll(ctx context.Context, reqs []backend.ExtendRequest, done func(int, error)) {
	go func() {
		errs, failed := carry(ctx, n, false, func(ctx context.Context, s *memory.Backend) (errs []error, _ error) {
			for _, req := range reqs {
				errs = append(errs, s.Extend(ctx, req))
			}
			return errs, nil
		})
		for i := range reqs {
			if failed != nil {
				done(i, failed)
			} else {
				done(i, errs[i])
			}
		}
	}()
}

// carry takes a request to the node's store, and runs it under the node's mutex.
func carry[T any](ctx context.Context, n *node, acquire bool, request func(context.Context, *memory.Backend) (T, error)) (zero T, _ error) {
	n.mu.Lock()
	f := n.fault
	n.mu.Unlock()
	arrive := func() (T, error) {
		n.mu.Lock()
		defer n.mu.Unlock()
		return request(context.Background(), n.store)
	}
	if acquire {
		f.delay += f.acquireDelay
	}

	due := time.Now().Add(f.delay)
	// Under synctest, timers that are due at once can crash the race detector.
	if f.delay > 0 {
		select {
		case <-time.After(f.delay):
		case <-ctx.Done():
			if f.late {
				go func() {
					time.Sleep(time.Until(due))
					_, _ = arrive()
				}()
			}
			return zero, ctx.Err()
		}
	}
	if f.err != nil {
		return zero, f.err
	}
	result, err := arrive()
	if f.replyErr != nil {
		return zero, f.replyErr
	}
	return result, err
}

// fleet is some nodes and one quorum of them.
type fleet struct {
	*quorum.Backend
	t     *testing.T
	nodes []*node
}

// inBubble runs test on n nodes in fake time, and then lets stragglers finish.
func inBubble(t *testing.T, n int, test func(*testing.T, *fleet)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Minute) })
		f := &fleet{t: t}
		for range n {
			f.nodes = append(f.nodes, &node{store: memory.New()})
		}
		f.Backend = f.newQuorum()
		test(t, f)
	})
}

// newQuorum returns the quorum of another process.
func (f *fleet) newQuorum() *quorum.Backend {
	nodes := make([]backend.Backend, len(f.nodes))
	for i, n := range f.nodes {
		nodes[i] = n
	}
	q, err := quorum.New(nodes)
	require.NoError(f.t, err)
	return q
}

// client returns the client of another process.
func (f *fleet) client(opts ...locker.Option) *locker.Client {
	locks := locker.New(f.newQuorum(), append([]locker.Option{locker.WithDefaults(locker.WithTTL(ttl))}, opts...)...)
	f.t.Cleanup(func() { _ = locks.Close() })
	return locks
}

// set gives the nodes these faults, and mends the rest.
func (f *fleet) set(faults ...fault) {
	synctest.Wait()
	faults = append(faults, make([]fault, len(f.nodes))...)
	for i, n := range f.nodes {
		n.set(faults[i])
	}
}

func (f *fleet) acquire(token string) (backend.AcquireResult, error) {
	return f.Acquire(f.t.Context(), backend.AcquireRequest{Key: key, Token: token, TTL: ttl, Metadata: token})
}

func (f *fleet) grant(token string) (fence int64) {
	f.t.Helper()
	res, err := f.acquire(token)
	require.NoError(f.t, err)
	require.Equal(f.t, backend.Granted, res.Outcome)
	return res.Fence
}

// extend renews the lease of token "a".
func (f *fleet) extend(fence int64) error {
	return f.Extend(f.t.Context(), backend.ExtendRequest{Key: key, Token: "a", TTL: ttl, Fence: fence})
}

func (f *fleet) release(token string) error {
	return f.Release(f.t.Context(), backend.ReleaseRequest{Key: key, Token: token})
}

// plant gives a token the key on one node alone, with at least the given fence.
func (f *fleet) plant(node int, token string, fence int64) {
	f.t.Helper()
	res, err := f.nodes[node].store.Acquire(f.t.Context(),
		backend.AcquireRequest{Key: key, Token: token, TTL: ttl, Metadata: token, MinFence: fence})
	require.NoError(f.t, err)
	require.Equal(f.t, backend.Granted, res.Outcome)
}

// advanceCounter puts one node's fence counter ahead.
func (f *fleet) advanceCounter(node int, fence int64) {
	f.plant(node, "advance", fence)
	f.nodes[node].store.Lose(key)
}

// holders returns the metadata of each node's holder, or "-" where there is none.
func (f *fleet) holders() []string {
	synctest.Wait()
	var all []string
	for _, n := range f.nodes {
		state, err := n.store.Features().Inspect(f.t.Context(), backend.InspectRequest{Key: key})
		require.NoError(f.t, err)
		if len(state.Holders) == 0 {
			all = append(all, "-")
		} else {
			all = append(all, state.Holders[0].Metadata)
		}
	}
	return all
}

// took returns the fake time that fn takes.
func took(fn func()) time.Duration {
	start := time.Now()
	fn()
	return time.Since(start)
}
