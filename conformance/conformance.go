// Package conformance checks a [backend.Backend] against its contract.
//
// Each case stands for one sentence of the contract, and prints it, with the
// last requests and their answers, if the backend breaks it. Cases for a
// feature that the backend does not declare are skipped.
//
//	func TestConformance(t *testing.T) {
//		conformance.Run(t, func(t *testing.T) backend.Backend {
//			return mystore.New(openDatabase(t))
//		})
//	}
package conformance

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
)

// width is how many cases run at once. They mostly wait for leases to lapse, so the limit of
// t.Parallel, one for each CPU, would be too low.
const width = 16

// Option configures [Run].
type Option func(*config)

type config struct {
	silent      bool
	sharedStore bool
	bounded     bool
	lapseBound  time.Duration
}

// WithoutWakeUps is for a backend that has a queue but sends no wake-ups, so
// that its waiters depend on [backend.AcquireResult.Recheck] alone. Nor is it
// expected to tell watchers of changes, or holders of breaks.
func WithoutWakeUps() Option {
	return func(c *config) { c.silent = true }
}

// WithSharedStore declares that the backends which open returns for one case
// all lead to one store. Each case then opens two, as two processes would, and
// spreads its callers over them. That catches a backend which keeps in its own
// memory what belongs in the store.
func WithSharedStore() Option {
	return func(c *config) { c.sharedStore = true }
}

// WithLapseBound declares that a lease lapses at most d after its TTL, however
// busy its key is. The contract itself sets no such limit.
func WithLapseBound(d time.Duration) Option {
	return func(c *config) { c.bounded, c.lapseBound = true, d }
}

// Run runs every case as a subtest of t, and returns when all have finished.
// That takes some seconds of real time, and any lock delay that is in force.
//
// Cases run concurrently, and each calls open. Their keys are random, so the
// backends may be one and the same, or share a store that is in other use.
// The leases that they leave behind lapse within a minute, but the cases of
// MinFence move the store's fences forward for good.
func Run(t *testing.T, open func(*testing.T) backend.Backend, opts ...Option) {
	t.Helper()
	var cfg config
	for _, opt := range opts {
		opt(&cfg)
	}
	var wg sync.WaitGroup
	slots := make(chan struct{}, width)
	for _, r := range rules() {
		slots <- struct{}{}
		wg.Go(func() {
			defer func() { <-slots }()
			t.Run(r.name, func(t *testing.T) {
				backends := []backend.Backend{open(t)}
				if cfg.sharedStore {
					backends = append(backends, open(t))
				}
				for _, b := range backends {
					awaitLockDelay(t, b)
				}
				switch v := r.judge(t, backends, cfg); {
				case v.failure != "":
					t.Errorf("\ncontract: %s\nbut: %s", r.sentence, v.failure)
				case v.skipped != "":
					t.Skip(v.skipped)
				}
			})
		})
	}
	wg.Wait()
}

// awaitLockDelay waits out any lock delay of b, since a test's server has often just
// started. It ignores errors, which the case will meet and report.
func awaitLockDelay(t *testing.T, b backend.Backend) {
	for {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		req := backend.AcquireRequest{Key: newKey(), Token: rand.Text(), TTL: shortLeases[0]}
		res, _ := b.Acquire(ctx, req)
		cancel()
		if res.Delay == nil || !rpc.Sleep(t.Context(), res.Delay.Left) {
			return
		}
	}
}

// rule is one sentence of the contract, and the case that checks it.
//
// Each run of check is a [trial]. Most checks send requests straight to the backend, through
// an [actor] for each token and a [process] for each address that sends heartbeats. The
// methods of those types are assertions: one that fails ends the trial, so checks handle no
// errors.
type rule struct {
	name     string
	sentence string
	check    func(*trial)
}

// rules returns every rule. The slowest come first, so that the others run meanwhile.
func rules() []rule {
	return slices.Concat(queueRules, addressRules, lapseRules, clientRules, leaseRules, inputRules, fenceRules, releaseRules, modeRules, weightRules,
		onceRules, valueRules, fingerprintRules, resultRules, transferRules, downgradeRules, reserveRules, inspectRules, listRules,
		watchRules, batchRules, heartbeatRules, callRules)
}
