package sqlstore

import (
	"context"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/store/batch"
	"github.com/locker/locker/internal/store/machine"
	"github.com/locker/locker/internal/store/sqlconn"
)

// pageKeys is how many keys a page of List looks at.
const pageKeys = 256

// Acquire implements [backend.Backend].
func (s *Store) Acquire(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	c := acquireCall(&req)
	if err := s.do(ctx, c); err != nil {
		return backend.AcquireResult{}, err
	}
	return c.acquired, nil
}

func (s *Store) acquireAll(ctx context.Context, reqs []backend.AcquireRequest, done func(int, backend.AcquireResult, error)) {
	s.submit(ctx, batch.ItemsFor(reqs, acquireCall), func(c *call) {
		if c.err != nil {
			c.acquired = backend.AcquireResult{}
		}
		done(c.Index, c.acquired, c.err)
	})
}

// acquireCall sets AskFirst, so that a waiter asks for its claim before it uses it. The grant is
// then on disk before it is used, and the store need not write down each heartbeat.
func acquireCall(given *backend.AcquireRequest) *call {
	req := *given
	req.Place.AskFirst = true
	c := newCall(batch.PriorityOf(req.Place.Purpose), req.Key, nil)
	c.purpose, c.need = forAcquire, need{tokens: [2]string{req.Token}, wantValue: req.WantValue}
	if req.Place.Attempt > 0 {
		c.need.address = req.Place.Address
	}
	c.short, c.Size = shortAcquire(&req), c.Size+len(req.Metadata)
	c.apply = func(s *machine.Step) (err error) {
		c.acquired, err = s.Acquire(&req)
		return err
	}
	return c
}

// Release implements [backend.Backend].
func (s *Store) Release(ctx context.Context, req backend.ReleaseRequest) error {
	return s.do(ctx, releaseCall(&req))
}

func (s *Store) releaseAll(ctx context.Context, reqs []backend.ReleaseRequest, done func(int, error)) {
	s.submit(ctx, batch.ItemsFor(reqs, releaseCall), func(c *call) { done(c.Index, c.err) })
}

func releaseCall(req *backend.ReleaseRequest) *call {
	c := newCall(batch.Release, req.Key, func(s *machine.Step) error { return s.Release(req) })
	c.need.tokens[0] = req.Token
	c.short, c.Size = shortRelease(req), c.Size+len(req.Value)
	return c
}

// operate runs op on a key, and returns what its last try gave.
func operate[T any](ctx context.Context, s *Store, priority batch.Priority, key string, n need, op func(*machine.Step) (T, error)) (zero T, _ error) {
	var result T
	if err := s.change(ctx, priority, key, n, func(s *machine.Step) (err error) {
		result, err = op(s)
		return err
	}); err != nil {
		return zero, err
	}
	return result, nil
}

// change is operate for an operation that has no result.
func (s *Store) change(ctx context.Context, priority batch.Priority, key string, n need, op func(*machine.Step) error) error {
	c := newCall(priority, key, op)
	c.need = n
	return s.do(ctx, c)
}

func (s *Store) transfer(ctx context.Context, req backend.TransferRequest) (fence int64, err error) {
	return operate(ctx, s, batch.Urgent, req.Key, need{tokens: [2]string{req.From, req.To}},
		func(s *machine.Step) (int64, error) { return s.Transfer(&req) })
}

func (s *Store) downgrade(ctx context.Context, req backend.DowngradeRequest) error {
	return s.change(ctx, batch.Urgent, req.Key, need{tokens: [2]string{req.Token}}, func(s *machine.Step) error { return s.Downgrade(&req) })
}

func (s *Store) reserve(ctx context.Context, req backend.ReserveRequest) (last int64, err error) {
	return operate(ctx, s, batch.Collect, req.Key, need{tokens: [2]string{req.Token}},
		func(s *machine.Step) (int64, error) { return s.Reserve(&req) })
}

func (s *Store) inspect(ctx context.Context, req backend.InspectRequest) (backend.State, error) {
	return operate(ctx, s, batch.Normal, req.Key, need{leases: allEntries}, func(s *machine.Step) (backend.State, error) { return s.Inspect(), nil })
}

func (s *Store) waiters(ctx context.Context, req backend.WaitersRequest) ([]backend.Waiter, error) {
	return operate(ctx, s, batch.Normal, req.Key, need{places: req.Limit}, func(s *machine.Step) ([]backend.Waiter, error) { return s.Waiters(&req), nil })
}

func (s *Store) breakSeen(ctx context.Context, req backend.BreakRequest) error {
	// The empty field makes for one call even if there are no fences.
	for fences := range slices.Chunk(append(strings.Fields(req.Version), ""), maxDropped) {
		some := backend.BreakRequest{Key: req.Key, Version: strings.Join(fences, " ")}
		if err := s.change(ctx, batch.Collect, req.Key, need{leases: allEntries}, func(s *machine.Step) error {
			s.Break(&some)
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) breakFence(ctx context.Context, req backend.BreakFenceRequest) error {
	return s.change(ctx, batch.Collect, req.Key, need{leases: allEntries}, func(s *machine.Step) error { return s.BreakFence(&req) })
}

func (s *Store) forget(ctx context.Context, req backend.ForgetRequest) error {
	return s.change(ctx, batch.Normal, req.Key, need{}, func(s *machine.Step) error {
		s.Forget(&req)
		return nil
	})
}

func (s *Store) result(ctx context.Context, req backend.ResultRequest) (backend.Result, error) {
	return operate(ctx, s, batch.Normal, req.Key, need{wantValue: true}, func(s *machine.Step) (backend.Result, error) { return s.Result(), nil })
}

func (s *Store) listHeld(ctx context.Context, req backend.ListRequest) (backend.ListResult, error) {
	res, err := s.list(ctx, req, true)
	res.States = slices.DeleteFunc(res.States, func(s backend.State) bool { return s.Kind == backend.KindFree })
	return res, err
}

func (s *Store) listRecords(ctx context.Context, req backend.ListRequest) (backend.ListResult, error) {
	res, err := s.list(ctx, req, false)
	res.States = slices.DeleteFunc(res.States, func(s backend.State) bool { return s.Remembered == 0 })
	return res, err
}

// list takes a page of keys, and inspects those that have the prefix. With leased, the page has
// only keys with leases. Records have no index of their own, so listing them takes every key.
func (s *Store) list(ctx context.Context, req backend.ListRequest, leased bool) (res backend.ListResult, err error) {
	if s.invalid != nil {
		return res, s.invalid
	}
	after, err := hex.DecodeString(req.Cursor)
	if err != nil || len(after) > len(hash{}) {
		return res, fmt.Errorf("%w: cursor %.100q is not one that List gave", backend.ErrInvalid, req.Cursor)
	}
	names, err := read(ctx, s, func(ctx context.Context, c *sqlconn.Conn) ([]string, error) {
		return s.dialect.list(ctx, c, after, pageKeys, leased)
	})
	if err != nil {
		return res, err
	}
	if len(names) == pageKeys {
		last := hashOf(names[pageKeys-1])
		res.Cursor = hex.EncodeToString(last[:])
	}

	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, req.Prefix) })
	calls, states := make([]*call, len(names)), make([]backend.State, len(names))
	for i, name := range names {
		calls[i] = newCall(batch.Normal, name, func(s *machine.Step) error {
			states[i] = s.Inspect()
			states[i].Key = name
			return nil
		})
		calls[i].need.leases = allEntries
	}
	if err := s.doAll(ctx, calls); err != nil {
		return backend.ListResult{}, err
	}
	res.States = states
	return res, nil
}
