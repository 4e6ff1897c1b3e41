package postgres

import (
	"context"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/store/batch"
)

// byToken starts a request of a token for its key.
func byToken(op, key, token string) request {
	k := keyHash(key)
	return request{Op: op, KeyHash: k, TokenHash: tokenHash(k, token)}
}

// Acquire implements [backend.Backend].
func (s *Store) Acquire(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	rep, err := s.do(ctx, s.acquireCall(&req))
	if err != nil {
		return backend.AcquireResult{}, err
	}
	return s.acquireResult(&req, rep), nil
}

func (s *Store) acquireAll(ctx context.Context, reqs []backend.AcquireRequest, done func(int, backend.AcquireResult, error)) {
	calls := make([]*call, len(reqs))
	for i := range reqs {
		calls[i] = s.acquireCall(&reqs[i])
	}
	s.submit(ctx, calls, func(c *call) {
		if c.err != nil {
			done(c.index, backend.AcquireResult{}, c.err)
			return
		}
		done(c.index, s.acquireResult(&reqs[c.index], &c.reply), nil)
	})
}

func (s *Store) acquireCall(req *backend.AcquireRequest) *call {
	r := byToken("acquire", req.Key, req.Token)
	r.Key, r.Metadata, r.TTL, r.MinFence = bytea(req.Key), bytea(req.Metadata), toMicros(req.TTL), req.MinFence
	r.Mode, r.Permits, r.Weight, r.Resizable = modeName(req.Mode), req.Mode.Permits, max(req.Weight, 1), req.Resizable
	r.Once, r.WantValue = req.Once, req.WantValue
	if req.Repair {
		r.Op = "repair"
	}
	if place := req.Place; place.Attempt > 0 {
		r.Channel, r.Wake, r.KnownHolder = s.wakeChannel(place.Address), envelopeFor(place.Address).seal(req.Token), place.KnownHolder
	}
	return newCall(batch.PriorityOf(req.Place.Purpose), r)
}

func (s *Store) acquireResult(req *backend.AcquireRequest, rep *reply) (res backend.AcquireResult) {
	switch rep.Outcome {
	case outcomeGranted:
		return backend.AcquireResult{Outcome: backend.Granted, Fence: rep.Fence}
	case outcomeDone:
		return backend.AcquireResult{Outcome: backend.Done, Value: string(rep.Value)}
	}
	if rep.Holder != nil {
		res.Holder = rep.Holder.holder()
	}
	if rep.Delayed {
		res.Delay = rep.delay
	}
	if rep.Position > 0 || rep.Claimed && req.Place.Attempt > 0 {
		res.Recheck = s.recheck(req.Place)
	}
	return res
}

// Extend implements [backend.Backend].
func (s *Store) Extend(ctx context.Context, req backend.ExtendRequest) error {
	_, err := s.do(ctx, extendCall(&req))
	return err
}

func (s *Store) extendAll(ctx context.Context, reqs []backend.ExtendRequest, done func(int, error)) {
	calls := make([]*call, len(reqs))
	for i := range reqs {
		calls[i] = extendCall(&reqs[i])
	}
	s.submit(ctx, calls, func(c *call) { done(c.index, c.err) })
}

func extendCall(req *backend.ExtendRequest) *call {
	r := byToken("extend", req.Key, req.Token)
	r.TTL, r.Fence = toMicros(req.TTL), req.Fence
	return newCall(batch.Urgent, r)
}

// Release implements [backend.Backend].
func (s *Store) Release(ctx context.Context, req backend.ReleaseRequest) error {
	r := byToken("release", req.Key, req.Token)
	r.Tombstone, r.Linger, r.Remember, r.Value = req.Tombstone, toMicros(req.Linger), toMicros(req.Remember), bytea(req.Value)
	_, err := s.do(ctx, newCall(batch.Urgent, r))
	return err
}

func (s *Store) transfer(ctx context.Context, req backend.TransferRequest) (fence int64, err error) {
	r := byToken("transfer", req.Key, req.From)
	r.Successor, r.TTL, r.Metadata = tokenHash(r.KeyHash, req.To), toMicros(req.TTL), bytea(req.Metadata)
	rep, err := s.do(ctx, newCall(batch.Urgent, r))
	if err != nil {
		return 0, err
	}
	return rep.Fence, nil
}

func (s *Store) downgrade(ctx context.Context, req backend.DowngradeRequest) error {
	r := byToken("downgrade", req.Key, req.Token)
	r.Fence = req.Fence
	_, err := s.do(ctx, newCall(batch.Urgent, r))
	return err
}

func (s *Store) reserve(ctx context.Context, req backend.ReserveRequest) (last int64, err error) {
	r := byToken("reserve", req.Key, req.Token)
	r.Fence, r.Adopt, r.Lead = req.Fence, req.Adopt, toMicros(backend.ReserveLead)
	rep, err := s.do(ctx, newCall(batch.Collect, r))
	if err != nil {
		return 0, err
	}
	return rep.Fence, nil
}

// recheck says when a waiter that sends no heartbeats should repeat its request.
func (s *Store) recheck(place backend.Place) time.Duration {
	if s.polls(place.Address) {
		return 50 * time.Millisecond
	}
	return backend.HeartbeatInterval
}
