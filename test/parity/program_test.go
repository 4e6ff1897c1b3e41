package parity

import (
	"context"
	"fmt"
	"time"

	"pgregory.net/rapid"

	"github.com/locker/locker/backend"
)

const ms = time.Millisecond

var (
	keys      = []string{"a", "{b} \n%"}
	addresses = []string{"north", "south"}
	modes     = []backend.Mode{{}, {Shared: true}, {Permits: 2}, {Permits: 1}, {Permits: 3}, {Permits: 4}}
	metadata  = []string{"", "host:1", "a b\n%20:\x00\xff"}
)

// A timing is the durations that a program may use.
type timing struct{ leases, pauses []time.Duration }

var (
	// These fall on, and next to, the ends of leases, places and tombstones.
	// They are even, since Redis makes a claim of 1 ms last 2, as the contract allows.
	fakeTime = timing{
		leases: []time.Duration{10_000 * ms, 3000 * ms, 2998 * ms, 1000 * ms, 10 * ms, time.Minute},
		pauses: []time.Duration{1000 * ms, 500 * ms, 10 * ms, 2 * ms, 998 * ms, 2000 * ms, 2998 * ms, 3000 * ms, 30_000 * ms},
	}
	// Nothing lapses within realTimeLimit, though one lease is shorter than a claim.
	realTime = timing{leases: []time.Duration{time.Minute, 2900 * ms, time.Hour}}
)

const realTimeLimit = 2 * time.Second

// A step is one operation on a key. Each side runs it for itself, since fences
// and versions are a backend's own.
type step struct {
	text  string
	key   string
	kind  string        // if coverage is to count its successes
	pause time.Duration // the time that passes first
	run   func(context.Context, *side) (backend.AcquireResult, error)
}

// GoString is what rapid prints of a failing program.
func (s step) GoString() string { return fmt.Sprintf("\n\tafter %v: %s", s.pause, s.text) }

// An author draws the steps of one program.
type author struct {
	*rapid.T
	timing
	steps   []step
	tokens  []backend.AcquireRequest // the latest request of each
	bidders []int                    // the tokens that may acquire: those not made by a transfer
}

func programs(tm timing) *rapid.Generator[[]step] {
	return rapid.Custom(func(t *rapid.T) []step {
		a := &author{T: t, timing: tm}
		a.steps = append(a.steps, a.arrive())
		kinds := []func() step{
			a.arrive, a.release, a.askAgain, a.arrive, a.release, a.askAgain, a.arrive, a.release, a.askAgain,
			a.resend, a.extend, a.transfer, a.evict, a.breakFence, a.downgrade, a.reserve, a.forget,
		}
		for range rapid.IntRange(0, 7).Draw(t, "") + 8*rapid.IntRange(0, 7).Draw(t, "") {
			s := pick(a, kinds)()
			if s.pause = 0; len(a.pauses) > 0 && a.oneIn(4) {
				s.pause = pick(a, a.pauses)
			}
			a.steps = append(a.steps, s)
		}
		return a.steps
	})
}

func pick[T any](a *author, items []T) T { return items[rapid.IntRange(0, len(items)-1).Draw(a.T, "")] }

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
		req.Place.Address = pick(a, addresses)
	}
	a.bidders, a.tokens = append(a.bidders, len(a.tokens)), append(a.tokens, req)
	return a.acquire(len(a.tokens) - 1)
}

func (a *author) askAgain() step { return a.acquire(recent(a, a.bidders)) }

func (a *author) acquire(token int) step {
	if a.tokens[token].Place.Address != "" {
		a.tokens[token].Place.Attempt++
		a.tokens[token].Place.Purpose = pick(a, []backend.Purpose{backend.Arrive, backend.KeepAlive, backend.Collect})
	}
	req := a.tokens[token]
	req.TTL = pick(a, a.leases)
	floor := a.oneIn(8)
	text := fmt.Sprintf("%#v, with a floor: %v", req, floor)
	return step{text: text, key: req.Key, run: func(ctx context.Context, s *side) (backend.AcquireResult, error) {
		req := req
		if floor {
			req.MinFence = s.floor(text)
		}
		return s.Acquire(ctx, req)
	}}
}

// resend repeats any recent request, late and out of order.
func (a *author) resend() step { return recent(a, a.steps) }

func status(text, key string, run func(context.Context, *side) error) step {
	return step{text: text, key: key, run: func(ctx context.Context, s *side) (backend.AcquireResult, error) {
		return backend.AcquireResult{}, run(ctx, s)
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

func (a *author) release() step {
	token := recent(a, a.tokens)
	req := backend.ReleaseRequest{Key: token.Key, Token: token.Token, Tombstone: a.oneIn(4), Linger: a.maybeLease(8)}
	if token.Once {
		if req.Remember = a.maybeLease(2); req.Remember > 0 {
			req.Value = pick(a, metadata)
		}
	}
	return status(fmt.Sprintf("%#v", req), req.Key, func(ctx context.Context, s *side) error { return s.Release(ctx, req) })
}

func (a *author) transfer() step {
	from := recent(a, a.tokens)
	if from.Weight > 1 || from.Resizable {
		return a.extend() // a client does not detach these
	}
	req := backend.TransferRequest{
		Key: from.Key, From: from.Token, To: a.newToken(), TTL: pick(a, a.leases), Metadata: pick(a, metadata),
	}
	from.Token = req.To
	a.tokens = append(a.tokens, from)
	return step{text: fmt.Sprintf("%#v", req), key: req.Key, kind: "a transfer", run: func(ctx context.Context, s *side) (backend.AcquireResult, error) {
		fence, err := s.Features().Transfer(ctx, req)
		return backend.AcquireResult{Fence: fence}, err
	}}
}

// seen picks a recent step, for what Inspect saw after it.
func (a *author) seen() (index int, key string) {
	index = max(0, len(a.steps)-rapid.IntRange(1, 4).Draw(a.T, ""))
	return index, a.steps[index].key
}

func (a *author) evict() step {
	seen, key := a.seen()
	return status(fmt.Sprintf("Break what step %d left", seen), key, func(ctx context.Context, s *side) error {
		return s.Features().Break(ctx, backend.BreakRequest{Key: key, Version: s.states[seen].Version})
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
	token, rank := recent(a, a.tokens), rapid.IntRange(0, 2).Draw(a.T, "")
	text := fmt.Sprintf("Downgrade %s, with fence %d from the last", token.Token, rank)
	return step{text: text, key: token.Key, kind: "a downgrade", run: func(ctx context.Context, s *side) (backend.AcquireResult, error) {
		req := backend.DowngradeRequest{Key: token.Key, Token: token.Token, Fence: s.fence(token.Key, rank)}
		return backend.AcquireResult{}, s.Features().Downgrade(ctx, req)
	}}
}

// reserve may go on to adopt a fence. How many there are to spare is a backend's
// own affair, so it first makes room with a grant of another key.
func (a *author) reserve() step {
	token, rank, adopts := recent(a, a.tokens), rapid.IntRange(0, 2).Draw(a.T, ""), a.oneIn(2)
	text := fmt.Sprintf("Reserve for %s, with fence %d from the last; adopt: %v", token.Token, rank, adopts)
	return step{text: text, key: token.Key, kind: "a reservation", run: func(ctx context.Context, s *side) (backend.AcquireResult, error) {
		if _, err := s.Acquire(ctx, backend.AcquireRequest{Key: fmt.Sprint("spare", len(s.states)), Token: "t", TTL: time.Minute}); err != nil {
			return backend.AcquireResult{}, err
		}
		req := backend.ReserveRequest{Key: token.Key, Token: token.Token, Fence: s.fence(token.Key, rank)}
		last, err := s.Features().Reserve(ctx, req)
		if err == nil && adopts {
			req.Adopt = last
			_, err = s.Features().Reserve(ctx, req)
		}
		return backend.AcquireResult{}, err
	}}
}
