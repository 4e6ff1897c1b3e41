package postgres

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
	"github.com/locker/locker/internal/store/batch"
)

const (
	// backlogSteps is how many transactions share such a trip once one was too few.
	backlogSteps = 8
	// A key that another transaction has locked is tried again after a pause that doubles.
	// If that takes longer than this allows, the next heartbeat is near.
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

// advancer is the state of the goroutine that advances due keys. It runs only while
// there are any, so that no heartbeat or request waits for that work.
type advancer struct {
	mu      sync.Mutex
	running bool
	wanted  bool // a reply has said that a key is due, since the last round began
	done    sync.WaitGroup
}

// advanceSoon has the due keys advanced in the background.
func (s *Store) advanceSoon() {
	a := &s.advancer
	a.mu.Lock()
	defer a.mu.Unlock()
	a.wanted = true
	if a.running || s.open.Err() != nil {
		return
	}
	a.running = true
	a.done.Go(func() {
		for a.beginRound() {
			s.advanceDue()
		}
	})
}

// beginRound reports whether the goroutine is to go on.
func (a *advancer) beginRound() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.running, a.wanted = a.wanted, false
	return a.running
}

// wait returns when the goroutine has stopped. The store must be closed.
func (a *advancer) wait() {
	a.mu.Lock() // after which advanceSoon starts nothing
	a.wanted = false
	a.mu.Unlock()
	a.done.Wait()
}

// advanceDue advances keys until none is due. After a failure the keys stay due, so
// the next heartbeat brings another try.
func (s *Store) advanceDue() {
	step := []*request{{Op: "advance"}}
	for steps, pause := 1, minSkipPause; ; {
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
