package locker

import "context"

// noFence stands in for the fence on a backend that has none. It is below the 0
// at which a resource starts, so the resource refuses every write that has it.
const noFence = -1

// Fence returns the fence with which ctx holds key: a number below 2^53 that is
// larger for each grant of that key. Send it with each write, and have the
// resource refuse one that is lower than the last. The key may be that of any
// lock that ctx comes from.
//
// Fence returns [ErrInvalid] if ctx never had the key, and [ErrLost] once that
// key's hold is over. For a key that is held on a backend with no fences, it
// returns [errors.ErrUnsupported].
func Fence(ctx context.Context, key string) (int64, error) {
	h, err := FromContext(ctx).innermost(key)
	if err == nil {
		err = h.ifLive(nil)
	}
	if err != nil {
		return 0, err
	}
	fence, ok := h.fence()
	if !ok {
		return 0, unsupported("fences")
	}
	return fence, nil
}

// Fence returns the fence of the lock's first key. On a backend with no fences
// it returns -1, which a resource whose highest fence starts at 0 refuses.
//
// Prefer the function [Fence]. It reports errors, and it names the key, so that a
// nested lock's fence cannot be taken for the one you mean.
func (l *Lock) Fence() int64 { return l.fence }

// FenceOf returns the fence of key, if key belongs to this lock, or to one that
// encloses it and has not been unlocked. On a backend with no fences it returns
// -1 and false for such a key.
func (l *Lock) FenceOf(key string) (int64, bool) {
	for lock := l; lock != nil; lock = lock.outer {
		if h := lock.hold(key); h != nil && (lock == l || !lock.retired()) {
			return h.fence()
		}
	}
	return 0, false
}

func (h *hold) fence() (int64, bool) {
	if !h.grant.client.features.Fences {
		return noFence, false
	}
	return h.grant.Fence, true
}
