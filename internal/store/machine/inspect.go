package machine

import (
	"strconv"
	"strings"

	"github.com/locker/locker/backend"
)

// Inspect is [backend.Features.Inspect]. It gives the holders' fences as the version,
// since none is ever reused.
func (s *Step) Inspect() backend.State {
	k := s.key
	state := backend.State{Waiters: k.queue.len(), Permits: k.holders.limit()}
	switch h := k.holders.soonest(); {
	case h == nil:
		state.Kind = backend.KindFree
	case h.exclusive():
		state.Kind = backend.KindExclusive
	case h.mode.Shared:
		state.Kind = backend.KindShared
	default:
		state.Kind = backend.KindPermits
	}

	var fences []string
	for _, h := range k.holders.inOrder() {
		holder := h.describe(s.now)
		holder.Released, holder.Claimed = h.state == lingering, h.state == claimed
		state.Holders = append(state.Holders, holder)
		state.TTL = max(state.TTL, holder.TTL)
		fences = append(fences, strconv.FormatInt(h.fence, 10))
	}
	state.Version = strings.Join(fences, " ")
	if k.record.stands(s.now) {
		state.Remembered, state.Record = k.record.ends.Sub(s.now), k.record.id()
	}
	return state
}

// Waiters is [backend.Features.Waiters].
func (s *Step) Waiters(req *backend.WaitersRequest) (waiters []backend.Waiter) {
	for w := range s.key.queue.all {
		if len(waiters) >= req.Limit || w.unread > 0 {
			break
		}
		waiters = append(waiters, backend.Waiter{
			Mode: w.req.Mode, Weight: shownWeight(w.req.Weight), Metadata: w.req.Metadata, Waited: max(s.now.Sub(w.joined), 0),
		})
	}
	return waiters
}

// Break is [backend.Features.Break].
func (s *Step) Break(req *backend.BreakRequest) {
	for field := range strings.FieldsSeq(req.Version) {
		fence, _ := strconv.ParseInt(field, 10, 64) // no holder has 0
		if h := s.key.holders.withFence(fence); h != nil {
			s.drop(h)
			s.Broken = true
		}
	}
	s.handOff()
}

// BreakFence is [backend.Features.BreakFence].
func (s *Step) BreakFence(req *backend.BreakFenceRequest) error {
	h := s.key.holders.withFence(req.Fence)
	if h == nil || h.state == ended {
		return backend.ErrLost
	}
	s.drop(h)
	s.Broken = true
	s.handOff()
	return nil
}
