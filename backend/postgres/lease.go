package postgres

import (
	"cmp"
	"context"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/store/batch"
)

// pollInterval is how often a waiter asks if it has neither heartbeats nor wake-ups.
const pollInterval = 50 * time.Millisecond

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
	s.submit(ctx, s.requests, batch.ItemsFor(reqs, s.acquireCall), func(c *call) {
		if c.err != nil {
			done(c.Index, backend.AcquireResult{}, c.err)
			return
		}
		done(c.Index, s.acquireResult(&reqs[c.Index], &c.reply), nil)
	})
}

func (s *Store) acquireCall(req *backend.AcquireRequest) *call {
	r := byToken("acquire", req.Key, req.Token)
	r.Key, r.Metadata, r.TTL, r.MinFence = bytea(req.Key), bytea(req.Metadata), toMicros(req.TTL), req.MinFence
	r.Mode, r.Permits, r.Weight, r.Resizable = modeName(req.Mode), req.Mode.Permits, max(req.Weight, 1), req.Resizable
	r.Once, r.WantValue, r.KnownHolder = req.Once, req.WantValue, req.Place.KnownHolder
	if req.Repair {
		r.Op = "repair"
	}
	if place := req.Place; place.Attempt > 0 {
		r.Channel, r.Wake = s.wakeChannel(place.Address), envelopeFor(place.Address).seal(req.Token, place.Attempt)
		r.Attempt, r.Beat = place.Attempt, place.Beat
	}
	return newCall(batch.PriorityOf(req.Place.Purpose), r)
}

func (s *Store) acquireResult(req *backend.AcquireRequest, rep *reply) (res backend.AcquireResult) {
	switch rep.Outcome {
	case outcomeGranted:
		return backend.AcquireResult{Outcome: backend.Granted, Fence: rep.Fence}
	case outcomeDone:
		return backend.AcquireResult{Outcome: backend.Done, Value: string(rep.Value), Fingerprint: string(rep.Fingerprint)}
	}
	if rep.Holder != nil {
		res.Holder = rep.Holder.holder()
	}
	if rep.Delayed {
		res.Delay = rep.delay
	}
	res.Recheck = rep.Recheck.duration()
	switch {
	case rep.Epoch == 0: // the token has no place
	case req.Place.Beat > 0:
		res.Epoch = rep.Epoch
	case s.polls(req.Place.Address):
		res.Recheck = min(cmp.Or(res.Recheck, pollInterval), pollInterval)
	default:
		res.Recheck = cmp.Or(res.Recheck, backend.HeartbeatInterval)
	}
	if res.Delay != nil {
		res.Recheck = min(res.Recheck, res.Delay.Left)
	}
	return res
}

// Extend implements [backend.Backend].
func (s *Store) Extend(ctx context.Context, req backend.ExtendRequest) error {
	_, err := s.doIn(ctx, s.renewals, extendCall(&req))
	return err
}

func (s *Store) extendAll(ctx context.Context, reqs []backend.ExtendRequest, done func(int, error)) {
	s.submit(ctx, s.renewals, batch.ItemsFor(reqs, extendCall), func(c *call) { done(c.Index, c.err) })
}

func extendCall(req *backend.ExtendRequest) *call {
	r := byToken("extend", req.Key, req.Token)
	r.TTL, r.Fence = toMicros(req.TTL), req.Fence
	return newCall(batch.Urgent, r)
}

// Release implements [backend.Backend].
func (s *Store) Release(ctx context.Context, req backend.ReleaseRequest) error {
	_, err := s.do(ctx, releaseCall(&req))
	return err
}

func (s *Store) releaseAll(ctx context.Context, reqs []backend.ReleaseRequest, done func(int, error)) {
	s.submit(ctx, s.requests, batch.ItemsFor(reqs, releaseCall), func(c *call) { done(c.Index, c.err) })
}

func releaseCall(req *backend.ReleaseRequest) *call {
	r := byToken("release", req.Key, req.Token)
	r.Tombstone, r.Linger, r.Remember, r.Value = req.Tombstone, toMicros(req.Linger), toMicros(req.Remember), bytea(req.Value)
	r.Metadata = bytea(req.Fingerprint) // the schema's request has no field of that name
	return newCall(batch.Release, r)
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
