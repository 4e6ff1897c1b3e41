package redisstore

import (
	"strconv"
	"time"

	"github.com/locker/locker/backend"
)

// This file lays out each operation as lua/operations.lua expects it. Its
// letter is in lower case if lua/batch.lua has a short cut for it.

// The kinds of key that accompany a lock key.
const (
	queueKey     = "}:queue:"
	tombstoneKey = "}:gone:"
	recordKey    = "}:done:"
	counterKey   = "}:fence"
)

// companion names a key of our own in the given slot.
func (s *Store) companion(slot uint16, kind, name string) string {
	return s.namespace + "{" + slotTags()[slot] + kind + name
}

// newOp starts an operation whose first key is the lock's.
func (s *Store) newOp(letter byte, key string) *op {
	o := s.ops.Get().(*op)
	o.letter = letter
	o.keys, o.args = append(o.keyRoom[:0], s.prefix+key), o.argRoom[:0]
	o.slot = slotOf(o.keys[0])
	return o
}

func (s *Store) declare(o *op, kind, name string) {
	o.keys = append(o.keys, s.companion(o.slot, kind, name))
}

func (s *Store) acquireOp(req *backend.AcquireRequest) *op {
	o := s.newOp('a', req.Key)
	o.fenced, o.confirm = true, s.replicas > 0
	s.declare(o, queueKey, req.Key)
	s.declare(o, tombstoneKey, req.Token)

	switch {
	case req.Once:
		o.letter = 'A'
		s.declare(o, recordKey, req.Key)
	case req.Mode != backend.Mode{} || req.MinFence != 0:
		o.letter = 'A'
	}
	mode := int64(req.Mode.Permits)
	if req.Mode.Shared {
		mode = modeShared
	}
	// One argument costs Redis less than six.
	terms := make([]byte, 0, 128)
	for _, n := range [...]int64{ceilMillis(req.TTL), mode, req.MinFence, req.Place.Attempt} {
		terms = append(strconv.AppendInt(terms, n, 10), ' ')
	}
	if !s.polling {
		terms = append(terms, req.Place.Address...)
	}
	o.args = append(o.args, req.Token, string(terms)+":"+req.Metadata)
	return o
}

func (s *Store) extendOp(req *backend.ExtendRequest) *op {
	o := s.newOp('e', req.Key)
	o.confirm = s.replicas > 0
	fence := ""
	if req.Fence != 0 {
		fence = decimal(req.Fence)
	}
	o.args = append(o.args, req.Token, millis(req.TTL), fence)
	return o
}

func (s *Store) releaseOp(req *backend.ReleaseRequest) *op {
	o := s.newOp('r', req.Key)
	o.fenced, o.confirm = true, s.replicas > 0 && req.Remember > 0
	s.declare(o, queueKey, req.Key)
	if !req.Tombstone && req.Linger == 0 && req.Remember == 0 {
		o.args = append(o.args, req.Token)
		return o
	}
	if req.Tombstone {
		s.declare(o, tombstoneKey, req.Token)
	}
	if req.Remember > 0 {
		s.declare(o, recordKey, req.Key)
	}
	o.letter = 'R'
	o.args = append(o.args, req.Token, millis(req.Linger), millis(req.Remember))
	return o
}

// bareReleaseOp touches the lock key alone.
func (s *Store) bareReleaseOp(req *backend.ReleaseRequest) *op {
	o := s.newOp('R', req.Key)
	o.args = append(o.args, req.Token, millis(req.Linger), "0")
	return o
}

// buryOp touches the tombstone alone.
func (s *Store) buryOp(req *backend.ReleaseRequest) *op {
	o := s.newOp('B', req.Key)
	o.keys[0] = s.companion(o.slot, tombstoneKey, req.Token)
	return o
}

func (s *Store) transferOp(req *backend.TransferRequest) *op {
	o := s.newOp('T', req.Key)
	o.confirm = s.replicas > 0
	s.declare(o, tombstoneKey, req.From)
	s.declare(o, tombstoneKey, req.To)
	o.args = append(o.args, req.From, req.To, millis(req.TTL), req.Metadata)
	return o
}

func (s *Store) inspectOp(req *backend.InspectRequest) *op {
	o := s.newOp('I', req.Key)
	s.declare(o, queueKey, req.Key)
	return o
}

func (s *Store) evictOp(req *backend.BreakRequest) *op {
	o := s.newOp('X', req.Key)
	o.fenced = true
	s.declare(o, queueKey, req.Key)
	o.args = append(o.args, req.Version)
	return o
}

// command packs operations, of one slot if the store is sharded, into one
// script call.
func (s *Store) command(ops []*op, withSource bool) Command {
	// Unsharded, the counter always comes first, so that a proxy that routes by
	// the first key sends everything to one place.
	counter, fenced := s.counter, !s.sharded
	keys, size, codes := 0, 7, make([]byte, 0, 3*maxBatch)
	for _, o := range ops {
		codes = append(codes, o.letter, '0'+byte(len(o.keys)), '0'+byte(len(o.args)))
		fenced = fenced || o.fenced
		keys += len(o.keys)
		size += len(o.keys) + len(o.args)
	}

	args := append(make([]string, 0, size), "EVALSHA", scriptDigest, "")
	if withSource {
		args[0], args[1] = "EVAL", scriptSource
	}
	clock := ""
	if fenced {
		if s.sharded {
			counter = s.companion(ops[0].slot, counterKey, "")
		}
		args, keys, clock = append(args, counter), keys+1, decimal(time.Now().UnixMicro())
	}
	args[2] = strconv.Itoa(keys)
	for _, o := range ops {
		args = append(args, o.keys...)
	}
	args = append(args, s.namespace, clock, string(codes))
	for _, o := range ops {
		args = append(args, o.args...)
	}
	return Command{Args: args, KeyIndex: 3}
}

func decimal(n int64) string { return strconv.FormatInt(n, 10) }

// ceilMillis rounds up, so that nothing ends early.
func ceilMillis(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }

func millis(d time.Duration) string { return decimal(ceilMillis(d)) }
