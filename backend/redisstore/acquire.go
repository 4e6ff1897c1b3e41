package redisstore

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/store/batch"
)

const (
	// maxWeight bounds the work of a grant or a renewal, which writes one member
	// for each permit.
	maxWeight = 4096
	// briefAbove is the size of metadata above which a keep-alive leaves it out,
	// at the risk of a second round trip.
	briefAbove = 128
)

// Acquire implements [backend.Backend]. A weight above 4,096 is
// [backend.ErrInvalid].
func (s *Store) Acquire(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	out := s.do(ctx, s.acquireOp(&req, isBrief(&req)))
	if out.unfinished() {
		out = s.complete(ctx, func() *op { return s.acquireOp(&req, false) })
	}
	return s.acquired(&req, out)
}

// isBrief reports whether a request first goes without its metadata.
func isBrief(req *backend.AcquireRequest) bool {
	return req.Place.Purpose == backend.KeepAlive && len(req.Metadata) > briefAbove
}

func (s *Store) acquireOp(req *backend.AcquireRequest, brief bool) *op {
	o := s.newOp(opLock, req.Key)
	if req.Weight > maxWeight {
		o.invalid = fmt.Errorf("%w: a weight of %d; on Redis it must be at most %d, so count in larger units", backend.ErrInvalid, req.Weight, maxWeight)
	}
	o.Priority = batch.PriorityOf(req.Place.Purpose)
	o.fenced, o.confirm = true, s.replicas > 0
	s.declare(o, queueKey, req.Key)
	s.declare(o, tombstoneKey, req.Token)
	if req.Once {
		s.declareRecord(o, req.Key)
	}
	if req.Once || req.Mode != (backend.Mode{}) || req.MinFence != 0 || req.Repair || req.Place.Purpose != backend.Arrive {
		o.name = opAcquire
	}

	mode := int64(req.Mode.Permits)
	if req.Mode.Shared {
		mode = modeShared
	}
	// One argument costs Redis less than ten.
	terms := make([]byte, 0, 256)
	for _, n := range [...]int64{
		ceilMillis(req.TTL), mode, int64(max(req.Weight, 1)), bit(req.Resizable && mode > 0), req.MinFence,
		bit(req.WantValue), req.Place.Attempt, req.Place.KnownHolder, bit(req.Repair),
	} {
		terms = append(strconv.AppendInt(terms, n, 10), ' ')
	}
	if !s.polling {
		terms = append(terms, req.Place.Address...)
	}
	if !brief {
		terms = append(append(terms, ':'), req.Metadata...)
	}
	o.args = append(o.args, req.Token, string(terms))
	return o
}

func bit(set bool) int64 {
	if set {
		return 1
	}
	return 0
}

// acquired reads the outcome of an acquire. It does not block.
func (s *Store) acquired(req *backend.AcquireRequest, out outcome) (backend.AcquireResult, error) {
	if out.err != nil {
		return backend.AcquireResult{}, out.err
	}
	line, heldBack := strings.CutPrefix(out.line, replyHeldBack)
	reply, err := parseAcquire(line)
	if err == nil && heldBack {
		reply.Delay, err = s.servers.whyClosed(out.server)
	}
	if reply.Delay != nil {
		reply.soon = max(reply.Delay.Left, time.Millisecond)
	}
	switch {
	case err != nil:
		return backend.AcquireResult{}, err
	case reply.permits != 0:
		return backend.AcquireResult{}, fmt.Errorf("%w: %.100q is held with %d permits, not %d",
			backend.ErrInvalid, req.Key, reply.permits, req.Mode.Permits)
	case reply.Outcome == backend.Granted && out.unconfirmed != nil:
		return backend.AcquireResult{Abandon: !isRedirect(out.unconfirmed)}, out.unconfirmed
	case reply.Outcome == backend.Busy && reply.ahead >= 0:
		if reply.Recheck = recheckLimit; s.polls(req.Place.Address) {
			reply.Recheck = 100 * time.Millisecond
		}
		if reply.soon > 0 {
			reply.Recheck = min(reply.Recheck, reply.soon)
		}
	}
	return reply.AcquireResult, nil
}

type acquireReply struct {
	backend.AcquireResult
	permits int           // the holders', if the request had another number
	ahead   int           // waiters ahead in the queue; negative without a place
	soon    time.Duration // when the key may be ours without a wake-up; negative if never
}

func parseAcquire(line string) (reply acquireReply, err error) {
	f := fieldsOf(line)
	switch f.next() {
	case replyDone:
		reply.Outcome, reply.Value = backend.Done, strings.Clone(f.text())
	case replyMismatch:
		reply.permits = int(f.number(1, math.MaxInt32))
	case replyBusy:
		f.number(0, math.MaxInt64)
		reply.ahead = int(f.number(-1, math.MaxInt32))
		reply.soon = f.duration()
		reply.Holder = f.holder()
		reply.Holder.Released = false // the contract shows that only to Inspect and List
	default:
		reply.Outcome = backend.Granted
		reply.Fence, err = parseFence(line)
		return reply, err
	}
	if f.bad || !f.done {
		return acquireReply{}, malformed(line)
	}
	return reply, nil
}
