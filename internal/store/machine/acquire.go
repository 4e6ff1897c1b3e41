package machine

import (
	"fmt"
	"time"

	"github.com/locker/locker/backend"
)

// Acquire is [backend.Backend.Acquire].
func (s *Step) Acquire(req *backend.AcquireRequest) (backend.AcquireResult, error) {
	k := s.key
	h := k.holders.withToken(req.Token)
	if h != nil && (h.state == lingering || h.state == ended) || k.tombstones.has(req.Token) {
		return s.busy(req), nil
	}
	if k.record.answers(req, s.now) && !k.record.committedBy(h) {
		return s.done(req, h), nil
	}

	wantsPlace := req.Place.Attempt > 0
	if wantsPlace && k.queue.len() > 0 {
		s.partition.hear(req.Place.Address, req.Place.Beat, s.now)
	}
	s.advance(req)
	defer s.schedule()
	switch h = k.holders.withToken(req.Token); {
	case h != nil && h.state == claimed && s.delays(req):
		return s.keepClaim(h, req), nil
	case h != nil:
		s.grantAgain(h, req)
	case k.queue.len() == 0 && k.holders.admits(req) && !s.delays(req):
		h = s.grant(req, req.MinFence, s.now.Add(req.TTL), held)
	case k.holders.contradicts(req):
		return backend.AcquireResult{}, fmt.Errorf("%w: %.100q is held with %d permits, not %d",
			backend.ErrInvalid, req.Key, k.holders.limit(), req.Mode.Permits)
	case wantsPlace:
		return s.enqueue(req), nil
	default:
		return s.busy(req), nil
	}
	return backend.AcquireResult{Outcome: backend.Granted, Fence: h.fence}, nil
}

// grant adds a holder that the key has room for.
func (s *Step) grant(req *backend.AcquireRequest, minFence int64, ends time.Time, state state) *holder {
	h := &holder{
		token: req.Token, state: state, mode: req.Mode, weight: max(req.Weight, 1),
		fence: s.partition.nextFence(s.now, minFence), metadata: req.Metadata, ends: ends,
	}
	s.key.holders.add(h)
	s.Changed = true
	return h
}

// grantAgain answers a resend, or a waiter that comes for its claim. It leaves
// the mode alone, since the lease may have been downgraded since req was sent.
func (s *Step) grantAgain(h *holder, req *backend.AcquireRequest) {
	holders := &s.key.holders
	if h.state == claimed {
		h.state, s.Changed = held, true
		holders.setEnd(h, s.now.Add(req.TTL))
	}
	holders.extend(h, s.now.Add(req.TTL))
	if req.MinFence > h.fence {
		// Only holders that hold together need fences that no other has.
		fence := s.partition.nextFence(s.now, req.MinFence)
		if h.exclusive() {
			fence = req.MinFence
		}
		holders.rename(h, h.token, fence)
		s.Changed = true
	}
}

// delays reports whether a lock delay holds req back.
func (s *Step) delays(req *backend.AcquireRequest) bool { return s.partition.Delay > 0 && !req.Repair }

// keepClaim answers a waiter that comes for its claim during a lock delay. The claim is from
// before the fault, or from a client with a shorter delay. The waiter keeps it by asking again.
func (s *Step) keepClaim(h *holder, req *backend.AcquireRequest) backend.AcquireResult {
	s.key.holders.extend(h, s.now.Add(backend.AddressLife))
	res := backend.AcquireResult{Delay: &backend.DelayError{Left: s.partition.Delay}}
	if req.Place.Attempt > 0 {
		res.Recheck = min(s.partition.Delay, backend.HeartbeatInterval)
	}
	return res
}

// busy describes the holder whose lease ends first, if there is one.
func (s *Step) busy(req *backend.AcquireRequest) (res backend.AcquireResult) {
	if s.delays(req) && s.key.holders.admits(req) {
		res.Delay = &backend.DelayError{Left: s.partition.Delay}
	}
	if h := s.key.holders.soonest(); h != nil {
		res.Holder = h.describe(s.now)
		if h.fence == req.Place.KnownHolder {
			res.Holder.Metadata = ""
		}
	}
	return res
}

// enqueue answers Busy, with a place in the queue.
func (s *Step) enqueue(req *backend.AcquireRequest) backend.AcquireResult {
	k := s.key
	if k.queue == nil {
		k.queue = &queue{byToken: make(map[string]*waiter)}
	}
	a, res := s.partition.hear(req.Place.Address, req.Place.Beat, s.now), s.busy(req)
	if req.Place.Beat > 0 {
		res.Epoch = a.epoch
	} else {
		res.Recheck = backend.HeartbeatInterval
	}
	s.Changed = s.Changed || k.queue.len() == 0 // a holder may be watching for its first waiter
	if k.queue.join(req, s.now) == k.queue.first() {
		if wait := s.untilChange(); wait <= backend.HeartbeatInterval {
			res.Recheck = wait + time.Millisecond
		}
	}
	return res
}
