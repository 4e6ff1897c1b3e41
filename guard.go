package locker

import "github.com/locker/locker/internal/engine/guard"

// guard is the [guard.Source] of the lock's context.
func (l *Lock) guard(key string) (guard.Lease, error) {
	h, err := l.innermost(key)
	if err == nil {
		err = h.pin()
	}
	if err != nil {
		return guard.Lease{}, err
	}
	g := h.grant
	lease := guard.Lease{Token: g.Lease.Token, Fence: g.Lease.Fence()}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.record != nil {
		lease.Remember, lease.Fingerprint = g.record.remember, g.record.fingerprint
	}
	return lease, nil
}
