package postgres

import (
	"context"
	"slices"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
	"github.com/locker/locker/internal/store/batch"
)

const (
	// backlogSteps is how many transactions advanceDue sends in one round trip, once a
	// single one has left keys due.
	backlogSteps = 8
	// A key that another transaction has locked is tried again after a pause that doubles.
	// Beyond maxSkipPause it is left for the next heartbeat, which is not far off.
	minSkipPause = 10 * time.Millisecond
	maxSkipPause = 80 * time.Millisecond
)

// queueHeartbeat is [backend.Features.QueueHeartbeat]. The store has one partition.
func (s *Store) queueHeartbeat(ctx context.Context, reqs []backend.HeartbeatRequest, done func(int, backend.HeartbeatResult, error)) {
	s.submit(ctx, s.heartbeats, batch.ItemsFor(reqs, s.heartbeatCall), func(c *call) {
		if c.err != nil {
			done(c.Index, backend.HeartbeatResult{}, c.err)
			return
		}
		done(c.Index, s.heartbeatResult(reqs[c.Index].Address, &c.reply), nil)
	})
}

func (s *Store) heartbeatCall(req *backend.HeartbeatRequest) *call {
	r := request{Op: "heartbeat", Channel: s.wakeChannel(req.Address), Beat: req.Beat}
	for _, wake := range req.Received {
		r.Received = append(r.Received, receipt{TokenHash: tokenHash(keyHash(wake.Key), wake.Token), Attempt: wake.Attempt})
	}
	return newCall(batch.Urgent, r)
}

func (s *Store) heartbeatResult(address string, rep *reply) backend.HeartbeatResult {
	res := backend.HeartbeatResult{Epoch: rep.Epoch, More: rep.More, Poll: s.polls(address)}
	envelope := envelopeFor(address)
	for _, stored := range rep.Wakes {
		if wake, ok := envelope.open(stored.Payload); ok {
			wake.Key = string(stored.Key)
			res.Wakes = append(res.Wakes, wake)
		}
	}
	return res
}

// advanceDue advances keys until none is due. After a failure the keys stay due, so
// the next heartbeat brings another try.
func (s *Store) advanceDue() {
	step := []*request{{Op: "advance"}}
	for steps, pause := 1, minSkipPause; s.open.Err() == nil; {
		replies, err := s.run(s.open, laneRequests, slices.Repeat([][]*request{step}, steps))
		if err != nil || len(replies) == 0 {
			return
		}
		switch last := replies[len(replies)-1]; {
		case last.Due:
			steps = backlogSteps
		case last.More && pause <= maxSkipPause:
			rpc.Sleep(s.open, pause)
			steps, pause = 1, 2*pause
		default:
			return
		}
	}
}
