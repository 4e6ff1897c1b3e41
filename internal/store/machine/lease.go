package machine

import (
	"fmt"
	"time"

	"github.com/locker/locker/backend"
)

const tombstoneLife = 30 * time.Second

// Extend is [backend.Backend.Extend].
func (s *Step) Extend(req *backend.ExtendRequest) error {
	h := s.key.holders.lease(req.Token, req.Fence)
	if h == nil {
		return backend.ErrLost
	}
	s.key.holders.extend(h, s.now.Add(req.TTL))
	return nil
}

// Release is [backend.Backend.Release].
func (s *Step) Release(req *backend.ReleaseRequest) error {
	k := s.key
	if req.Tombstone {
		k.tombstones.add(req.Token, s.now.Add(tombstoneLife))
	}
	defer s.handOff()
	h := k.holders.withToken(req.Token)
	if h != nil && h.state == ended {
		h = nil
	}
	switch {
	case h == nil:
		k.queue.leave(req.Token)
	case h.state == lingering:
	case req.Linger > 0:
		h.state, s.Changed = lingering, true
		k.holders.setEnd(h, s.now.Add(req.Linger))
	default:
		s.drop(h)
	}

	switch {
	case req.Remember > 0 && h != nil:
		s.remember(req.Token, req.Value, req.Fingerprint, s.now.Add(req.Remember), false)
	case req.Remember > 0 && k.record.stands(s.now) && k.record.token == req.Token:
		k.record.ends = s.now.Add(req.Remember) // a resend
	case h == nil:
		return backend.ErrLost
	}
	return nil
}

// Transfer is [backend.Features.Transfer].
func (s *Step) Transfer(req *backend.TransferRequest) (fence int64, err error) {
	k := s.key
	h := k.holders.withToken(req.To)
	resent := h != nil
	if !resent {
		h = k.holders.withToken(req.From)
	}
	if h == nil || h.state != held || k.tombstones.has(req.To) {
		return 0, backend.ErrLost
	}
	if h.guarded && !resent {
		return 0, fmt.Errorf("%w: the lock was detached in a guarded transaction that has not ended", backend.ErrNotApplied)
	}
	if ends := s.now.Add(req.TTL); resent {
		k.holders.extend(h, ends)
	} else {
		k.holders.rename(h, req.To, h.fence)
		k.holders.setEnd(h, ends)
	}
	if req.Metadata != "" {
		h.metadata = req.Metadata
	}
	k.tombstones.add(req.From, s.now.Add(tombstoneLife))
	s.Changed = true
	s.handOff() // the lease may now end sooner
	return h.fence, nil
}

// Downgrade is [backend.Features.Downgrade].
func (s *Step) Downgrade(req *backend.DowngradeRequest) error {
	h := s.key.holders.lease(req.Token, req.Fence)
	if h == nil || h.mode.Permits > 0 {
		return backend.ErrLost
	}
	if h.guarded && h.exclusive() {
		h.draining = true
	} else {
		h.mode.Shared, s.Changed = true, true
	}
	s.handOff()
	return nil
}

// Reserve is [backend.Features.Reserve].
func (s *Step) Reserve(req *backend.ReserveRequest) (last int64, err error) {
	holders, p := &s.key.holders, s.partition
	h := holders.lease(req.Token, req.Fence)
	if h == nil && req.Adopt != 0 {
		h = holders.lease(req.Token, req.Adopt)
	}
	if h == nil || !h.exclusive() {
		return 0, backend.ErrLost
	}
	if req.Adopt > h.fence {
		holders.rename(h, h.token, req.Adopt)
		s.Changed = true
	}
	p.fence = max(p.fence, h.fence, s.now.Add(backend.ReserveLead).UnixMicro())
	return p.fence, nil
}

// Lose drops the key's holders and tells nobody, as a store does that evicts them.
func (s *Step) Lose() { s.key.holders, s.key.due = holders{}, s.now }
