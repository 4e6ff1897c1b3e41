package conformance

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/locker/locker/backend"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// quiet drops the log, which would fill with failures that were provoked.
type quiet struct{ testing.TB }

func (quiet) Log(...any) {}

// judged checks one rule, in fake time, on a memory backend that change has altered.
func judged(t *testing.T, name string, change func(*broken)) (v verdict) {
	t.Helper()
	all := allRules()
	i := slices.IndexFunc(all, func(r rule) bool { return r.name == name })
	require.GreaterOrEqual(t, i, 0, "there is no rule %s", name)
	synctest.Test(t, func(t *testing.T) {
		b := newBroken(change)
		v = all[i].judge(quiet{t}, []backend.Backend{b, b.peer}, b.config)
		time.Sleep(time.Hour) // for calls that outstay their contexts
	})
	return v
}

func TestBrokenBackendsAreCaught(t *testing.T) {
	for _, flaw := range flaws {
		t.Run(flaw.name, func(t *testing.T) {
			t.Parallel()
			for name := range strings.FieldsSeq(flaw.caughtBy) {
				v := judged(t, name, flaw.apply)
				assert.NotEmpty(t, v.failure, "%s did not fail", name)
			}
		})
	}
}

func TestEveryRuleCatchesSomething(t *testing.T) {
	var proven []string
	for _, flaw := range flaws {
		proven = append(proven, strings.Fields(flaw.caughtBy)...)
	}
	for _, r := range allRules() {
		assert.True(t, slices.Contains(proven, r.name), "no broken backend shows that %s can fail", r.name)
	}
}

func TestSoundBackendsPass(t *testing.T) {
	variants := map[string]func(*broken){
		"on a slow network":               around(func() error { time.Sleep(20 * time.Millisecond); return nil }),
		"with several partitions":         sharding,
		"with only Listen and Recheck":    withoutHeartbeats,
		"with waiters that all ask first": acquiring(func(r *acquireRequest) { r.Place.AskFirst = r.Place.Attempt > 0 }),
		"with heartbeats and no wake-ups": func(b *broken) {
			b.features.Listen = func(ctx context.Context, _ string, _ func(backend.Wake)) { <-ctx.Done() }
			after(&b.beat, func(_ beatRequest, res *beatResult) { res.Poll = true })
			WithoutWakeUps()(&b.config)
		},
		"with leases in whole seconds": func(b *broken) {
			before(&b.acquire, func(r *acquireRequest) { r.TTL = (r.TTL + time.Second - 1).Truncate(time.Second) })
			WithLapseBound(time.Second)(&b.config)
		},
	}
	for name, variant := range variants {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for _, r := range rules() {
				assert.Empty(t, judged(t, r.name, variant).failure, r.name)
			}
		})
	}
}

func TestMemoryPassesEveryRule(t *testing.T) {
	t.Parallel()
	for _, r := range allRules() {
		assert.Zero(t, judged(t, r.name, func(*broken) {}), r.name)
	}
}

// A wrapper that clears a feature inherits those that build on it, and the Batch
// of the backend inside it.
func TestWrappersThatClearAFeaturePass(t *testing.T) {
	for name, strip := range map[string]func(*backend.Features){
		"nothing":        func(*backend.Features) {},
		"Listen":         func(f *backend.Features) { f.Listen = nil },
		"QueueHeartbeat": func(f *backend.Features) { f.QueueHeartbeat = nil },
		"Inspect":        func(f *backend.Features) { f.Inspect, f.Break = nil, nil },
		"modes":          func(f *backend.Features) { f.Shared, f.Permits = false, false },
		"Once":           func(f *backend.Features) { f.Once = false },
		"all":            func(f *backend.Features) { *f = backend.Features{Fences: true} },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for _, r := range rules() {
				v := judged(t, r.name, func(b *broken) {
					b.features = b.sound.Features()
					strip(&b.features)
				})
				assert.Empty(t, v.failure, r.name)
			}
		})
	}
}

// A stall or a fault, before or after any one request, must not fail a rule.
func TestNoisyMachineFailsNothing(t *testing.T) {
	noises := map[string]func() error{
		"short stall": func() error { time.Sleep(300 * time.Millisecond); return nil },
		"long stall":  func() error { time.Sleep(4 * time.Second); return nil },
		"fault":       func() error { return errors.New("connection reset") },
	}
	spacing := int32(16) // every step up to this one is tried, and later ones at growing intervals
	if testing.Short() {
		spacing = 1
	}
	for name, noise := range noises {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for _, r := range rules() {
				for at, reached := int32(1), true; reached; at += 1 + at/spacing {
					var steps atomic.Int32
					v := judged(t, r.name, around(func() error {
						if steps.Add(1) == at {
							return noise()
						}
						return nil
					}))
					assert.Empty(t, v.failure, "%s, disturbed at step %d", r.name, at)
					reached = steps.Load() > at
				}
			}
		})
	}
}

// around calls step before and after each request. Its error replaces the
// request, or the answer.
func around(step func() error) func(*broken) {
	send := func(request func() error) error {
		if err := step(); err != nil {
			return err
		}
		err := request()
		return cmp.Or(step(), err)
	}
	return func(b *broken) {
		b.acquire = func(ctx context.Context, r acquireRequest) (res acquireResult, err error) {
			err = send(func() (err error) {
				res, err = b.sound.Acquire(ctx, r)
				return err
			})
			return res, err
		}
		b.extend = func(ctx context.Context, r extendRequest) error {
			return send(func() error { return b.sound.Extend(ctx, r) })
		}
		b.release = func(ctx context.Context, r releaseRequest) error {
			return send(func() error { return b.sound.Release(ctx, r) })
		}
		b.beat = func(ctx context.Context, r beatRequest) (res beatResult, err error) {
			err = send(func() (err error) {
				res, err = b.soundBeat(ctx, r)
				return err
			})
			return res, err
		}
	}
}

func TestUndeclaredFeatureIsSkipped(t *testing.T) {
	v := judged(t, "Shared", func(b *broken) { b.features.Shared = false })
	assert.Equal(t, verdict{skipped: "the backend does not declare Shared"}, v)
}

// A broken backend makes Run fail the test that calls it, so that test runs in a child
// process.
func TestFailurePrintsTheSentence(t *testing.T) {
	const role = "CONFORMANCE_BROKEN"
	if os.Getenv(role) != "" {
		Run(t, func(*testing.T) backend.Backend {
			return newBroken(releasing(func(r *releaseRequest) { r.Tombstone = false }))
		})
		return
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run", "^"+t.Name()+"$/^Tombstone$")
	cmd.Env = append(os.Environ(), role+"=1")
	out, err := cmd.CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(out), "contract: With Tombstones, the store grants a released token nothing")
	assert.Contains(t, string(out), "want Busy")
	assert.Contains(t, string(out), "Release(tombstone true")
}
