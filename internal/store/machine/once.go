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
	token string // that wrote it
	value string
	ends  time.Time
	found tokenSet
}

func (r *record) stands(now time.Time) bool { return r != nil && r.ends.After(now) }

// expire reports whether the record still answers anyone.
func (r *record) expire(now time.Time) bool {
	r.found.expire(now)
	return r.stands(now) || len(r.found.ends) > 0
}

// answers reports whether req gets Done.
func (r *record) answers(req *backend.AcquireRequest, now time.Time) bool {
	return r != nil && req.Once && (r.stands(now) || r.found.has(req.Token))
}

// id names a record without showing its token.
func (r *record) id() string { return fmt.Sprintf("%x", sha256.Sum256([]byte(r.token))) }

// remember writes the key's record, or replaces it, and dismisses those that wait for one.
func (s *Step) remember(req *backend.ReleaseRequest) {
	k := s.key
	if k.record == nil {
		k.record = new(record)
	}
	k.record.token, k.record.value, k.record.ends = req.Token, req.Value, s.now.Add(req.Remember)
	for w := range k.queue.all {
		if k.queue.once == 0 {
			break
		}
		if w.req.Once {
			k.record.found.add(w.req.Token, s.now.Add(foundLife))
			s.wake(w, nil)
			k.queue.leave(w.req.Token)
		}
	}
}

// done answers a request from the record. The token's lease, which may be nil, ends.
func (s *Step) done(req *backend.AcquireRequest, h *holder) backend.AcquireResult {
	s.key.queue.leave(req.Token)
	if h != nil {
		s.drop(h)
	}
	s.handOff()
	res := backend.AcquireResult{Outcome: backend.Done}
	if req.WantValue {
		res.Value = s.key.record.value
	}
	return res
}

// Forget is [backend.Features.Forget].
func (s *Step) Forget(req *backend.ForgetRequest) {
	if r := s.key.record; r.stands(s.now) && r.id() == req.Record {
		s.key.record = nil
	}
}
