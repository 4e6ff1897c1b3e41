package redisstore

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/locker/locker/internal/engine/rpc"
	"github.com/locker/locker/internal/store/batch"
)

const (
	// duePage is how many due keys one script hands out.
	duePage = 512
	// putOff is how long a key that was handed out is kept from other clients.
	putOff = 250 * time.Millisecond
	// stepsPerTrip is how many scripts go on with an unfinished hand-off in one round trip.
	stepsPerTrip = 8
	// advanceTimeout bounds each round trip. What fails is left due for a later heartbeat.
	advanceTimeout = 2 * time.Second
)

// advancing is the work that a store does in the background for any client's waiters.
// Its goroutines end with that work, or at the first failure.
type advancing struct {
	rounds   sync.Map // the slots whose due keys are being advanced
	handOffs sync.Map // the keys whose hand-offs are being finished
}

// duePageReply is some of the keys that were due at a time, on their partition's clock.
type duePageReply struct {
	upTo string
	keys []dueKey
}

type dueKey struct {
	at   int64
	name string
}

// startRound advances the keys that a heartbeat was handed, and then the others that
// were due at that time. It does not block.
func (s *Store) startRound(slot uint16, page duePageReply) {
	_, second := s.advancing.rounds.LoadOrStore(slot, nil)
	go func() {
		refused := s.checkAll(page.keys)
		if !second {
			defer s.advancing.rounds.Delete(slot)
			for len(page.keys) == duePage {
				page = s.nextDuePage(slot, page.upTo)
				refused = append(refused, s.checkAll(page.keys)...)
			}
		}
		// This user may not touch these keys, so they go back for a client that may.
		s.inBackground(len(refused), func(i int) *op { return s.makeDueOp(refused[i].name, decimal(refused[i].at)) })
	}()
}

// nextDuePage returns an empty page if it fails.
func (s *Store) nextDuePage(slot uint16, upTo string) duePageReply {
	reply, _ := s.inBackground(1, func(int) *op { return s.newBeatOp(slot, "", "", "", "", upTo, "") })[0].heartbeat()
	return reply.due
}

// checkAll advances due keys, and returns those that the server refused.
func (s *Store) checkAll(keys []dueKey) (refused []dueKey) {
	outcomes := s.inBackground(len(keys), func(i int) *op {
		o := s.advanceOp(opCheck, keys[i].name)
		o.Priority = batch.KeepAlive
		return o
	})
	for i, out := range outcomes {
		if rpc.Final(out.err) {
			refused = append(refused, keys[i])
		}
	}
	return refused
}

// finishHandOff goes on with a hand-off that a script has left unfinished. It does not block.
func (s *Store) finishHandOff(key string) {
	if _, running := s.advancing.handOffs.LoadOrStore(key, nil); running {
		return
	}
	go func() {
		defer s.advancing.handOffs.Delete(key)
		for more := true; more; {
			outcomes := s.inBackground(stepsPerTrip, func(int) *op {
				o := s.advanceOp(opAdvance, key)
				o.Priority, o.alone = batch.Collect, true
				return o
			})
			for _, out := range outcomes {
				more = more && out.handOffLeft
			}
		}
	}()
}

func (s *Store) advanceOp(name operation, key string) *op {
	o := s.newOp(name, key)
	o.fenced = true
	s.declareQueue(o, key)
	o.args = append(o.args, key)
	return o
}

// makeDueOp touches the partition's key alone. An empty time is now.
func (s *Store) makeDueOp(key, at string) *op {
	o := s.newSideOp(opMakeDue, key)
	o.needsPartition = true
	o.args = append(o.args, key, at)
	return o
}

// inBackground runs operations that no caller waits for, and returns their outcomes. It
// gives up on those that take too long, since a client may ignore its context, and the
// store asks for no other due keys meanwhile.
func (s *Store) inBackground(n int, build func(i int) *op) []outcome {
	if n == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), advanceTimeout)
	defer cancel()
	type result struct {
		index int
		outcome
	}
	results := make(chan result, n)
	s.doAll(ctx, n, build, func(i int, out outcome) { results <- result{i, out} })
	outcomes := slices.Repeat([]outcome{{err: context.DeadlineExceeded}}, n)
	for range n {
		select {
		case r := <-results:
			outcomes[r.index] = r.outcome
		case <-ctx.Done():
			return outcomes
		}
	}
	return outcomes
}
