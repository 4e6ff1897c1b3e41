package conformance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/memory"
)

// flaws are the mistakes that the suite must catch, and the rules that must.
var flaws = []struct {
	name     string
	caughtBy string
	apply    func(*broken)
}{
	{"grants everyone", "Exclusive ClientExcludes ClientLockAll ClientLockAny", acquiring(func(r *acquireRequest) { r.Mode = shared })},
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
		var arrivals atomic.Int64
		var rechecks sync.Map // by token; later callers ask more often, and so win
		b.acquire = func(ctx context.Context, r acquireRequest) (acquireResult, error) {
			waits := r.Place != backend.Place{}
			r.Place = backend.Place{}
			res, err := b.sound.Acquire(ctx, r)
			if waits && res.Outcome == backend.Busy {
				recheck, _ := rechecks.LoadOrStore(r.Token, time.Second-time.Duration(arrivals.Add(1)%50)*10*time.Millisecond)
				res.Recheck = recheck.(time.Duration)
			}
			return res, err
		}
	}},
	{"asks for a recheck too late", "PlaceIsKept", func(b *broken) {
		forgetting(b)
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

	{"keeps its leases in the process", "SharedStore Exclusive", func(b *broken) { b.peer = memory.New() }},
	{"lets visitors prolong a lease", "LapseBound", func(b *broken) {
		var first sync.Map // key to the request of its first holder
		before(&b.acquire, func(r *acquireRequest) {
			if holder, ok := first.LoadOrStore(r.Key, *r); ok && r.Mode.Permits > 0 {
				_ = b.sound.Extend(context.Background(), extendRequest{Key: r.Key, Token: holder.(acquireRequest).Token, TTL: time.Second})
			}
		})
	}},
	{"draws a fence before it has the key", "FenceOrderUnderContention", func(b *broken) {
		var counter atomic.Int64
		b.acquire = func(ctx context.Context, r acquireRequest) (acquireResult, error) {
			fence := counter.Add(1)
			time.Sleep(time.Duration(fence%5) * time.Millisecond)
			res, err := b.sound.Acquire(ctx, r)
			res.Fence = fence
			return res, err
		}
	}},
	{"cuts addresses at 63 bytes", "Addresses", func(b *broken) {
		cut := func(address string) string { return address[:min(len(address), 63)] }
		before(&b.acquire, func(r *acquireRequest) { r.Place.Address = cut(r.Place.Address) })
		b.features.Listen = func(ctx context.Context, address string, deliver func(backend.Wake)) {
			b.sound.Features().Listen(ctx, cut(address), deliver)
		}
	}},
	{"takes a keep-alive's want of metadata for none", "Purpose", acquiring(func(r *acquireRequest) {
		if r.Place.Purpose == backend.KeepAlive {
			r.Metadata = ""
		}
	})},
	{"leaves out every holder's metadata", "KnownHolder", func(b *broken) {
		after(&b.acquire, func(r acquireRequest, res *acquireResult) {
			if r.Place.KnownHolder != 0 {
				res.Holder.Metadata = ""
			}
		})
	}},
	{"gives a wait in the wrong unit", "Waited", func(b *broken) {
		after(&b.features.Waiters, func(_ backend.WaitersRequest, w *[]backend.Waiter) { (*w)[0].Waited /= 1000 })
	}},
	{"shows waiters backwards", "Waiters", func(b *broken) {
		after(&b.features.Waiters, func(_ backend.WaitersRequest, w *[]backend.Waiter) { slices.Reverse(*w) })
	}},

	{"ignores heartbeats", "HeartbeatKeepsPlaces LapseIsHandedOn FreedUnseen ClientKeepsPlace", func(b *broken) {
		var epochs sync.Map // by address
		after(&b.acquire, func(r acquireRequest, res *acquireResult) { epochs.Store(r.Place.Address, res.Epoch) })
		b.beat = func(_ context.Context, r beatRequest) (beatResult, error) {
			epoch, _ := epochs.LoadOrStore(r.Address, int64(1))
			return beatResult{Epoch: epoch.(int64)}, nil
		}
	}},
	{"keeps a place only by its own requests", "RequestCountsAsHeartbeat", acquiring(func(r *acquireRequest) { r.Place.Address += r.Token })},
	{"keeps dead addresses alive", "DeadAddresses LapsedPlaceIsDropped LapsedPlaceBlocksNobody AddressIsForgotten", func(b *broken) {
		places := b.places()
		before(&b.beat, func(*beatRequest) {
			places(func(r acquireRequest) {
				_, _ = b.soundBeat(context.Background(), beatRequest{Address: r.Place.Address, Beat: r.Place.Beat})
			})
		})
	}},
	{"forgets a place that has lapsed", "LapsedPlaceIsRevived", func(b *broken) {
		places := b.places()
		var heard sync.Map // address to the time of its last heartbeat
		before(&b.acquire, func(r *acquireRequest) { heard.Store(r.Place.Address, time.Now()) })
		before(&b.beat, func(beat *beatRequest) {
			if last, ok := heard.Swap(beat.Address, time.Now()); ok && time.Since(last.(time.Time)) > backend.AddressLife {
				places(func(r acquireRequest) {
					if r.Place.Address == beat.Address {
						_ = b.sound.Release(context.Background(), releaseRequest{Key: r.Key, Token: r.Token})
					}
				})
			}
		})
	}},
	{"drops a place in silence", "LapsedPlaceIsDropped NoPlaceOutlastsDead AddressIsForgotten", func(b *broken) {
		after(&b.acquire, func(_ acquireRequest, res *acquireResult) { res.Epoch = min(res.Epoch, 1) })
		after(&b.beat, func(_ beatRequest, res *beatResult) { res.Epoch = 1 })
	}},
	{"changes the epoch at every heartbeat", "PlaceWithBeat HeartbeatKeepsPlaces", func(b *broken) {
		after(&b.beat, func(r beatRequest, res *beatResult) { res.Epoch += r.Beat })
	}},
	{"has waiters with heartbeats repeat their requests", "PlaceWithBeat", func(b *broken) {
		after(&b.acquire, func(_ acquireRequest, res *acquireResult) { res.Recheck = cmp.Or(res.Recheck, time.Second) })
	}},
	{"drops lapsed places only for those who queue", "NoPlaceOutlastsDead SilenceEndsForNoPlace", func(b *broken) {
		b.acquire = func(ctx context.Context, r acquireRequest) (acquireResult, error) {
			if b.state(ctx, r.Key).Waiters > 0 && r.Place.Attempt == 0 {
				return acquireResult{}, nil
			}
			return b.sound.Acquire(ctx, r)
		}
	}},
	{"takes a pause for the death of every client", "SilenceSpares SilenceGraceEnds", func(b *broken) {
		b.release = func(ctx context.Context, r releaseRequest) error {
			err := b.sound.Release(ctx, r)
			_, _ = b.sound.Acquire(ctx, acquireRequest{Key: r.Key, Token: "visitor", TTL: time.Nanosecond})
			time.Sleep(time.Nanosecond)
			return err
		}
	}},
	{"takes a release for a sign of life from every waiter", "SilenceSparesOnlyTheLiving ClaimEndsWithAddress", func(b *broken) {
		places := b.places()
		releasing(func(*releaseRequest) {
			places(func(r acquireRequest) { _, _ = b.sound.Acquire(context.Background(), r) })
		})(b)
	}},
	{"brings no wake-ups", "HeartbeatBringsWakes DeadAddresses", bringing(func(beatRequest, *backend.Wake) bool { return false })},
	{"brings a wake-up once", "HeartbeatBringsWakes", func(b *broken) {
		var brought sync.Map // by token
		bringing(func(_ beatRequest, w *backend.Wake) bool { _, again := brought.Swap(w.Token, true); return !again })(b)
	}},
	{"brings a wake-up for ever", "HeartbeatBringsWakes", func(b *broken) {
		before(&b.beat, func(r *beatRequest) { r.Received = nil })
	}},
	{"brings a key as it is stored", "HeartbeatBringsWakes", bringing(func(_ beatRequest, w *backend.Wake) bool {
		w.Key = "locks:" + w.Key
		return true
	})},
	{"forgets wake-ups by their token alone", "ReceivedSparesLaterWake", func(b *broken) {
		before(&b.beat, func(r *beatRequest) {
			for i := range r.Received {
				r.Received[i].Attempt = math.MaxInt64
			}
		})
	}},
	{"leaves wake-ups out, and does not say so", "More", func(b *broken) {
		after(&b.beat, func(_ beatRequest, res *beatResult) { res.More = false })
	}},
	{"names the attempt that came last", "WakeNamesHighest", func(b *broken) {
		places := b.places()
		bringing(func(_ beatRequest, w *backend.Wake) bool {
			places(func(r acquireRequest) { w.Attempt = r.Place.Attempt })
			return true
		})(b)
	}},
	{"names the heartbeat that brings a claim", "ClaimLastsFromBeat", bringing(func(r beatRequest, w *backend.Wake) bool {
		w.Beat = r.Beat
		return true
	})},
	{"prolongs a claim at each heartbeat", "ClaimLastsFromBeat", func(b *broken) {
		bringing(func(_ beatRequest, w *backend.Wake) bool {
			_ = b.sound.Extend(context.Background(), extendRequest{Key: w.Key, Token: w.Token, TTL: backend.AddressLife})
			return true
		})(b)
	}},
	{"keeps 32 bits of a beat", "HeartbeatWithoutPlace", bringing(func(_ beatRequest, w *backend.Wake) bool {
		w.Beat &= math.MaxUint32
		return true
	})},
	{"has no epoch for an address that it does not know", "HeartbeatWithoutPlace", func(b *broken) {
		var known sync.Map // by address
		before(&b.acquire, func(r *acquireRequest) { known.Store(r.Place.Address, true) })
		after(&b.beat, func(r beatRequest, res *beatResult) {
			if _, ok := known.Load(r.Address); !ok {
				res.Epoch = 0
			}
		})
	}},
	{"wakes only those who have a claim", "FirstWaiterTimesLapse RecordWakesAll", bringing(func(_ beatRequest, w *backend.Wake) bool {
		return w.Claim > 0
	})},
	{"tells every waiter of its claim", "OnceWaiterAsks", bringing(func(_ beatRequest, w *backend.Wake) bool {
		w.Claim = backend.AddressLife
		return true
	})},
	{"leaves a lapse to the next heartbeat", "FirstWaiterTimesLapse", func(b *broken) {
		after(&b.acquire, func(_ acquireRequest, res *acquireResult) { res.Recheck = 0 })
	}},
	{"has its clients poll for no reason", "Poll", func(b *broken) {
		after(&b.beat, func(_ beatRequest, res *beatResult) { res.Poll = true })
	}},
	{"sends no wake-ups, and does not have its clients poll", "Poll", func(b *broken) { WithoutWakeUps()(&b.config) }},
	{"leaves a cancelled heartbeat unanswered", "HeartbeatEndedContext", func(b *broken) {
		b.features.QueueHeartbeat = func(ctx context.Context, reqs []beatRequest, done func(int, beatResult, error)) {
			if ctx.Err() == nil {
				b.beatAll(ctx, reqs, done)
			}
		}
	}},
	{"shows a lease as claimed for ever", "InspectClaimed", inspecting(func(s *backend.State) {
		for i := range s.Holders {
			s.Holders[i].Claimed = true
		}
	})},

	{"takes a weight of MaxWeight for too much", "MaxWeight", acquiring(func(r *acquireRequest) { r.Weight %= backend.MaxWeight })},
	{"ignores weights", "Weights WeightsAreAtomic HeavyWaiter ClientWeights", acquiring(func(r *acquireRequest) { r.Weight = 0 })},
	{"keeps a lapsed holder's weight", "WeightLapses ResizableLimitLapses", acquiring(func(r *acquireRequest) {
		if r.Weight > 1 || r.Resizable {
			r.TTL = long
		}
	})},
	{"ignores Resizable", "Resizable ResizableWaiter ClientResizable", acquiring(func(r *acquireRequest) { r.Resizable = false })},
	{"takes every limit for resizable", "ResizableBesideFixed", acquiring(func(r *acquireRequest) { r.Resizable = r.Mode.Permits > 0 })},

	{"cuts values", "Values", releasing(func(r *releaseRequest) { r.Value = r.Value[:min(len(r.Value), 1<<16)] })},
	{"takes values for text", "Values ClientOnceValue", releasing(func(r *releaseRequest) { r.Value = strings.ToValidUTF8(r.Value, "?") })},
	{"keeps an old value", "ValueIsReplaced", func(b *broken) {
		var values sync.Map // by key
		releasing(func(r *releaseRequest) {
			if old, ok := values.LoadOrStore(r.Key, r.Value); ok && r.Value == "" {
				r.Value = old.(string)
			}
		})(b)
	}},
	{"keeps no record for its waiters", "ValueAwaitsWaiters", func(b *broken) {
		before(&b.acquire, func(r *acquireRequest) {
			if s := b.state(context.Background(), r.Key); s.Kind == backend.KindFree && s.Remembered == 0 {
				r.Once = false
			}
		})
	}},
	{"ignores fingerprints", "Fingerprints", releasing(func(r *releaseRequest) { r.Fingerprint = "" })},
	{"keeps a fingerprint only with a value", "Fingerprints FingerprintAwaitsWaiters", releasing(func(r *releaseRequest) {
		if r.Value == "" {
			r.Fingerprint = ""
		}
	})},
	{"keeps an old fingerprint", "FingerprintIsReplaced", func(b *broken) {
		var fingerprints sync.Map // by key
		releasing(func(r *releaseRequest) {
			if old, ok := fingerprints.LoadOrStore(r.Key, r.Fingerprint); ok && r.Fingerprint == "" {
				r.Fingerprint = old.(string)
			}
		})(b)
	}},
	{"lets a fingerprint lapse before its waiters ask", "FingerprintAwaitsWaiters", func(b *broken) {
		after(&b.acquire, func(r acquireRequest, res *acquireResult) {
			if b.state(context.Background(), r.Key).Remembered == 0 {
				res.Fingerprint = ""
			}
		})
	}},
	{"has no result while the key is held", "Result", func(b *broken) {
		after(&b.features.Result, func(r backend.ResultRequest, res *backend.Result) {
			if b.state(context.Background(), r.Key).Kind != backend.KindFree {
				*res = backend.Result{}
			}
		})
	}},
	{"takes a record without a value for none", "Result", func(b *broken) {
		after(&b.features.Result, func(_ backend.ResultRequest, res *backend.Result) { res.Done = res.Value != "" })
	}},
	{"takes the key to read its result", "ResultChangesNothing", func(b *broken) {
		before(&b.features.Result, func(r *backend.ResultRequest) {
			_, _ = b.sound.Acquire(context.Background(), acquireRequest{Key: r.Key, Token: "reader", TTL: long, Once: true})
		})
	}},
	{"gives a result that has lapsed", "ResultLapses", releasing(func(r *releaseRequest) { r.Remember += 10 * time.Second })},
	{"only pretends to forget", "Forget ClientForget", func(b *broken) {
		b.features.Forget = func(context.Context, backend.ForgetRequest) error { return nil }
	}},
	{"forgets a later record", "ForgetSparesSuccessor", func(b *broken) {
		instead(&b.features.Forget, func(r backend.ForgetRequest, sound func(backend.ForgetRequest) error) error {
			r.Record = b.state(context.Background(), r.Key).Record
			return sound(r)
		})
	}},

	{"only pretends to downgrade", "Downgrade DowngradeAdmitsReaders DowngradeNeedsLease ClientDowngrade", func(b *broken) {
		b.features.Downgrade = func(context.Context, backend.DowngradeRequest) error { return nil }
	}},
	{"renews what it downgrades", "DowngradeKeepsEnd", func(b *broken) {
		instead(&b.features.Downgrade, func(r backend.DowngradeRequest, sound func(backend.DowngradeRequest) error) error {
			_ = b.sound.Extend(context.Background(), extendRequest{Key: r.Key, Token: r.Token, TTL: long})
			return sound(r)
		})
	}},
	{"upgrades on a late acquire", "DowngradeIsFinal", func(b *broken) {
		before(&b.acquire, func(r *acquireRequest) {
			if b.owner(r.Key) == r.Token {
				b.sound.Lose(r.Key)
			}
		})
	}},

	{"sets no fences aside", "Reserve ClientLocalHandOff", func(b *broken) {
		var counter atomic.Int64
		after(&b.acquire, func(_ acquireRequest, res *acquireResult) { res.Fence = counter.Add(1) })
		b.features.Reserve = func(_ context.Context, r backend.ReserveRequest) (int64, error) { return r.Fence + 1000, nil }
		b.features.Listen = nil
	}},
	{"reserves for anyone", "ReserveNeedsLease", func(b *broken) {
		before(&b.features.Reserve, func(r *backend.ReserveRequest) { r.Token, r.Fence = b.owner(r.Key), 0 })
	}},
	{"adopts no fence", "ReserveAdopts", func(b *broken) {
		before(&b.features.Reserve, func(r *backend.ReserveRequest) { r.Adopt = 0 })
	}},

	{"breaks every holder for one fence", "BreakFence BreakWakes", func(b *broken) {
		b.features.BreakFence = func(_ context.Context, r backend.BreakFenceRequest) error {
			b.sound.Lose(r.Key)
			return nil
		}
	}},
	{"shows a minimum hold as held", "InspectReleased", inspecting(func(s *backend.State) {
		for i := range s.Holders {
			s.Holders[i].Released = false
		}
	})},
	{"lists only a first page", "ListPages", func(b *broken) {
		after(&b.features.List, func(_ backend.ListRequest, res *backend.ListResult) {
			res.States = res.States[:min(len(res.States), 100)]
		})
	}},
	{"takes a prefix for a pattern", "ListPrefix ClientList", func(b *broken) {
		before(&b.features.List, func(r *backend.ListRequest) { r.Prefix, _, _ = strings.Cut(r.Prefix, "*") })
	}},
	{"lists holders for records", "ListRecords", func(b *broken) { b.features.ListRecords = b.features.List }},
	{"lists keys without their holders", "List", func(b *broken) {
		after(&b.features.List, func(_ backend.ListRequest, res *backend.ListResult) {
			for i := range res.States {
				res.States[i].Holders = nil
			}
		})
	}},
	{"tells a watcher of nothing", "Watch InspectClaimed", func(b *broken) {
		b.features.Watch = func(ctx context.Context, _ string, changed func()) {
			changed()
			<-ctx.Done()
		}
	}},
	{"tells a watcher of no waiter", "WatchQueue", func(b *broken) {
		var joining atomic.Bool
		before(&b.acquire, func(r *acquireRequest) { joining.Store(r.Place.Attempt > 0) })
		after(&b.acquire, func(acquireRequest, *acquireResult) { joining.Store(false) })
		b.features.Watch = func(ctx context.Context, key string, changed func()) {
			b.sound.Features().Watch(ctx, key, func() {
				if !joining.Load() {
					changed()
				}
			})
		}
	}},
	{"shows a free key as held", "ClientWatch", inspecting(func(s *backend.State) { s.Kind = backend.KindExclusive })},
	{"stops watching", "WatchEnds", func(b *broken) { b.features.Watch = func(context.Context, string, func()) {} }},
	{"tells nobody of a break", "ListenBreaks ListenBreaksEnds ClientNoticesBreak", func(b *broken) {
		b.features.ListenBreaks = func(context.Context, func(string)) {}
	}},

	{"mixes up a batch's answers", "BatchAcquire BatchExtend", func(b *broken) {
		b.features.Batch.Acquire = func(ctx context.Context, reqs []acquireRequest, done func(int, acquireResult, error)) {
			b.acquireAll(ctx, reqs, func(i int, res acquireResult, err error) { done(len(reqs)-1-i, res, err) })
		}
		b.features.Batch.Extend = func(ctx context.Context, reqs []extendRequest, done func(int, error)) {
			b.extendAll(ctx, reqs, func(i int, err error) { done(len(reqs)-1-i, err) })
		}
	}},
	{"drops a batch of releases", "BatchRelease", func(b *broken) {
		b.features.Batch.Release = func(_ context.Context, reqs []backend.ReleaseRequest, done func(int, error)) {
			for i := range reqs {
				done(i, nil)
			}
		}
	}},
	{"leaves a cancelled batch unanswered", "BatchEndedContext", func(b *broken) {
		b.features.Batch.Extend = func(ctx context.Context, reqs []extendRequest, done func(int, error)) {
			if ctx.Err() == nil {
				b.extendAll(ctx, reqs, done)
			}
		}
	}},
}
