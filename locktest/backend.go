package locktest

import (
	"context"
	"errors"

	"github.com/locker/locker/backend"
)

// Acquire implements [backend.Backend].
func (l *link) Acquire(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	return query(l, l.store.memory.Acquire)(ctx, req)
}

// Extend implements [backend.Backend].
func (l *link) Extend(ctx context.Context, req backend.ExtendRequest) error {
	if err := answerTell(ctx, req); err != nil {
		return err
	}
	return l.send(func() error {
		err := l.store.memory.Extend(ctx, req)
		if errors.Is(err, backend.ErrLost) && l.store.silenced[lease{req.Key, req.Fence}] {
			return nil
		}
		return err
	})
}

// Release implements [backend.Backend].
func (l *link) Release(ctx context.Context, req backend.ReleaseRequest) error {
	return command(l, l.store.memory.Release)(ctx, req)
}

// Features implements [backend.Backend]. It has those of the memory backend, and every
// operation goes through the link.
func (l *link) Features() backend.Features {
	direct := l.store.memory.Features()
	f := direct
	f.Batch = nil

	f.Transfer, f.Reserve, f.Result = query(l, f.Transfer), query(l, f.Reserve), query(l, f.Result)
	f.Inspect, f.Waiters = query(l, f.Inspect), query(l, f.Waiters)
	f.List, f.ListRecords = query(l, f.List), query(l, f.ListRecords)
	f.Break, f.BreakFence = command(l, f.Break), command(l, f.BreakFence)
	f.Forget, f.Downgrade = command(l, f.Forget), command(l, f.Downgrade)

	f.QueueHeartbeat = func(ctx context.Context, reqs []backend.HeartbeatRequest, done func(int, backend.HeartbeatResult, error)) {
		for i := range reqs {
			var res backend.HeartbeatResult
			err := l.send(func() (err error) {
				// Memory answers before it returns.
				direct.QueueHeartbeat(ctx, reqs[i:i+1], func(_ int, r backend.HeartbeatResult, e error) { res, err = r, e })
				return err
			})
			done(i, res, err)
		}
	}
	f.Listen = func(ctx context.Context, address string, deliver func(backend.Wake)) {
		l.subscribe(ctx, func(ctx context.Context) { direct.Listen(ctx, address, until(ctx, deliver)) })
	}
	f.ListenBreaks = func(ctx context.Context, broken func(string)) {
		l.subscribe(ctx, func(ctx context.Context) { direct.ListenBreaks(ctx, until(ctx, broken)) })
	}
	f.Watch = func(ctx context.Context, key string, changed func()) {
		l.subscribe(ctx, func(ctx context.Context) {
			direct.Watch(ctx, key, func() {
				if ctx.Err() == nil {
					changed()
				}
			})
		})
	}
	return f
}

// query sends an operation that has a result through the link.
func query[Req, Res any](l *link, op func(context.Context, Req) (Res, error)) func(context.Context, Req) (Res, error) {
	return func(ctx context.Context, req Req) (res Res, err error) {
		err = l.send(func() error {
			res, err = op(ctx, req)
			return err
		})
		return res, err
	}
}

// command sends an operation that has no result through the link.
func command[Req any](l *link, op func(context.Context, Req) error) func(context.Context, Req) error {
	return func(ctx context.Context, req Req) error {
		return l.send(func() error { return op(ctx, req) })
	}
}

// until passes notices on until ctx ends. Their listener takes a moment longer to stop.
func until[Notice any](ctx context.Context, hear func(Notice)) func(Notice) {
	return func(n Notice) {
		if ctx.Err() == nil {
			hear(n)
		}
	}
}
