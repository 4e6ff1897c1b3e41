package redisstore

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/store/batch"
)

// pollInterval is how often a waiter that sends no heartbeats repeats its request, while
// wake-ups do not reach it.
const pollInterval = 100 * time.Millisecond

// Acquire implements [backend.Backend].
func (s *Store) Acquire(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	return s.acquired(&req, s.complete(ctx, func() *op { return s.acquireOp(&req) }))
}

func (s *Store) acquireOp(req *backend.AcquireRequest) *op {
	o := s.newOp(opLock, req.Key)
	o.Priority = batch.PriorityOf(req.Place.Purpose)
	o.fenced, o.confirm = true, s.replicas > 0
	o.weigh(req.Weight)
	s.declareQueue(o, req.Key)
	s.declare(o, tombstoneKey, req.Token)
	if req.Once {
		s.declareRecord(o, req.Key)
	}
	if req.Once || req.Mode != (backend.Mode{}) || req.MinFence != 0 || req.Repair || req.Place.Purpose != backend.Arrive {
		o.name = opAcquire
	}
	o.args = append(o.args, req.Token, s.termsOf(req, s.partitionOf(o.slot)))
	if facts := s.checks.hooks.known.Load(); facts == nil || facts.renames {
		o.args = append(o.args, req.Key) // the script could not tell it from the key that it sees
	}
	return o
}

// terms is all of a request but its key and token.
type terms struct {
	backend.AcquireRequest
	stamp int64
}

type formattedTerms struct {
	terms
	text string
}

// termsOf returns the terms as one argument, which costs Redis less than many. Requests
// that come together mostly have equal terms. The store then formats them once, and the
// script parses them once.
func (s *Store) termsOf(req *backend.AcquireRequest, partition int) string {
	t := terms{AcquireRequest: *req}
	t.Key, t.Token = "", ""
	if req.Place.Attempt > 0 {
		t.stamp = s.stamps.highest(req.Place.Address, partition)
	}
	last := s.lastTerms.Load()
	if last == nil || last.terms != t {
		last = &formattedTerms{t, t.format(!s.polling)}
		s.lastTerms.Store(last)
	}
	return last.text
}

func (t *terms) format(listens bool) string {
	mode := int64(t.Mode.Permits)
	if t.Mode.Shared {
		mode = modeShared
	}
	text := make([]byte, 0, 256)
	for _, n := range [...]int64{ceilMillis(t.TTL), mode, int64(max(t.Weight, 1)), t.MinFence, t.Place.Attempt, t.Place.KnownHolder} {
		text = append(strconv.AppendInt(text, n, 10), ' ')
	}
	for _, flag := range [...]bool{t.Resizable && mode > 0, t.WantValue, t.Repair, t.Place.AskFirst, listens} {
		text = strconv.AppendInt(text, bit(flag), 10)
	}
	var number int64
	if t.Place.Attempt > 0 {
		number = addressNumber(t.Place.Address)
	}
	text = append(append(text, ' '), t.Place.Address...)
	for _, n := range [...]int64{number, t.Place.Beat, t.stamp} {
		text = strconv.AppendInt(append(text, ' '), n, 10)
	}
	return string(append(append(text, ':'), t.Metadata...))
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
	switch {
	case err != nil:
		return backend.AcquireResult{}, err
	case reply.permits != 0:
		return backend.AcquireResult{}, fmt.Errorf("%w: %.100q is held with %d permits, not %d",
			backend.ErrInvalid, req.Key, reply.permits, req.Mode.Permits)
	case reply.Outcome == backend.Granted && out.unconfirmed != nil:
		return backend.AcquireResult{Abandon: !isRedirect(out.unconfirmed)}, out.unconfirmed
	case reply.Epoch != 0:
		s.placed(req, &reply)
	}
	return reply.AcquireResult, nil
}

// placed completes the answer to a request that has a place.
func (s *Store) placed(req *backend.AcquireRequest, reply *acquireReply) {
	if reply.Delay != nil {
		reply.Recheck = max(reply.Delay.Left, time.Millisecond)
	}
	if req.Place.Beat > 0 {
		reply.Partition = s.partitionOf(slotOf(s.prefix + req.Key))
		s.stamps.note(req.Place.Address, stamp{reply.Partition, reply.stamp})
		return
	}
	// With no heartbeats, the request itself must be repeated.
	reply.Epoch, reply.Recheck = 0, cmp.Or(reply.Recheck, backend.HeartbeatInterval)
	if s.polls(req.Place.Address) {
		reply.Recheck = min(reply.Recheck, pollInterval)
	} else if reply.Delay != nil {
		reply.Recheck = min(reply.Recheck, backend.HeartbeatInterval)
	}
}

type acquireReply struct {
	backend.AcquireResult
	permits int   // the holders', if the request had another number
	stamp   int64 // see stamps
}

func parseAcquire(line string) (reply acquireReply, err error) {
	f := fieldsOf(line)
	switch f.next() {
	case replyDone:
		reply.Outcome, reply.Fingerprint = backend.Done, strings.Clone(f.optional())
		reply.Value = strings.Clone(f.text())
	case replyMismatch:
		reply.permits = int(f.number(1, math.MaxInt32))
	case replyBusy:
		reply.Epoch, reply.stamp, reply.Recheck = f.number(0, maxFence), f.number(0, maxFence), max(f.duration(), 0)
		reply.Holder = f.holder()
		reply.Holder.Released, reply.Holder.Claimed = false, false // only Inspect and List show those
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
