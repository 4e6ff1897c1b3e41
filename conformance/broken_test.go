package conformance

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/memory"
)

type (
	acquireRequest = backend.AcquireRequest
	acquireResult  = backend.AcquireResult
	extendRequest  = backend.ExtendRequest
	releaseRequest = backend.ReleaseRequest
)

// broken is the memory backend with operations that a flaw can replace.
type broken struct {
	sound    *memory.Backend
	features backend.Features
	acquire  func(context.Context, acquireRequest) (acquireResult, error)
	extend   func(context.Context, extendRequest) error
	release  func(context.Context, releaseRequest) error

	owners sync.Map // key to the token that was last granted it
}

func newBroken(flaw func(*broken)) *broken {
	m := memory.New()
	b := &broken{sound: m, features: m.Features(), acquire: m.Acquire, extend: m.Extend, release: m.Release}
	flaw(b)
	return b
}

func (b *broken) Features() backend.Features                          { return b.features }
func (b *broken) Extend(ctx context.Context, r extendRequest) error   { return b.extend(ctx, r) }
func (b *broken) Release(ctx context.Context, r releaseRequest) error { return b.release(ctx, r) }

func (b *broken) Acquire(ctx context.Context, r acquireRequest) (acquireResult, error) {
	res, err := b.acquire(ctx, r)
	if res.Outcome == backend.Granted {
		b.owners.Store(r.Key, r.Token)
	}
	return res, err
}

func (b *broken) owner(key string) string {
	token, _ := b.owners.LoadOrStore(key, "nobody")
	return token.(string)
}

func (b *broken) state(ctx context.Context, key string) backend.State {
	s, _ := b.sound.Features().Inspect(ctx, backend.InspectRequest{Key: key})
	return s
}

// before changes each request on its way to an operation.
func before[Req, Res any](op *func(context.Context, Req) (Res, error), change func(*Req)) {
	sound := *op
	*op = func(ctx context.Context, r Req) (Res, error) {
		change(&r)
		return sound(ctx, r)
	}
}

// after changes each result on its way back.
func after[Req, Res any](op *func(context.Context, Req) (Res, error), change func(Req, *Res)) {
	sound := *op
	*op = func(ctx context.Context, r Req) (Res, error) {
		res, err := sound(ctx, r)
		change(r, &res)
		return res, err
	}
}

func acquiring(change func(*acquireRequest)) func(*broken) {
	return func(b *broken) { before(&b.acquire, change) }
}

func releasing(change func(*releaseRequest)) func(*broken) {
	return func(b *broken) {
		b.release = func(ctx context.Context, r releaseRequest) error {
			change(&r)
			return b.sound.Release(ctx, r)
		}
	}
}

func transferring(change func(*backend.TransferRequest)) func(*broken) {
	return func(b *broken) { before(&b.features.Transfer, change) }
}

func inspecting(change func(*backend.State)) func(*broken) {
	return func(b *broken) {
		after(&b.features.Inspect, func(_ backend.InspectRequest, s *backend.State) { change(s) })
	}
}

// waking changes each wake-up, or drops it.
func waking(change func(*backend.Wake) (keep bool)) func(*broken) {
	return func(b *broken) {
		b.features.Listen = func(ctx context.Context, address string, deliver func(backend.Wake)) {
			b.sound.Features().Listen(ctx, address, func(w backend.Wake) {
				if change(&w) {
					deliver(w)
				}
			})
		}
	}
}

// flaws are the mistakes that the suite must catch, and the rules that must.
var flaws = []struct {
	name     string
	caughtBy string
	apply    func(*broken)
}{
	{"grants everyone", "Exclusive ClientExcludes ClientLockAll", acquiring(func(r *acquireRequest) { r.Mode = shared })},
	{"checks and sets in two steps", "AcquireIsAtomic", func(b *broken) {
		b.acquire = func(ctx context.Context, r acquireRequest) (acquireResult, error) {
			if b.state(ctx, r.Key).Kind == backend.KindFree {
				time.Sleep(time.Millisecond)
				b.sound.Lose(r.Key)
			}
			return b.sound.Acquire(ctx, r)
		}
	}},
	{"never expires", "LeaseLapses", acquiring(func(r *acquireRequest) { r.TTL = maxTTL })},
	{"expires early", "LeaseLasts", acquiring(func(r *acquireRequest) { r.TTL /= 2 })},
	{"overflows 32 bits of milliseconds", "LongestTTL", acquiring(func(r *acquireRequest) {
		if r.TTL.Milliseconds() >= 1<<31 {
			r.TTL = 0
		}
	})},
	{"is busy against its own resent request", "AcquireResent", func(b *broken) {
		after(&b.acquire, func(r acquireRequest, res *acquireResult) {
			if b.owner(r.Key) == r.Token {
				*res = acquireResult{}
			}
		})
	}},
	{"does not extend on a resent request", "AcquireResentExtends", func(b *broken) {
		before(&b.acquire, func(r *acquireRequest) {
			if b.owner(r.Key) == r.Token {
				r.TTL = time.Millisecond
			}
		})
	}},
	{"only pretends to extend", "Extend ClientRenews", func(b *broken) {
		b.extend = func(context.Context, extendRequest) error { return nil }
	}},
	{"shortens on extend", "ExtendNeverShortens", func(b *broken) {
		b.extend = func(ctx context.Context, r extendRequest) error {
			if err := b.sound.Extend(ctx, r); err != nil {
				return err
			}
			b.sound.Lose(r.Key)
			_, err := b.sound.Acquire(ctx, acquireRequest{Key: r.Key, Token: r.Token, TTL: r.TTL})
			return err
		}
	}},
	{"extends without checking the owner", "ExtendChecksToken ConcurrentKeys", func(b *broken) {
		b.extend = func(ctx context.Context, r extendRequest) error {
			r.Token = b.owner(r.Key)
			return b.sound.Extend(ctx, r)
		}
	}},
	{"revives a lapsed lease", "ExtendNeverRevives", func(b *broken) {
		b.extend = func(ctx context.Context, r extendRequest) error {
			if b.owner(r.Key) != r.Token {
				return backend.ErrLost
			}
			_, err := b.sound.Acquire(ctx, acquireRequest{Key: r.Key, Token: r.Token, TTL: r.TTL})
			return err
		}
	}},
	{"only pretends to release", "Release ReleaseAfterLapse ReleaseLeavesQueue ClientWaitEnds", func(b *broken) {
		b.release = func(context.Context, releaseRequest) error { return nil }
	}},
	{"releases without checking the owner", "ReleaseChecksToken TombstoneIsHarmless", func(b *broken) {
		releasing(func(r *releaseRequest) { r.Token = b.owner(r.Key) })(b)
	}},

	{"cuts keys at 255 bytes", "Keys", renaming(func(key string) string { return key[:min(len(key), 255)] })},
	{"cuts keys at NUL", "Keys", renaming(func(key string) string { return strings.Split(key, "\x00")[0] })},
	{"ignores the case of keys", "Keys", renaming(strings.ToLower)},
	{"cuts tokens", "Tokens", acquiring(func(r *acquireRequest) { r.Token = r.Token[:26] })},
	{"puts the token in an error", "TokenIsSecret", func(b *broken) {
		b.release = func(ctx context.Context, r releaseRequest) error {
			if err := b.sound.Release(ctx, r); err != nil {
				return fmt.Errorf("token %s: %w", r.Token, err)
			}
			return nil
		}
	}},
	{"takes an ended context for a loss", "EndedContext", func(b *broken) {
		b.extend = func(ctx context.Context, r extendRequest) error {
			if b.sound.Extend(ctx, r) != nil {
				return backend.ErrLost
			}
			return nil
		}
	}},
	{"outstays its context", "EndedContext", func(b *broken) {
		b.acquire = func(ctx context.Context, r acquireRequest) (acquireResult, error) {
			if ctx.Err() != nil {
				time.Sleep(time.Minute)
			}
			return b.sound.Acquire(ctx, r)
		}
	}},
	{"declares Break without Inspect", "Features ClientRefusesUndeclared", func(b *broken) { b.features.Inspect = nil }},

	{"repeats a fence", "FenceRises FenceOutlivesLease ClientExcludes", func(b *broken) {
		after(&b.acquire, func(_ acquireRequest, res *acquireResult) { res.Fence = 1 })
		b.features.Listen = nil
	}},
	{"has fences that it does not declare", "FenceUndeclared", func(b *broken) { b.features.Fences = false }},
	{"ignores MinFence", "MinFence MinFenceRaisesGrant", acquiring(func(r *acquireRequest) { r.MinFence = 0 })},
	{"ignores tombstones", "Tombstone", releasing(func(r *releaseRequest) { r.Tombstone = false })},
	{"ignores Linger", "Linger LingerIsFinal ClientMinHold", releasing(func(r *releaseRequest) { r.Linger = 0 })},
	{"cuts metadata", "Metadata", acquiring(func(r *acquireRequest) { r.Metadata = r.Metadata[:min(len(r.Metadata), 255)] })},
	{"tells a holder's TTL in the wrong unit", "BusyHolder", func(b *broken) {
		after(&b.acquire, func(_ acquireRequest, res *acquireResult) { res.Holder.TTL /= 1000 })
	}},

	{"admits one reader", "Shared ClientShared QueueAdmitsTogether", acquiring(func(r *acquireRequest) { r.Mode.Shared = false })},
	{"gives holders one expiry", "SharedLeases PermitLeases", func(b *broken) {
		b.acquire = func(ctx context.Context, r acquireRequest) (acquireResult, error) {
			r.TTL = max(r.TTL, b.state(ctx, r.Key).TTL)
			return b.sound.Acquire(ctx, r)
		}
	}},
	{"has a permit too many", "Permits PermitsAreAtomic ClientPermits", acquiring(func(r *acquireRequest) {
		if r.Mode.Permits > 0 {
			r.Mode.Permits++
		}
	})},
	{"takes permits for readers", "PermitsMustAgree ModesExclude", acquiring(func(r *acquireRequest) {
		if r.Mode.Permits > 0 {
			r.Mode = shared
		}
	})},

	{"remembers nothing", "Once OnceResent OnceDismissesWaiters ClientOnce", releasing(func(r *releaseRequest) { r.Remember = 0 })},
	{"never forgets", "OnceForgets", releasing(func(r *releaseRequest) { r.Remember *= 1000 })},
	{"remembers without a lease", "OnceNeedsLease", func(b *broken) {
		b.release = func(ctx context.Context, r releaseRequest) error {
			_, err := b.sound.Acquire(ctx, acquireRequest{Key: r.Key, Token: r.Token, TTL: long})
			return errors.Join(err, b.sound.Release(ctx, r))
		}
	}},

	{"serves whoever asks first", "QueueOrder QueueAfterLapse NoOvertaking InspectWaiters ClientIsFair", func(b *broken) {
		b.acquire = func(ctx context.Context, r acquireRequest) (acquireResult, error) {
			waits := r.Place != backend.Place{}
			r.Place = backend.Place{}
			res, err := b.sound.Acquire(ctx, r)
			if waits && res.Outcome == backend.Busy {
				res.Recheck = time.Second
			}
			return res, err
		}
	}},
	{"asks for a recheck too late", "PlaceIsKept", func(b *broken) {
		after(&b.acquire, func(_ acquireRequest, res *acquireResult) { res.Recheck *= 4 })
	}},
	{"gives a waiter its whole lease as a claim", "DeadWaiters", func(b *broken) {
		var first sync.Map // key to the request of its first waiter
		after(&b.acquire, func(r acquireRequest, res *acquireResult) {
			if res.Recheck > 0 {
				first.LoadOrStore(r.Key, r)
			}
		})
		b.release = func(ctx context.Context, r releaseRequest) error {
			if waiter, ok := first.LoadAndDelete(r.Key); ok {
				defer b.sound.Acquire(ctx, waiter.(acquireRequest)) //nolint:errcheck // the flaw is the request
			}
			return b.sound.Release(ctx, r)
		}
	}},
	{"leaves a claim short", "ClaimBecomesLease", acquiring(func(r *acquireRequest) {
		if r.Place.Attempt > 1 {
			r.TTL = min(r.TTL, time.Second)
		}
	})},
	{"wakes nobody", "WakeUp", waking(func(w *backend.Wake) bool { return w.Token == "" })},
	{"overstates a claim", "WakeUpClaim ClaimLasts", waking(func(w *backend.Wake) bool { w.Claim += time.Second; return true })},
	{"listens beyond its context", "ListenEnds", func(b *broken) {
		b.features.Listen = func(context.Context, string, func(backend.Wake)) { time.Sleep(time.Minute) }
	}},
	{"stops listening", "ListenEnds", func(b *broken) {
		b.features.Listen = func(context.Context, string, func(backend.Wake)) {}
	}},

	{"lets a ticket work twice", "TransferWorksOnce ClientDetach", func(b *broken) {
		var heirs sync.Map // key to the token that it was last moved to
		before(&b.features.Transfer, func(r *backend.TransferRequest) {
			if heir, ok := heirs.Swap(r.Key, r.To); ok {
				r.From = heir.(string)
			}
		})
	}},
	{"changes the fence in a transfer", "Transfer TransferResent", func(b *broken) {
		after(&b.features.Transfer, func(_ backend.TransferRequest, fence *int64) { *fence++ })
	}},
	{"keeps the lease's length in a transfer", "TransferSetsTTL", transferring(func(r *backend.TransferRequest) { r.TTL = long })},
	{"keeps the metadata in a transfer", "TransferMetadata", transferring(func(r *backend.TransferRequest) { r.Metadata = "" })},

	{"shows one holder", "Inspect", inspecting(func(s *backend.State) { s.Holders = s.Holders[:min(len(s.Holders), 1)] })},
	{"renews what it inspects", "InspectChangesNothing", func(b *broken) {
		before(&b.features.Inspect, func(r *backend.InspectRequest) {
			_ = b.sound.Extend(context.Background(), extendRequest{Key: r.Key, Token: b.owner(r.Key), TTL: time.Second})
		})
	}},
	{"only pretends to break", "Break ClientBreak", func(b *broken) {
		b.features.Break = func(context.Context, backend.BreakRequest) error { return nil }
	}},
	{"breaks a successor", "BreakSparesSuccessor", func(b *broken) {
		b.features.Break = func(_ context.Context, r backend.BreakRequest) error {
			b.sound.Lose(r.Key)
			return nil
		}
	}},
}

// renaming stores each key under another name.
func renaming(name func(key string) string) func(*broken) {
	return func(b *broken) {
		acquiring(func(r *acquireRequest) { r.Key = name(r.Key) })(b)
		releasing(func(r *releaseRequest) { r.Key = name(r.Key) })(b)
		b.extend = func(ctx context.Context, r extendRequest) error {
			r.Key = name(r.Key)
			return b.sound.Extend(ctx, r)
		}
	}
}
