package redisstore

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"
)

// operation names a function of the script, whose comment lists its keys and
// arguments.
type operation string

const (
	opLock      operation = "lock"   // acquire, of a plain exclusive lock
	opUnlock    operation = "unlock" // release, and nothing besides
	opAcquire   operation = "acquire"
	opExtend    operation = "extend"
	opRelease   operation = "release"
	opBury      operation = "bury"
	opTransfer  operation = "transfer"
	opDowngrade operation = "downgrade"
	opReserve   operation = "reserve"
	opInspect   operation = "inspect"
	opWaiters   operation = "waiters"
	opScan      operation = "scan"
	opWatch     operation = "watch"
	opEvict     operation = "evict"
	opEvictOne  operation = "evictOne"
	opForget    operation = "forget"
	opResult    operation = "result"
	opMoveEnd   operation = "moveEnd"
	opHeartbeat operation = "heartbeat" // a holder's, for the lock delay
	opCheck     operation = "check"     // advance, which looks at the server only before a claim
	opAdvance   operation = "advance"
	opMakeDue   operation = "makeDue"

	opBeat operation = "beat" // a waiter's heartbeat, which has a script of its own
)

// maxEpoch bounds the random number that a script gets for a new epoch.
const maxEpoch = 1 << 40

// shortCuts are the operations of lua/shortcuts.lua. Releases lead, since they
// free keys for the rest.
var shortCuts = []operation{opUnlock, opLock, opExtend}

// The kinds of key that accompany a lock key.
const (
	// Each layout has its own queues, since they go with its partitions.
	queueKey        = "}:waiters:"
	shardedQueueKey = "}:slot-waiters:"
	partitionKey    = "}:waiting"
	tombstoneKey    = "}:gone:"
	recordKey       = "}:done:"
	valueKey        = "}:value:"
	foundKey        = "}:found:"
	counterKey      = "}:fence"
	endsKey         = "}:ends"
)

// companion names a key of our own in the given slot.
func (s *Store) companion(slot uint16, kind, name string) string {
	return s.namespace + "{" + slotTags()[slot] + kind + name
}

// counterOf names the fence counter for the locks of a slot.
func (s *Store) counterOf(slot uint16) string {
	if s.sharded {
		return s.companion(slot, counterKey, "")
	}
	return s.counter
}

// endsOf names the set of lua/eviction.lua for the locks of a slot.
func (s *Store) endsOf(slot uint16) string {
	if s.sharded {
		return s.companion(slot, endsKey, "")
	}
	return s.namespace + "ends"
}

// partitionKeyOf names the set of lua/partition.lua for the locks of a slot.
func (s *Store) partitionKeyOf(slot uint16) string {
	if s.sharded {
		return s.companion(slot, partitionKey, "")
	}
	return s.waiting
}

// newOp starts an operation whose first key is the lock's.
func (s *Store) newOp(name operation, key string) *op {
	lock := s.prefix + key
	o := s.newSlotOp(name, slotOf(lock))
	o.keys, o.needsEnds = append(o.keys, lock), true
	return o
}

// newSideOp starts an operation that touches only keys that accompany the lock's.
func (s *Store) newSideOp(name operation, key string) *op {
	return s.newSlotOp(name, slotOf(s.prefix+key))
}

func (s *Store) newSlotOp(name operation, slot uint16) *op {
	o := s.ops.Get().(*op)
	o.name, o.slot, o.keys, o.args = name, slot, o.keyRoom[:0], o.argRoom[:0]
	return o
}

func (s *Store) declare(o *op, kind, name string) {
	o.keys = append(o.keys, s.companion(o.slot, kind, name))
}

// declareQueue declares a key's queue, and the partition that goes with it.
func (s *Store) declareQueue(o *op, key string) {
	o.key, o.needsPartition = key, true
	s.declare(o, s.queueKind(), key)
}

func (s *Store) queueKind() string {
	if s.sharded {
		return shardedQueueKey
	}
	return queueKey
}

// declareRecord declares the keys of lua/once.lua.
func (s *Store) declareRecord(o *op, key string) {
	s.declare(o, recordKey, key)
	s.declare(o, valueKey, key)
	s.declare(o, foundKey, key)
}

// complete sends an operation until the script has finished it. A script stops after a
// bounded amount of work, so that it does not hold up the server's other clients.
func (s *Store) complete(ctx context.Context, build func() *op) outcome {
	for {
		if out := s.do(ctx, build()); !out.unfinished() {
			return out
		}
	}
}

// order sorts a batch into runs that a short cut can settle together, and puts last the
// operations that need a script each. They are all concurrent, so any order is correct.
func order(ops []*op) {
	if len(ops) == 1 {
		return
	}
	sorted := make([]*op, 0, maxPerScript)
	for _, name := range shortCuts {
		for _, o := range ops {
			if o.name == name {
				sorted = append(sorted, o)
			}
		}
	}
	for _, alone := range [...]bool{false, true} {
		for _, o := range ops {
			if o.alone == alone && !slices.Contains(shortCuts, o.name) {
				sorted = append(sorted, o)
			}
		}
	}
	copy(ops, sorted)
}

// command packs operations, of one slot if the store is sharded, into one
// script call.
func (s *Store) command(ops script, withSource bool) Command {
	// Unsharded, the counter always comes first, so that a proxy that routes by
	// the first key sends everything to one place.
	fenced, needsPartition, size := !s.sharded, false, 11
	for _, o := range ops {
		fenced, needsPartition = fenced || o.fenced, needsPartition || o.needsPartition
		size += len(o.keys) + len(o.args)
	}
	isMain, slot := ops.program() == mainProgram, ops[0].slot
	clock, delay, keepsEnds := "", "", false
	if isMain {
		delay, keepsEnds = s.delayArgument(ops, fenced)
	}

	const keyIndex = 3
	args := append(ops.program().call(withSource, size), "")
	if fenced || keepsEnds {
		args, clock = append(args, s.counterOf(slot)), decimal(time.Now().UnixMicro())
	}
	if keepsEnds {
		args = append(args, s.endsOf(slot))
	}
	for _, o := range ops {
		args = append(args, o.keys...)
	}
	if needsPartition {
		args = append(args, s.partitionKeyOf(slot))
	}
	args[keyIndex-1] = strconv.Itoa(len(args) - keyIndex)

	if isMain {
		args = append(args, s.namespace, clock, plan(ops), delay)
	}
	for _, o := range ops {
		args = append(args, o.args...)
	}
	if needsPartition {
		args = append(args, decimal(1+rand.Int64N(maxEpoch)))
	}
	return Command{Args: args, KeyIndex: keyIndex}
}

// plan describes operations as lua/batch.lua expects.
func plan(ops []*op) string {
	text, first := make([]byte, 0, 128), 0
	if len(ops) > 1 && slices.ContainsFunc(ops, func(o *op) bool { return o.name == opLock || o.name == opAcquire }) {
		text = append(text, "checkMemory 0 0 0 "...)
	}
	for i, o := range ops {
		if i+1 < len(ops) && o.isLike(ops[i+1]) {
			continue
		}
		text = append(append(text, o.name...), ' ')
		text = strconv.AppendInt(text, int64(i+1-first), 10)
		text = append(text, ' ', '0'+byte(len(o.keys)), ' ', '0'+byte(len(o.args)), ' ')
		first = i + 1
	}
	return string(text)
}

func (o *op) isLike(other *op) bool {
	return o.name == other.name && len(o.keys) == len(other.keys) && len(o.args) == len(other.args)
}

func decimal(n int64) string { return strconv.FormatInt(n, 10) }

// ceilMillis rounds up, so that nothing ends early.
func ceilMillis(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }

func millis(d time.Duration) string { return decimal(ceilMillis(d)) }
