package machine

import (
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/locker/locker/backend"
)

// foundLife is how long a waiter has to come for the record that found it in
// the queue.
const foundLife = 10 * time.Second

// record says that a key's work is done. It is kept beyond its end for the
// waiters that it found.
type record struct {
	token       string // that wrote it
	value       string
	fingerprint string
	ends        time.Time
	found       tokenSet

	// Only a key that was restored needs these; see [Record].
	kept                time.Time
	committed, replaced bool
}

func (r *record) stands(now time.Time) bool { return r != nil && r.ends.After(now) }

// expire reports whether the record still answers anyone.
func (r *record) expire(now time.Time) bool {
	r.found.expire(now)
	return r.stands(now) || len(r.found.ends) > 0 || r.kept.After(now)
}

// answers reports whether req gets Done.
func (r *record) answers(req *backend.AcquireRequest, now time.Time) bool {
	return r != nil && req.Once && (r.stands(now) || r.found.has(req.Token))
}

// committedBy reports whether a holder, which may be nil, has written the record and is still at work.
func (r *record) committedBy(h *holder) bool { return h != nil && r.committed && r.token == h.token }

// id names a record without showing its token.
func (r *record) id() string { return fmt.Sprintf("%x", sha256.Sum256([]byte(r.token))) }

// remember writes the key's record, or replaces it, and dismisses those that wait for one.
// What a transaction has committed is not replaced by its own token's release.
func (s *Step) remember(token, value, fingerprint string, ends time.Time, committed bool) {
	k := s.key
	if k.record == nil {
		k.record = new(record)
	}
	r := k.record
	if committed || !r.committed || r.token != token {
		r.token, r.value, r.fingerprint, r.committed, r.replaced = token, value, fingerprint, committed, true
	}
	r.ends = ends
	if k.queue.unread() > 0 {
		r.kept = s.now.Add(foundLife)
	}
	for w := range k.queue.all {
		if k.queue.once == 0 {
			break
		}
		if w.req.Once {
			s.dismiss(w)
		}
	}
}

// dismiss takes a waiter that the record has found out of the queue.
func (s *Step) dismiss(w *waiter) {
	s.key.record.found.add(w.req.Token, s.now.Add(foundLife))
	s.wake(w, nil)
	s.key.queue.leave(w.req.Token)
}

// Commit takes in a record that a holder has committed in a transaction of its own.
func (s *Step) Commit(token, value, fingerprint string, ends time.Time) {
	s.remember(token, value, fingerprint, ends, true)
	s.handOff()
}

// Dismiss is for waiters that were in the queue, but unread, when the key's record was written.
func (s *Step) Dismiss(tokens []string) {
	for _, token := range tokens {
		if k := s.key; k.record != nil && k.queue != nil && k.queue.byToken[token] != nil {
			s.dismiss(k.queue.byToken[token])
		}
	}
	s.handOff()
}

// done answers a request from the record. The token's lease, which may be nil, ends.
func (s *Step) done(req *backend.AcquireRequest, h *holder) backend.AcquireResult {
	s.key.queue.leave(req.Token)
	if h != nil {
		s.drop(h)
	}
	s.handOff()
	res := backend.AcquireResult{Outcome: backend.Done, Fingerprint: s.key.record.fingerprint}
	if req.WantValue {
		res.Value = s.key.record.value
	}
	return res
}

// Result is [backend.Features.Result].
func (s *Step) Result() backend.Result {
	if r := s.key.record; r.stands(s.now) {
		return backend.Result{Done: true, Value: r.value}
	}
	return backend.Result{}
}

// Forget is [backend.Features.Forget].
func (s *Step) Forget(req *backend.ForgetRequest) {
	if r := s.key.record; r.stands(s.now) && r.id() == req.Record {
		s.key.record = nil
	}
}
