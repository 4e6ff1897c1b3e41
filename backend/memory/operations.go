package memory

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/store/machine"
)

// Acquire implements [backend.Backend].
func (b *Backend) Acquire(ctx context.Context, req backend.AcquireRequest) (res backend.AcquireResult, err error) {
	err = b.atomically(ctx, req.Key, func(s *machine.Step) error {
		res, err = s.Acquire(&req)
		return err
	})
	return res, err
}

// Extend implements [backend.Backend].
func (b *Backend) Extend(ctx context.Context, req backend.ExtendRequest) error {
	return b.atomically(ctx, req.Key, func(s *machine.Step) error { return s.Extend(&req) })
}

// Release implements [backend.Backend].
func (b *Backend) Release(ctx context.Context, req backend.ReleaseRequest) error {
	return b.atomically(ctx, req.Key, func(s *machine.Step) error { return s.Release(&req) })
}

func (b *Backend) acquireAll(ctx context.Context, reqs []backend.AcquireRequest, done func(int, backend.AcquireResult, error)) {
	for i, req := range reqs {
		res, err := b.Acquire(ctx, req)
		done(i, res, err)
	}
}

func (b *Backend) extendAll(ctx context.Context, reqs []backend.ExtendRequest, done func(int, error)) {
	for i, req := range reqs {
		done(i, b.Extend(ctx, req))
	}
}

func (b *Backend) heartbeat(ctx context.Context, reqs []backend.HeartbeatRequest, done func(int, backend.HeartbeatResult, error)) {
	for i := range reqs {
		var res backend.HeartbeatResult
		err := b.operate(ctx, func(now time.Time) error {
			res = b.partition.Heartbeat(&reqs[i], now)
			for len(b.due) > 0 && b.due[0].Rank() <= b.rank(now) {
				b.step(b.due[0].Value, now, (*machine.Step).Advance)
			}
			return nil
		})
		done(i, res, err)
	}
}

func (b *Backend) transfer(ctx context.Context, req backend.TransferRequest) (fence int64, err error) {
	err = b.atomically(ctx, req.Key, func(s *machine.Step) error {
		fence, err = s.Transfer(&req)
		return err
	})
	return fence, err
}

func (b *Backend) downgrade(ctx context.Context, req backend.DowngradeRequest) error {
	return b.atomically(ctx, req.Key, func(s *machine.Step) error { return s.Downgrade(&req) })
}

func (b *Backend) reserve(ctx context.Context, req backend.ReserveRequest) (last int64, err error) {
	err = b.atomically(ctx, req.Key, func(s *machine.Step) error {
		last, err = s.Reserve(&req)
		return err
	})
	return last, err
}

func (b *Backend) inspect(ctx context.Context, req backend.InspectRequest) (state backend.State, err error) {
	err = b.atomically(ctx, req.Key, func(s *machine.Step) error {
		state = s.Inspect()
		return nil
	})
	return state, err
}

func (b *Backend) listHeld(ctx context.Context, req backend.ListRequest) (backend.ListResult, error) {
	return b.list(ctx, req, func(s backend.State) bool { return s.Kind != backend.KindFree })
}

func (b *Backend) listRecords(ctx context.Context, req backend.ListRequest) (backend.ListResult, error) {
	return b.list(ctx, req, func(s backend.State) bool { return s.Remembered > 0 })
}

// list returns a single page of the wanted keys, in order.
func (b *Backend) list(ctx context.Context, req backend.ListRequest, wanted func(backend.State) bool) (res backend.ListResult, err error) {
	err = b.operate(ctx, func(now time.Time) error {
		for name := range b.keys {
			if !strings.HasPrefix(name, req.Prefix) {
				continue
			}
			b.step(name, now, func(s *machine.Step) {
				if state := s.Inspect(); wanted(state) {
					state.Key = name
					res.States = append(res.States, state)
				}
			})
		}
		return nil
	})
	slices.SortFunc(res.States, func(a, b backend.State) int { return cmp.Compare(a.Key, b.Key) })
	return res, err
}

func (b *Backend) waiters(ctx context.Context, req backend.WaitersRequest) (waiters []backend.Waiter, err error) {
	err = b.atomically(ctx, req.Key, func(s *machine.Step) error {
		waiters = s.Waiters(&req)
		return nil
	})
	return waiters, err
}

func (b *Backend) breakSeen(ctx context.Context, req backend.BreakRequest) error {
	return b.atomically(ctx, req.Key, func(s *machine.Step) error {
		s.Break(&req)
		return nil
	})
}

func (b *Backend) breakFence(ctx context.Context, req backend.BreakFenceRequest) error {
	return b.atomically(ctx, req.Key, func(s *machine.Step) error { return s.BreakFence(&req) })
}

func (b *Backend) forget(ctx context.Context, req backend.ForgetRequest) error {
	return b.atomically(ctx, req.Key, func(s *machine.Step) error {
		s.Forget(&req)
		return nil
	})
}

func (b *Backend) result(ctx context.Context, req backend.ResultRequest) (res backend.Result, err error) {
	err = b.atomically(ctx, req.Key, func(s *machine.Step) error {
		res = s.Result()
		return nil
	})
	return res, err
}
