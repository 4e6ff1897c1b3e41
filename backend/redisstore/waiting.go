package redisstore

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/store/batch"
)

// The times up to which lua/heartbeat.lua hands out due keys, besides a number.
const (
	dueNow  = "now"
	dueNone = "-"
)

// partitionOf returns the partition of a slot's keys.
func (s *Store) partitionOf(slot uint16) int {
	if s.sharded {
		return int(slot)
	}
	return 0
}

// queueHeartbeat implements [backend.Features.QueueHeartbeat]. It does not wait for the
// keys that a heartbeat finds due to be advanced.
func (s *Store) queueHeartbeat(ctx context.Context, reqs []backend.HeartbeatRequest, done func(int, backend.HeartbeatResult, error)) {
	s.doAll(ctx, len(reqs), func(i int) *op { return s.beatOp(&reqs[i]) }, func(i int, out outcome) {
		req := &reqs[i]
		reply, err := out.heartbeat()
		if err != nil {
			done(i, backend.HeartbeatResult{}, err)
			return
		}
		if len(reply.due.keys) > 0 {
			s.startRound(uint16(req.Partition), reply.due)
		}
		for w := range reply.Wakes {
			reply.Wakes[w] = s.vetted(reply.Wakes[w])
		}
		reply.Poll = s.polls(req.Address)
		done(i, reply.HeartbeatResult, nil)
	})
}

func (s *Store) beatOp(req *backend.HeartbeatRequest) *op {
	slot := uint16(req.Partition) % slotCount
	upTo := dueNow
	if _, running := s.advancing.rounds.Load(slot); running {
		upTo = dueNone
	}
	var received []byte
	for _, w := range req.Received {
		received = append(append(received, w.Token...), ' ')
		received = append(strconv.AppendInt(received, w.Attempt, 10), ' ')
	}
	o := s.newBeatOp(slot, req.Address, decimal(addressNumber(req.Address)), decimal(req.Beat),
		decimal(s.stamps.highest(req.Address, req.Partition)), upTo, string(received))
	o.Priority = batch.Urgent
	if req.Partition != s.partitionOf(slot) {
		o.invalid = fmt.Errorf("%w: the store has no partition %d", backend.ErrInvalid, req.Partition)
	}
	return o
}

// newBeatOp returns a call of lua/heartbeat.lua.
func (s *Store) newBeatOp(slot uint16, args ...string) *op {
	o := s.newSlotOp(opBeat, slot)
	o.alone, o.needsPartition = true, true
	o.args = append(o.args, args...)
	return o
}

// vetted takes the claim out of a wake-up if replicas must confirm it first. The waiter
// then asks for it.
func (s *Store) vetted(w backend.Wake) backend.Wake {
	if s.replicas > 0 {
		w.Claim = 0
	}
	return w
}

type heartbeatReply struct {
	backend.HeartbeatResult
	due duePageReply
}

// heartbeat is the result of a call of lua/heartbeat.lua.
func (out outcome) heartbeat() (reply heartbeatReply, err error) {
	if out.err != nil {
		return reply, out.err
	}
	f := fieldsOf(out.line)
	reply.Epoch, reply.More = f.number(0, maxFence), f.number(0, 1) == 1
	for f.more() {
		switch f.next() {
		case "w":
			fields := fieldsOf(strings.Clone(f.text()))
			w := fields.wake()
			w.Key, f.bad = fields.rest, f.bad || fields.bad
			reply.Wakes = append(reply.Wakes, w)
		case "t":
			reply.due.upTo = f.next()
		case "k":
			reply.due.keys = append(reply.due.keys, dueKey{at: f.number(0, math.MaxInt64), name: f.text()})
		default:
			f.bad = true
		}
	}
	if f.bad {
		// The line is not quoted, since it may have tokens in it.
		return heartbeatReply{}, malformed("to a heartbeat")
	}
	return reply, nil
}
