package simulation

import (
	"fmt"
	"hash/fnv"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/locker/locker/backend"
)

const (
	ms     = time.Millisecond
	second = time.Second
	never  = time.Duration(math.MaxInt64 / 2)
)

// span is a stretch of a run. All times count from the run's start.
type span struct{ from, to time.Duration }

func (s span) has(t time.Duration) bool { return s.from <= t && t < s.to }
func (s span) overlaps(o span) bool     { return s.from < o.to && o.from < s.to }
func (s span) length() time.Duration    { return s.to - s.from }

// plan is all that is decided before a run starts.
type plan struct {
	seed    uint64
	nodes   int           // more than one make a quorum
	latency time.Duration // the longest that a healthy message takes
	jitter  time.Duration // how much less it may take
	clients []client
	jobs    []job
	faults  []fault
}

// client says what a client's backend offers, and how the client is set up.
type client struct {
	queue   queueing
	noBatch bool
	turn    time.Duration // of the local hand-off
}

type queueing string

const (
	heartbeats queueing = "heartbeats"
	polls      queueing = "polled heartbeats" // Listen delivers nothing, and heartbeats say so
	rechecks   queueing = "no heartbeats"
	noQueue    queueing = "no queue"
)

// job is a caller. It makes one call, or calls again and again until some time.
type job struct {
	client      int
	at, until   time.Duration
	method      method
	keys        []string // sorted
	mode        backend.Mode
	weight      int
	ttl, hold   time.Duration
	patience    time.Duration // 0 is no limit
	yields      bool          // it unlocks early if its lock is wanted
	fingerprint string
}

type method string

const (
	lock    method = "Lock"
	tryLock method = "TryLock"
	lockAll method = "LockAll"
	lockAny method = "LockAny"
	once    method = "OnceValue"
	result  method = "Result"
	byName  method = "byname.Lock"

	// These two run until the job's end. Each call of their function has the method term.
	worker    method = "shards.Run"
	candidate method = "RunWithRetry"
	term      method = "term"
)

func (j *job) exclusive() bool { return j.mode == backend.Mode{} }

// fault is something that goes wrong. One that takes no time has an empty span.
type fault struct {
	kind faultKind
	span
	client, node int    // or all
	key          string // for evict
}

const all = -1

type faultKind string

const (
	slow    faultKind = "slow"    // messages take up to slowDelay longer, and so overtake each other
	backlog faultKind = "backlog" // an acquire waits slowDelay behind more urgent requests
	deaf    faultKind = "deaf"    // wake-ups are dropped
	lossy   faultKind = "lossy"   // messages are dropped, repeated, or up to lateDelay late
	cut     faultKind = "cut"     // no message gets through
	kill    faultKind = "kill"    // the client stops for good
	pause   faultKind = "pause"   // the store runs its requests only afterwards
	evict   faultKind = "evict"   // the store loses a key's holders
	restart faultKind = "restart" // the store pauses, and then has lost everything

	slowDelay = 150 * ms
	lateDelay = 4 * second
)

// harsh reports whether the fault may cost anyone a lock or a place.
func (f fault) harsh() bool { return f.kind != slow && f.kind != backlog && f.kind != deaf }

func (f fault) hits(client int) bool { return f.client == all || f.client == client }

// effect lasts until the fault's last message has arrived, and every client has had
// time for a timeout, a backoff and a heartbeat.
func (f fault) effect() span {
	const recovery = 4 * second
	if f.kind == lossy {
		return span{f.from, f.to + lateDelay + recovery}
	}
	return span{f.from, f.to + recovery}
}

func (p *plan) anyFault(match func(fault) bool) bool { return slices.ContainsFunc(p.faults, match) }

func (p *plan) keys() (keys []string) {
	for _, j := range p.jobs {
		keys = append(keys, j.keys...)
		if j.method == worker {
			keys = append(keys, groupKey)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

func (p *plan) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "  %d callers, %d keys, %d nodes, latency %v to %v\n", len(p.jobs), len(p.keys()), p.nodes, p.latency-p.jitter, p.latency)
	for i, c := range p.clients {
		if i == 0 || c != p.clients[i-1] {
			fmt.Fprintf(&b, "  from client %d: %+v\n", i, struct{ Queue, Batch, Turn any }{c.queue, !c.noBatch, c.turn})
		}
	}
	for _, f := range p.faults {
		fmt.Fprintf(&b, "  %s %s %s", stamp(f.from), f.kind, f.key)
		if f.client != all {
			fmt.Fprintf(&b, "client %d", f.client)
		}
		if f.node != all {
			fmt.Fprintf(&b, " at node %d", f.node)
		}
		if f.from < f.to && f.to < never {
			fmt.Fprintf(&b, " until %s", stamp(f.to))
		}
		b.WriteByte('\n')
	}
	return b.String()
}

func stamp(t time.Duration) string { return fmt.Sprintf("%.4fs", t.Seconds()) }

// dice make decisions that depend only on a seed and on what they are about.
type dice struct{ *rand.Rand }

func newDice(seed uint64, about ...any) dice {
	h := fnv.New64a()
	fmt.Fprintln(h, about...)
	return dice{rand.New(rand.NewPCG(seed, h.Sum64()))}
}

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d dice) count(least, most int) int { return least + d.IntN(most-least+1) }

// between is exact to the nanosecond, so that two events seldom share an instant.
func (d dice) between(least, most time.Duration) time.Duration {
	return least + time.Duration(d.Int64N(int64(most-least)+1))
}

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }
