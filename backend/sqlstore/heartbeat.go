package sqlstore

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/store/batch"
	"github.com/locker/locker/internal/store/machine"
)

// writePause is how old the last heartbeat that was written down must be before another is.
// Waiters poll many times a second, and most polls then only read.
const writePause = backend.HeartbeatInterval / 2

// heartbeat is a waiting client's heartbeat, on its way through a batcher.
type heartbeat struct {
	batch.Job[*heartbeat]
	req *backend.HeartbeatRequest
	res backend.HeartbeatResult
	err error
}

func newHeartbeat(req *backend.HeartbeatRequest) *heartbeat {
	h := &heartbeat{req: req}
	h.Priority, h.Size = batch.Urgent, itemBytes/2*(1+len(req.Received))
	return h
}

// queueHeartbeat is [backend.Features.QueueHeartbeat]. The store has one partition.
func (s *Store) queueHeartbeat(ctx context.Context, reqs []backend.HeartbeatRequest, done func(int, backend.HeartbeatResult, error)) {
	submitTo(ctx, s, s.heartbeats, batch.ItemsFor(reqs, newHeartbeat), func(h *heartbeat, err error) {
		if err = cmp.Or(err, h.err); err != nil {
			h.res = backend.HeartbeatResult{}
		}
		done(h.Index, h.res, err)
	})
}

func (s *Store) sendHeartbeats(ctx context.Context, beats []*heartbeat) error {
	err := s.hear(ctx, beats)
	for _, h := range beats {
		h.err = err
		h.Finish()
	}
	return err
}

func (s *Store) hear(ctx context.Context, beats []*heartbeat) error {
	q := new(query)
	for _, h := range beats {
		if a := h.req.Address; !slices.Contains(q.addresses, a) {
			q.addresses, q.mail = append(q.addresses, a), append(q.mail, mailbox{a, backend.AddressMemory})
		}
	}
	w, err := s.load(ctx, q)
	if err != nil {
		return err
	}
	w.restore(func(a *machine.Address) {
		for _, m := range w.mail {
			if m.address == a.Name {
				a.Mail = append(a.Mail, backend.Wake{Token: m.token, Key: m.key, Attempt: m.attempt, Beat: m.beat})
			}
		}
	})

	out, due := &changes{server: w.server}, false
	for _, h := range beats {
		h.res = w.partition.Heartbeat(h.req, w.now.time())
		h.res.Epoch, h.res.Poll, h.res.More = w.epoch(h.res.Epoch), true, h.res.More || len(w.mail) == maxMail
		for _, wake := range h.req.Received {
			out.received = append(out.received, mailRow{address: h.req.Address, token: wake.Token, attempt: wake.Attempt})
		}
		stored := w.addresses[h.req.Address]
		due = due || stored.beat == 0 || (w.now-stored.heard).duration() >= writePause
	}
	if due || len(out.received) > 0 {
		slices.SortFunc(out.received, func(a, b mailRow) int {
			return cmp.Or(cmp.Compare(a.address, b.address), cmp.Compare(a.token, b.token))
		})
		if _, err := s.commit(ctx, w, out); err != nil {
			return err
		}
	}
	if w.nextDue != 0 && w.nextDue <= w.now {
		s.upkeep.advancer.Soon()
	}
	return nil
}

// holderHeartbeat is [backend.Features.Heartbeat]. It also fetches the notices of breaks.
func (s *Store) holderHeartbeat(ctx context.Context, report func(changes uint64)) error {
	if s.invalid != nil {
		return s.invalid
	}
	w, err := s.load(ctx, &query{mail: []mailbox{{breaksAddress, breakNoticeTime}}})
	if err != nil {
		return err
	}
	report(s.epochs.Changes())
	for _, m := range w.mail {
		s.listeners.broken(m.key)
	}
	return nil
}

// breakNoticeTime is how long heartbeats bring the notice of a break.
const breakNoticeTime = 3 * time.Second
