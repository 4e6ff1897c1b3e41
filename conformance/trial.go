package conformance

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/features"
)

const (
	// long is a lease that outlasts any trial.
	long = time.Minute
	// patience is how long a trial waits for what should happen at once.
	patience = 10 * time.Second
	// transcriptLines is how many of the last requests a failure shows.
	transcriptLines = 12
)

// shortLeases are the lengths of a lease that is meant to lapse, for the first
// trial of a rule and for the repeats of one that was inconclusive.
var shortLeases = [...]time.Duration{250 * time.Millisecond, time.Second, 3 * time.Second}

// verdict is how a trial ended. The zero verdict is a pass.
type verdict struct {
	skipped string
	failure string
	// inconclusive means that a slow machine or a passing fault of the store
	// could explain the failure.
	inconclusive bool
}

// trial is one run of a rule's check.
type trial struct {
	config
	backend.Features
	ctx     context.Context
	backend backend.Backend // the first of backends, from which Features comes
	key     string
	short   time.Duration // the TTL of a lease that is meant to lapse
	start   time.Time

	backends []backend.Backend // all on one store
	callers  atomic.Int64      // how many have been given a backend

	cancel     context.CancelFunc
	background sync.WaitGroup

	mu         sync.Mutex
	verdict    verdict
	clients    []*locker.Client
	transcript []string
	deadline   time.Time // see presume
	disturbed  bool      // a failure would be inconclusive
}

// judge runs trials of the rule, with ever longer leases, until one is conclusive. If none
// is, it returns the verdict of the last.
func (r rule) judge(tb testing.TB, backends []backend.Backend, cfg config) (v verdict) {
	for _, short := range shortLeases {
		if v.inconclusive {
			tb.Log("trying again, since a stall or a passing fault may explain this:", v.failure)
		}
		t := &trial{
			config: cfg, Features: features.Usable(backends[0]), backend: backends[0], backends: backends,
			key: newKey(), short: short, start: time.Now(),
		}
		t.ctx, t.cancel = context.WithTimeout(tb.Context(), long-patience)
		t.together(1, func(int) { r.check(t) }) // on a goroutine that stop can end
		if v = t.finish(); !v.inconclusive {
			break
		}
	}
	return v
}

// finish stops what the trial started. It does not wait for ever, so that a
// backend that ignores its context fails a rule instead of hanging the test.
func (t *trial) finish() verdict {
	t.cancel()
	done := make(chan struct{})
	go func() {
		defer close(done)
		t.background.Wait()
		t.together(len(t.clients), func(i int) { _ = t.clients[i].Close() })
	}()
	select {
	case <-done:
	case <-time.After(patience):
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.verdict
}

// nextBackend returns the backend for one more caller.
func (t *trial) nextBackend() backend.Backend {
	return t.backends[t.callers.Add(1)%int64(len(t.backends))]
}

func newKey() string { return "conformance:" + rand.Text() }

// stop ends the trial, and the calling goroutine. The first verdict stands.
func (t *trial) stop(v verdict) {
	t.mu.Lock()
	if t.verdict == (verdict{}) {
		t.verdict = v
	}
	t.mu.Unlock()
	t.cancel()
	runtime.Goexit()
}

// needs skips the rule unless the backend declares the feature.
func (t *trial) needs(declared bool, feature string) {
	if !declared {
		t.stop(verdict{skipped: "the backend does not declare " + feature})
	}
}

// require fails the rule unless ok.
func (t *trial) require(ok bool, format string, args ...any) {
	if ok {
		return
	}
	t.relax()
	t.mu.Lock()
	v := verdict{failure: fmt.Sprintf(format, args...), inconclusive: t.disturbed}
	if len(t.transcript) > 0 {
		v.failure += "\nlast requests:\n" + strings.Join(t.transcript, "\n")
	}
	t.mu.Unlock()
	t.stop(v)
}

// expect fails the rule unless err matches want, which may be nil.
func (t *trial) expect(what string, err, want error) {
	if errors.Is(err, want) {
		return
	}
	if transient(err) {
		t.disturb()
	}
	t.require(false, "%s returned %s, want %s", what, errorText(err), errorText(want))
}

func errorText(err error) string {
	if err == nil {
		return "no error"
	}
	return strconv.Quote(err.Error())
}

// disturb makes a failure of the trial inconclusive.
func (t *trial) disturb() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.disturbed = true
}

// transient reports whether the contract takes err for a passing fault.
func transient(err error) bool {
	final := []error{locker.ErrBusy, backend.ErrLost, backend.ErrInvalid, backend.ErrRefused, errors.ErrUnsupported}
	return err != nil && !slices.ContainsFunc(final, func(target error) bool { return errors.Is(err, target) })
}

// presume sets a time limit of d for the steps up to the next presume or relax. A case calls
// it when it relies on a lease or a place that lasts for d. If the steps take longer, a
// stall may have let that lapse, so any later failure of the trial is inconclusive.
func (t *trial) presume(d time.Duration) {
	t.relax()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.deadline = time.Now().Add(atLeast(d))
}

// relax ends the time limit that presume set, and notes whether it was exceeded.
func (t *trial) relax() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.disturbed = t.disturbed || !t.deadline.IsZero() && time.Now().After(t.deadline)
	t.deadline = time.Time{}
}

// atLeast returns the least time that passes on our clock while d passes on the store's. The
// locker package leaves the same margin.
func atLeast(d time.Duration) time.Duration { return d - d/10 }

// lasted fails the rule if less than d has passed since start.
func (t *trial) lasted(what string, start time.Time, d time.Duration) {
	took := time.Since(start)
	t.require(took >= atLeast(d), "%s of %v was over after %v", what, d, took)
}

// eventually polls until done returns true. It fails the rule with the message otherwise,
// but only after a poll that began past the limit, so that a stalled machine fails nothing.
func (t *trial) eventually(limit time.Duration, otherwise string, done func() bool) {
	for start := time.Now(); ; t.sleep(t.short / 10) {
		late := time.Since(start) > limit
		if done() {
			return
		}
		t.require(!late, "%s after %v", otherwise, limit)
	}
}

func (t *trial) sleep(d time.Duration) { receive(t, "a pause to end", time.After(d)) }

// receive waits for a value, which is due within patience.
func receive[T any](t *trial, what string, ch <-chan T) (value T) {
	select {
	case value = <-ch:
		return value
	case <-t.ctx.Done():
	case <-time.After(patience):
	}
	t.disturb()
	t.require(false, "the case gave up waiting for %s", what)
	return value
}

// together calls fn(0) to fn(n-1) at once, and waits for them.
func (t *trial) together(n int, fn func(i int)) {
	var wg sync.WaitGroup
	start := make(chan struct{})
	for i := range n {
		wg.Go(func() {
			<-start
			fn(i)
		})
	}
	close(start)
	wg.Wait()
}

// note adds a line to the transcript.
func (t *trial) note(format string, args ...any) {
	line := fmt.Sprintf("%8v  ", time.Since(t.start).Round(time.Millisecond)) + fmt.Sprintf(format, args...)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.transcript = append(t.transcript[max(0, len(t.transcript)+1-transcriptLines):], line)
}
