package machine

import (
	"cmp"
	"slices"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/heap"
)

// holder is one lease.
type holder struct {
	token    string
	state    state
	mode     backend.Mode
	weight   int
	fence    int64
	metadata string
	ends     time.Time
	node     heap.Node[*holder]

	// Only a key that was restored has these; see [Lease].
	guarded, draining, restored bool
}

type state int

const (
	held      state = iota
	claimed         // handed to a waiter, which must ask for it before it can use it
	lingering       // released, and kept for a minimum hold
	ended           // over, and kept for a transaction that guards it
)

func (h *holder) exclusive() bool { return h.mode == backend.Mode{} }

func (h *holder) describe(now time.Time) backend.Holder {
	shown := backend.Holder{Fence: h.fence, Metadata: h.metadata, Weight: shownWeight(h.weight)}
	if h.state != ended {
		shown.TTL = h.ends.Sub(now)
	}
	return shown
}

// shownWeight is a weight as the contract reports it.
func shownWeight(weight int) int {
	if weight > 1 {
		return weight
	}
	return 0
}

// holders are the leases on one key. Only its methods change a holder's token,
// fence and end, since it is indexed by them.
type holders struct {
	byEnd  heap.Heap[*holder]
	origin time.Time // from which the ranks in byEnd count
	// Most keys never have a second holder, and so never need these.
	byToken map[string]*holder
	byFence map[int64]*holder

	limits map[int]int // how many holders have each Mode.Permits
	weight int         // of all holders together
}

// soonest returns the holder whose lease ends first, or nil.
func (s *holders) soonest() *holder {
	if len(s.byEnd) == 0 {
		return nil
	}
	return s.byEnd[0].Value
}

// withToken returns the holder with this token, or nil.
func (s *holders) withToken(token string) *holder {
	if h := s.soonest(); h != nil && h.token == token {
		return h
	}
	return s.byToken[token]
}

// withFence returns the holder with this fence, or nil.
func (s *holders) withFence(fence int64) *holder {
	if h := s.soonest(); h != nil && h.fence == fence {
		return h
	}
	return s.byFence[fence]
}

// lease returns the token's lease if it can use it, or nil. A fence of 0
// matches any.
func (s *holders) lease(token string, fence int64) *holder {
	h := s.withToken(token)
	if h == nil || h.state != held || fence != 0 && fence != h.fence {
		return nil
	}
	return h
}

// limit is the least number of permits that a holder allows, or 0.
func (s *holders) limit() (least int) {
	for limit := range s.limits {
		if least == 0 || limit < least {
			least = limit
		}
	}
	return least
}

// contradicts reports whether req insists on a limit other than the holders'.
func (s *holders) contradicts(req *backend.AcquireRequest) bool {
	return req.Mode.Permits > 0 && !req.Resizable && len(s.limits) > 0 && req.Mode.Permits != s.limit()
}

// admits reports whether the key has room for req.
func (s *holders) admits(req *backend.AcquireRequest) bool {
	switch h := s.soonest(); {
	case h == nil:
		return true
	case h.mode.Shared:
		return req.Mode.Shared
	default:
		return !s.contradicts(req) && s.weight+max(req.Weight, 1) <= min(req.Mode.Permits, s.limit())
	}
}

// haveRoom reports whether some request or other would be admitted.
func (s *holders) haveRoom() bool {
	h := s.soonest()
	return h == nil || h.mode.Shared || s.weight < s.limit()
}

func (s *holders) add(h *holder) {
	if first := s.soonest(); first != nil && s.byToken == nil {
		s.byToken = map[string]*holder{first.token: first}
		s.byFence = map[int64]*holder{first.fence: first}
	}
	if s.byToken != nil {
		s.byToken[h.token], s.byFence[h.fence] = h, h
	}
	if h.mode.Permits > 0 {
		if s.limits == nil {
			s.limits = make(map[int]int)
		}
		s.limits[h.mode.Permits]++
	}
	s.weight += h.weight
	h.node.Value = h
	s.setEnd(h, h.ends)
}

func (s *holders) remove(h *holder) {
	delete(s.byToken, h.token)
	delete(s.byFence, h.fence)
	if s.limits[h.mode.Permits] > 1 {
		s.limits[h.mode.Permits]--
	} else {
		delete(s.limits, h.mode.Permits)
	}
	s.weight -= h.weight
	s.byEnd.Remove(&h.node)
}

// rename gives a lease another token or fence.
func (s *holders) rename(h *holder, token string, fence int64) {
	if s.byToken != nil {
		delete(s.byToken, h.token)
		delete(s.byFence, h.fence)
		s.byToken[token], s.byFence[fence] = h, h
	}
	h.token, h.fence = token, fence
}

func (s *holders) setEnd(h *holder, ends time.Time) {
	if len(s.byEnd) == 0 {
		s.origin = ends
	}
	h.ends = ends
	s.byEnd.Set(&h.node, int64(ends.Sub(s.origin)))
}

// extend makes a lease last until ends, unless it lasts longer already.
func (s *holders) extend(h *holder, ends time.Time) {
	if ends.After(h.ends) {
		s.setEnd(h, ends)
	}
}

func (s *holders) expire(now time.Time) {
	for h := s.soonest(); h != nil && !h.ends.After(now); h = s.soonest() {
		s.end(h, now)
	}
}

// end removes a lease. One that is guarded goes on keeping others out, until the next look.
func (s *holders) end(h *holder, now time.Time) {
	if h.guarded {
		h.state = ended
		s.setEnd(h, now.Add(quickCheck))
	} else {
		s.remove(h)
	}
}

// inOrder returns the holders in order of their fences.
func (s *holders) inOrder() []*holder {
	all := make([]*holder, len(s.byEnd))
	for i, n := range s.byEnd {
		all[i] = n.Value
	}
	slices.SortFunc(all, func(a, b *holder) int { return cmp.Compare(a.fence, b.fence) })
	return all
}
