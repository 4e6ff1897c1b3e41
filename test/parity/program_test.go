package parity

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"pgregory.net/rapid"

	"github.com/locker/locker/backend"
)

const (
	ms       = time.Millisecond
	maxSteps = 80
	// maxTime keeps a program clear of AddressMemory, which is only an upper bound.
	maxTime = backend.AddressMemory - 10*time.Second
)

var (
	keys      = []string{"a", "{b} \n%"}
	addresses = []string{"north", "south", "west"}
	modes     = []backend.Mode{{}, {Shared: true}, {Permits: 2}, {Permits: 1}, {Permits: 3}, {Permits: 4}}
	metadata  = []string{"", "host:1", "a b\n%20:\x00\xff"}
	prints    = []string{"", strings.Repeat("0f", 32), strings.Repeat("1", 64)}
)

// A timing says how a program may use time.
type timing struct {
	leases []time.Duration
	passes bool
}

// All durations are even, since Redis makes a lease of 1 ms last 2, as the contract allows.
var (
	fakeTime = timing{passes: true, leases: []time.Duration{10_000 * ms, 3000 * ms, 2998 * ms, 1000 * ms, 10 * ms, time.Minute, 4000 * ms}}
	// Time changes no answer within realTimeLimit, though one lease is shorter than a claim.
	realTime = timing{leases: []time.Duration{time.Minute, 2900 * ms, time.Hour}}

	// thresholds are the times after a step at which the machine's answers may change:
	// a heartbeat's interval, a silence, the life of an address, the looks at a queue, a
	// heartbeat before a lapse, and the ends of leases, records and tombstones.
	thresholds = []time.Duration{1000 * ms, 1500 * ms, 3000 * ms, 2000 * ms, 250 * ms, 4000 * ms, 10 * ms, 9000 * ms, 10_000 * ms, 30_000 * ms}
)

const realTimeLimit = 1400 * ms

// A program is what both sides run.
type program struct {
	steps   []step
	keyOf   map[string]string // by token
	watched bool
	// keyCounters says that the store has a fence counter for each key. A floor on one key
	// then does not raise the others, so a step cannot reuse a floor once a higher one is
	// set.
	keyCounters bool
}

// GoString is what rapid prints of a failing program.
func (p program) GoString() string {
	var b strings.Builder
	fmt.Fprint(&b, "watched: ", p.watched)
	for i, st := range p.steps {
		fmt.Fprintf(&b, "\n\t%d, at %v: %s", i, st.at, st.text)
	}
	return b.String()
}

// A step is one operation. Each side runs it for itself, since fences, versions and
// wake-ups are a backend's own.
type step struct {
	text    string
	kind    kind
	key     string        // unless it is a heartbeat
	address string        // of its place or heartbeat
	pause   time.Duration // the time that passes first
	at      time.Duration // since the program began
	run     func(context.Context, *side) (answer, error)
}

// kind tells apart the steps that coverage counts.
type kind int

const (
	other kind = iota
	acquisition
	lateCopy
	heartbeat
	transfer
	downgrade
	reservation
)

// An answer is the result of any kind of step.
type answer struct {
	backend.AcquireResult
	received int
	brought  []backend.Wake
	more     bool
}

// An author draws the steps of one program.
type author struct {
	*rapid.T
	timing
	steps   []step
	now     time.Duration
	tokens  []backend.AcquireRequest // the latest request of each
	bidders []int                    // the tokens that may acquire: those not made by a transfer
	earlier []step                   // requests for a place that have been repeated since
	latest  map[int]step             // the request of each token
	oldest  int                      // the first token that releaseOldest has not released
	beats   map[string]int64         // by address; 0 if it sends no heartbeats
}

func programs(tm timing) *rapid.Generator[program] {
	return rapid.Custom(func(t *rapid.T) program {
		a := &author{T: t, timing: tm, latest: map[int]step{}, beats: map[string]int64{addresses[0]: 1}}
		for i, address := range addresses[1:] {
			if !a.oneIn(4 - 2*i) {
				a.beats[address] = pick(a, []int64{1, 1 << 52})
			}
		}
		a.add(a.arrive(), 0)
		kinds := []func() step{
			a.resend, a.lateCopy, a.extend, a.transfer, a.evict, a.breakFence, a.downgrade, a.reserve, a.forget, a.keepUp,
			a.release, a.release, a.releaseOldest, a.releaseOldest, a.heartbeat, a.heartbeat, a.heartbeat, a.lateCopy,
		}
		kinds = append(kinds, slices.Repeat([]func() step{a.arrive, a.arrive, a.askAgain}, 4)...)
		if a.oneIn(3) { // scenes clear the key, so most programs do without
			kinds = append(kinds, slices.Repeat([]func() step{a.lineUp, a.silence, a.lineUp, a.silence, a.comeBack}, 3)...)
		}
		for n := evenly(a, []int{8, 24, 40, 56}); len(a.steps) < n; {
			st := evenly(a, kinds)()
			a.add(st, cmp.Or(st.pause, a.pause()))
		}
		p := program{steps: a.steps, keyOf: map[string]string{}, watched: a.oneIn(2)}
		for _, req := range a.tokens {
			p.keyOf[req.Token] = req.Key
		}
		return p
	})
}

func (a *author) add(st step, pause time.Duration) {
	if !a.passes || a.now+pause > maxTime {
		pause = 0
	}
	a.now += pause
	st.pause, st.at = pause, a.now
	a.steps = append(a.steps, st)
}

// pause returns the time that passes before a step, which is mostly 0. Otherwise it ends on
// or beside a threshold, counted from a recent step.
func (a *author) pause() time.Duration {
	if !a.passes || !a.oneIn(3) {
		return 0
	}
	end := recent(a, a.steps).at + a.around(pick(a, thresholds))
	return max(0, end-a.now)
}

func (a *author) around(d time.Duration) time.Duration {
	return d + evenly(a, []time.Duration{0, 2 * ms, -2 * ms, 0})
}

func pick[T any](a *author, items []T) T { return items[rapid.IntRange(0, len(items)-1).Draw(a.T, "")] }

// evenly is pick without rapid's liking for the first few items.
func evenly[T any](a *author, items []T) T {
	n := 0
	for range 8 {
		if n *= 2; rapid.Bool().Draw(a.T, "") {
			n++
		}
	}
	return items[n%len(items)]
}

// recent picks one of the last few items.
func recent[T any](a *author, items []T) T { return pick(a, items[max(0, len(items)-6):]) }

func (a *author) oneIn(n int) bool { return rapid.IntRange(1, n).Draw(a.T, "") == n }

func (a *author) maybeLease(oneIn int) time.Duration {
	if a.oneIn(oneIn) {
		return pick(a, a.leases)
	}
	return 0
}

func (a *author) newToken() string { return fmt.Sprint("t", len(a.tokens)) }

// arrive mostly follows the last token's key and mode, so that holders meet.
func (a *author) arrive() step {
	req := backend.AcquireRequest{Key: keys[0], Token: a.newToken(), Metadata: pick(a, metadata)}
	if len(a.tokens) > 0 {
		last := a.tokens[len(a.tokens)-1]
		req.Key, req.Mode = last.Key, last.Mode
	}
	if a.oneIn(10) {
		req.Key = pick(a, keys)
	}
	if a.oneIn(2) {
		req.Mode = pick(a, modes)
	}
	req.Once = req.Mode == backend.Mode{} && a.oneIn(2)
	req.WantValue = req.Once && !a.oneIn(3)
	if req.Mode.Permits > 0 {
		req.Resizable = a.oneIn(2)
		if a.oneIn(2) {
			req.Weight = rapid.IntRange(1, req.Mode.Permits).Draw(a.T, "")
		}
	}
	if !a.oneIn(4) {
		req.Place.Address, req.Place.AskFirst = pick(a, addresses), a.oneIn(5)
	}
	return a.bid(req)
}

// bid sends the first request of a new token.
func (a *author) bid(req backend.AcquireRequest) step {
	a.bidders, a.tokens = append(a.bidders, len(a.tokens)), append(a.tokens, req)
	return a.acquire(len(a.tokens) - 1)
}

func (a *author) askAgain() step { return a.acquire(recent(a, a.bidders)) }

func (a *author) acquire(token int) step {
	if place := &a.tokens[token].Place; place.Address != "" {
		if place.Attempt > 0 {
			a.earlier = append(a.earlier, a.latest[token])
		}
		place.Attempt++
		place.Beat = a.beats[place.Address]
		place.Purpose = pick(a, []backend.Purpose{backend.Arrive, backend.KeepAlive, backend.Collect})
	}
	req := a.tokens[token]
	req.TTL = pick(a, a.leases)
	floor := a.oneIn(8)
	text := fmt.Sprintf("%#v, with a floor: %v", req, floor)
	run := func(ctx context.Context, s *side) (answer, error) {
		req := req
		if floor {
			req.MinFence = s.floor(text)
		}
		if s.asksFirst && req.Place.Address != "" {
			req.Place.AskFirst = true
		}
		res, err := s.Acquire(ctx, req)
		return answer{AcquireResult: res}, err
	}
	a.latest[token] = step{text: text, kind: acquisition, key: req.Key, address: req.Place.Address, run: run}
	return a.latest[token]
}

// resend repeats any recent request, late and out of order.
func (a *author) resend() step {
	st := recent(a, a.steps)
	st.pause = 0
	return st
}

// lateCopy repeats a request for a place that one with a higher Attempt has overtaken.
func (a *author) lateCopy() step {
	if len(a.earlier) == 0 {
		return a.askAgain()
	}
	st := recent(a, a.earlier)
	st.kind = lateCopy
	return st
}

func (a *author) heartbeat() step { return a.heartbeatOf(a.beating()) }

// beating picks an address that sends heartbeats.
func (a *author) beating() string {
	return pick(a, slices.DeleteFunc(slices.Clone(addresses), func(address string) bool { return a.beats[address] == 0 }))
}

// heartbeatOf may report as received what one of the address's heartbeats brought.
func (a *author) heartbeatOf(address string) step {
	if !a.oneIn(6) {
		a.beats[address]++
	}
	req := backend.HeartbeatRequest{Address: address, Beat: a.beats[address]}
	text := fmt.Sprintf("Heartbeat %d of %s", req.Beat, address)
	var own []int // latest first
	for i, st := range slices.Backward(a.steps) {
		if st.kind == heartbeat && st.address == address {
			own = append(own, i)
		}
	}
	receives := -1
	if len(own) > 0 && !a.oneIn(3) {
		receives = pick(a, own[:min(len(own), 3)])
		text += fmt.Sprintf(", which has received what step %d brought", receives)
	}
	return step{text: text, kind: heartbeat, address: address, run: func(ctx context.Context, s *side) (answer, error) {
		req := req
		if receives >= 0 {
			req.Received = slices.Clone(s.brought[receives])
		}
		ans, failure := answer{received: len(req.Received)}, make(chan error, 1)
		s.Features().QueueHeartbeat(ctx, []backend.HeartbeatRequest{req}, func(_ int, res backend.HeartbeatResult, err error) {
			ans.Epoch, ans.brought, ans.more = res.Epoch, res.Wakes, res.More
			failure <- err
		})
		err := await(s.t, failure, "the heartbeat's result")
		return ans, err
	}}
}

func status(text, key string, run func(context.Context, *side) error) step {
	return step{text: text, key: key, run: func(ctx context.Context, s *side) (answer, error) {
		return answer{}, run(ctx, s)
	}}
}

func (a *author) extend() step {
	token, rank := recent(a, a.tokens), rapid.IntRange(0, 3).Draw(a.T, "")
	req := backend.ExtendRequest{Key: token.Key, Token: token.Token, TTL: pick(a, a.leases)}
	text := fmt.Sprintf("%#v, with fence %d from the last", req, rank)
	return status(text, req.Key, func(ctx context.Context, s *side) error {
		req := req
		req.Fence = s.fence(req.Key, rank)
		return s.Extend(ctx, req)
	})
}

func (a *author) release() step { return a.releaseOf(recent(a, a.tokens)) }

// releaseOldest releases tokens in order of arrival, so it often finds the holder.
func (a *author) releaseOldest() step {
	if a.oldest == len(a.tokens) {
		return a.release()
	}
	a.oldest++
	return a.releaseOf(a.tokens[a.oldest-1])
}

func (a *author) releaseOf(token backend.AcquireRequest) step {
	req := backend.ReleaseRequest{Key: token.Key, Token: token.Token, Tombstone: a.oneIn(4), Linger: a.maybeLease(8)}
	if token.Once {
		if req.Remember = a.maybeLease(2); req.Remember > 0 {
			req.Value, req.Fingerprint = pick(a, metadata), pick(a, prints)
		}
	}
	return status(fmt.Sprintf("%#v", req), req.Key, func(ctx context.Context, s *side) error { return s.Release(ctx, req) })
}

func (a *author) transfer() step { return a.transferOf(recent(a, a.tokens)) }

func (a *author) transferOf(from backend.AcquireRequest) step {
	if from.Weight > 1 || from.Resizable {
		return a.extend() // a client does not detach these
	}
	req := backend.TransferRequest{
		Key: from.Key, From: from.Token, To: a.newToken(), TTL: pick(a, a.leases), Metadata: pick(a, metadata),
	}
	from.Token = req.To
	a.tokens = append(a.tokens, from)
	return step{text: fmt.Sprintf("%#v", req), key: req.Key, kind: transfer, run: func(ctx context.Context, s *side) (answer, error) {
		fence, err := s.Features().Transfer(ctx, req)
		return answer{AcquireResult: backend.AcquireResult{Fence: fence}}, err
	}}
}

// seen picks a recent step on a key, for what Inspect saw after it.
func (a *author) seen() (index int, key string) {
	index = max(0, len(a.steps)-rapid.IntRange(1, 4).Draw(a.T, ""))
	for a.steps[index].kind == heartbeat {
		index-- // the first step is never one
	}
	return index, a.steps[index].key
}

func (a *author) evict() step {
	seen, key := a.seen()
	return status(fmt.Sprintf("Break what step %d left", seen), key, func(ctx context.Context, s *side) error {
		return s.Features().Break(ctx, backend.BreakRequest{Key: key, Version: s.states[seen].Version})
	})
}

// breakAll breaks whoever holds the key when the step runs.
func (a *author) breakAll(key string) step {
	return status(fmt.Sprintf("Break the holders of %q", key), key, func(ctx context.Context, s *side) error {
		state, err := s.Features().Inspect(ctx, backend.InspectRequest{Key: key})
		if err != nil || len(state.Holders) == 0 {
			return err
		}
		return s.Features().Break(ctx, backend.BreakRequest{Key: key, Version: state.Version})
	})
}

func (a *author) forget() step {
	seen, key := a.seen()
	return status(fmt.Sprintf("Forget what step %d left", seen), key, func(ctx context.Context, s *side) error {
		return s.Features().Forget(ctx, backend.ForgetRequest{Key: key, Record: s.states[seen].Record})
	})
}

func (a *author) breakFence() step {
	key, rank := recent(a, a.tokens).Key, rapid.IntRange(1, 3).Draw(a.T, "")
	return status(fmt.Sprintf("Break fence %d from the last of %q", rank, key), key, func(ctx context.Context, s *side) error {
		return s.Features().BreakFence(ctx, backend.BreakFenceRequest{Key: key, Fence: max(s.fence(key, rank), 1)})
	})
}

func (a *author) downgrade() step {
	return a.downgradeOf(recent(a, a.tokens), rapid.IntRange(0, 2).Draw(a.T, ""))
}

func (a *author) downgradeOf(token backend.AcquireRequest, rank int) step {
	text := fmt.Sprintf("Downgrade %s, with fence %d from the last", token.Token, rank)
	return step{text: text, key: token.Key, kind: downgrade, run: func(ctx context.Context, s *side) (answer, error) {
		req := backend.DowngradeRequest{Key: token.Key, Token: token.Token, Fence: s.fence(token.Key, rank)}
		return answer{}, s.Features().Downgrade(ctx, req)
	}}
}

// reserve calls Reserve, and may go on to adopt a fence. Backends differ in how many fences
// they have to spare, so it first makes room with a grant of another key.
func (a *author) reserve() step {
	token, rank, adopts := recent(a, a.tokens), rapid.IntRange(0, 2).Draw(a.T, ""), a.oneIn(2)
	text := fmt.Sprintf("Reserve for %s, with fence %d from the last; adopt: %v", token.Token, rank, adopts)
	return step{text: text, key: token.Key, kind: reservation, run: func(ctx context.Context, s *side) (answer, error) {
		if _, err := s.Acquire(ctx, backend.AcquireRequest{Key: fmt.Sprint("spare", len(s.states)), Token: "t", TTL: time.Minute}); err != nil {
			return answer{}, err
		}
		req := backend.ReserveRequest{Key: token.Key, Token: token.Token, Fence: s.fence(token.Key, rank)}
		last, err := s.Features().Reserve(ctx, req)
		if err == nil && adopts {
			req.Adopt = last
			_, err = s.Features().Reserve(ctx, req)
		}
		return answer{}, err
	}}
}
