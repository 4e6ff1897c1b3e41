package memory

import (
	"context"
	"slices"
	"time"

	"github.com/locker/locker/backend"
)

// A place ends placeLife after its waiter's last request, and a claim ends with
// the place that it was granted for. So waiters that die together are all gone
// within placeLife, and the living notice within recheckLimit.
const (
	placeLife    = 3 * time.Second
	recheckLimit = placeLife / 3
	queueLife    = placeLife + time.Second
)

// waiter is a place in a queue. One that has ended is dropped only when it
// comes first, so a waiter that was merely slow keeps its turn.
type waiter struct {
	backend.AcquireRequest // the last one
	ends                   time.Time
}

// place returns how many waiters are ahead of the token, or -1 if it is not one.
func (l *lock) place(token string) int {
	return slices.IndexFunc(l.waiters, func(w *waiter) bool { return w.Token == token })
}

// join takes a place or keeps one, and returns how many waiters are ahead.
func (l *lock) join(req *backend.AcquireRequest, now time.Time) int {
	w := &waiter{*req, now.Add(placeLife)}
	if len(l.waiters) == 0 || l.queueEnds.Before(w.ends) {
		l.queueEnds = now.Add(queueLife)
	}
	if i := l.place(req.Token); i >= 0 {
		l.waiters[i] = w
		return i
	}
	l.waiters = append(l.waiters, w)
	return len(l.waiters) - 1
}

func (l *lock) leave(token string) {
	if i := l.place(token); i >= 0 {
		l.waiters = slices.Delete(l.waiters, i, i+1)
	}
}

// advance hands the key to the first waiters, for as long as there is room, and
// drops those whose places have ended. If done is set, it dismisses those that
// wait for Once. The caller, if it is a waiter itself, is alive and needs no
// wake-up.
func (b *Backend) advance(l *lock, now time.Time, done bool, caller string) {
	for ; len(l.waiters) > 0; l.waiters = l.waiters[1:] {
		w := l.waiters[0]
		switch own := w.Token == caller; {
		case !own && !w.ends.After(now):
		case done && w.Once:
			b.wake(w, 0)
		case !l.admits(w.Mode):
			return
		default:
			h := &holder{token: w.Token, fence: b.nextFence(now, 0), metadata: w.Metadata, ends: w.ends}
			if w.TTL < placeLife {
				h.state = claimed
			}
			l.add(w.Mode, h)
			switch {
			case own:
			case h.state == held && !w.Once:
				b.wake(w, h.fence)
			default:
				b.wake(w, 0)
			}
		}
	}
}

// wake tells a waiter to look again, or, given a fence, that it has the key.
func (b *Backend) wake(w *waiter, fence int64) {
	deliver := b.listeners[w.Place.Address]
	if deliver == nil {
		return
	}
	wake := backend.Wake{Token: w.Token, Attempt: w.Place.Attempt, Fence: fence}
	if fence > 0 {
		wake.Claim = placeLife
	}
	deliver(wake)
}

// listen has wake-ups delivered with the mutex held, so none follows its return.
func (b *Backend) listen(ctx context.Context, address string, deliver func(backend.Wake)) {
	b.mu.Lock()
	b.listeners[address] = deliver
	deliver(backend.Wake{})
	b.mu.Unlock()

	<-ctx.Done()

	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.listeners, address)
}
