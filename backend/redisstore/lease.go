package redisstore

import (
	"context"
	"errors"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/store/batch"
)

// Extend implements [backend.Backend].
func (s *Store) Extend(ctx context.Context, req backend.ExtendRequest) error {
	out := s.complete(ctx, func() *op { return s.extendOp(&req) })
	if !isMigrating(out.err) {
		return out.status()
	}
	result := make(chan error, 1)
	s.extendApart(ctx, &req, func(err error) { result <- err })
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// extendApart extends a lease while its slot migrates, when only a script with one
// key can run: first the lock, and then the record of its end. It does not block.
func (s *Store) extendApart(ctx context.Context, req *backend.ExtendRequest, done func(error)) {
	s.doAll(ctx, 1, func(int) *op {
		o := s.extendOp(req)
		o.needsEnds = false
		return o
	}, func(_ int, out outcome) {
		if out.unfinished() {
			s.extendApart(ctx, req, done)
		} else if err := out.status(); err != nil {
			done(err)
		} else {
			s.doAll(ctx, 1,
				func(int) *op { return s.moveEndOp(req.Key, req.Token, req.TTL, false) },
				func(_ int, out outcome) { done(out.status()) })
		}
	})
}

// moveEndOp touches the set of lua/eviction.lua alone. A lease that is released may
// end sooner than was recorded, and any other only later.
func (s *Store) moveEndOp(key, token string, ttl time.Duration, released bool) *op {
	o := s.newSideOp(opMoveEnd, key)
	o.Priority = batch.Urgent
	o.keys = append(o.keys, s.endsOf(o.slot))
	o.args = append(o.args, o.keys[0], s.prefix+key, token, millis(ttl), decimal(bit(released)))
	return o
}

func (s *Store) extendOp(req *backend.ExtendRequest) *op {
	o := s.newLeaseOp(opExtend, req.Key)
	if o.weigh(req.Weight); o.heavy {
		o.Due = time.Now().Add(req.Left)
	}
	o.args = append(o.args, req.Token, millis(req.TTL), optionalFence(req.Fence))
	return o
}

// newLeaseOp starts an operation on a lease that is held.
func (s *Store) newLeaseOp(name operation, key string) *op {
	o := s.newOp(name, key)
	o.Priority, o.confirm = batch.Urgent, s.replicas > 0
	return o
}

func optionalFence(fence int64) string {
	if fence == 0 {
		return ""
	}
	return decimal(fence)
}

// Release implements [backend.Backend].
func (s *Store) Release(ctx context.Context, req backend.ReleaseRequest) error {
	out := s.complete(ctx, func() *op { return s.releaseOp(&req) })
	if !isMigrating(out.err) || req.Remember > 0 {
		return out.status()
	}
	// While a slot migrates, only a script with one key can run. The key is then
	// made due, and a heartbeat hands it on once the slot has moved.
	if req.Tombstone && s.do(ctx, s.buryOp(&req)).status() != nil {
		return out.err
	}
	err := s.complete(ctx, func() *op { return s.bareReleaseOp(&req) }).status()
	if s.servers.keepEnds() && (err == nil || errors.Is(err, backend.ErrLost)) {
		// If this fails, the key merely stays taken until its lease would have ended.
		s.do(ctx, s.moveEndOp(req.Key, req.Token, req.Linger, true))
	}
	s.do(ctx, s.makeDueOp(req.Key, "")) // if this fails, the routine check comes a little later
	return err
}

func (s *Store) releaseOp(req *backend.ReleaseRequest) *op {
	o := s.newLeaseOp(opUnlock, req.Key)
	o.Priority, o.fenced, o.confirm = batch.Release, true, o.confirm && req.Remember > 0
	s.declareQueue(o, req.Key)
	o.args = append(o.args, req.Token)
	if !req.Tombstone && req.Linger == 0 && req.Remember == 0 {
		return o
	}
	if req.Tombstone {
		s.declare(o, tombstoneKey, req.Token)
	}
	if req.Remember > 0 {
		s.declareRecord(o, req.Key)
	}
	o.name, o.args = opRelease, append(o.args, millis(req.Linger), millis(req.Remember), req.Value)
	if req.Fingerprint != "" {
		o.args = append(o.args, req.Fingerprint)
	}
	return o
}

// bareReleaseOp touches the lock key alone.
func (s *Store) bareReleaseOp(req *backend.ReleaseRequest) *op {
	o := s.newOp(opRelease, req.Key)
	o.Priority, o.needsEnds = batch.Release, false
	o.args = append(o.args, req.Token, millis(req.Linger), "0")
	return o
}

// buryOp touches the tombstone alone.
func (s *Store) buryOp(req *backend.ReleaseRequest) *op {
	o := s.newSideOp(opBury, req.Key)
	o.Priority = batch.Release
	s.declare(o, tombstoneKey, req.Token)
	return o
}

func (s *Store) transfer(ctx context.Context, req backend.TransferRequest) (int64, error) {
	o := s.newLeaseOp(opTransfer, req.Key)
	o.fenced = true
	s.declareQueue(o, req.Key)
	s.declare(o, tombstoneKey, req.From)
	s.declare(o, tombstoneKey, req.To)
	o.args = append(o.args, req.From, req.To, millis(req.TTL), req.Metadata)
	return s.do(ctx, o).fence()
}

func (s *Store) downgrade(ctx context.Context, req backend.DowngradeRequest) error {
	o := s.newLeaseOp(opDowngrade, req.Key)
	o.fenced = true
	s.declareQueue(o, req.Key)
	// The script deletes the lock key and writes it anew, which it could not
	// finish while the slot migrates. Declaring a key that does not exist has
	// Redis turn it away unrun.
	s.declare(o, tombstoneKey, req.Token)
	o.args = append(o.args, req.Token, optionalFence(req.Fence))
	return s.do(ctx, o).status()
}

func (s *Store) reserve(ctx context.Context, req backend.ReserveRequest) (int64, error) {
	// Adopting a fence is a change for the key's watchers, but works without them.
	tellsWatchers := req.Adopt != 0
	out := s.do(ctx, s.reserveOp(&req, tellsWatchers))
	if tellsWatchers && isMigrating(out.err) {
		out = s.do(ctx, s.reserveOp(&req, false))
	}
	return out.fence()
}

func (s *Store) reserveOp(req *backend.ReserveRequest, withQueue bool) *op {
	o := s.newLeaseOp(opReserve, req.Key)
	o.fenced = true
	if withQueue {
		s.declareQueue(o, req.Key)
	}
	o.args = append(o.args, req.Token, optionalFence(req.Fence), optionalFence(req.Adopt), decimal(backend.ReserveLead.Microseconds()))
	return o
}
