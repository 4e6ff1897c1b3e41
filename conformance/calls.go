package conformance

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"slices"
	"sync/atomic"
	"time"

	"github.com/locker/locker"
)

// callRules check, through clients, the calls that go beyond a plain lock.
var callRules = []rule{
	{"ClientNoticesBreak", "With ListenBreaks, a Client that has held a lock for over a second notices a break before its next renewal.", func(t *trial) {
		t.needs(t.ListenBreaks != nil && t.Break != nil && t.Inspect != nil && !t.silent, "ListenBreaks with wake-ups")
		lock := t.lock(t.client())
		t.sleep(time.Second + 2*t.short)
		t.expect("Break", t.client().Break(t.ctx, t.key), nil)
		receive(t, "the holder to notice", lock.Context().Done())
		t.expect("the lock's context", context.Cause(lock.Context()), locker.ErrLost)
	}},
	{"ClientWatch", "Watch yields a key's state, and then its state after each change of holders.", func(t *trial) {
		t.needs(t.Watch != nil, "Watch")
		next, stop := iter.Pull2(t.client().Watch(t.ctx, t.key))
		defer stop()
		sees := func(kind locker.Kind) {
			info, err, _ := next()
			t.expect("Watch", err, nil)
			t.require(info.Key == t.key && info.Kind == kind, "Watch yielded %+v, want a key that is %v", info, kind)
		}
		sees(locker.KindFree)
		lock := t.lock(t.client())
		sees(locker.KindExclusive)
		t.unlock(lock)
		// A backend of several nodes may first show a release that has reached only some of
		// them.
		t.eventually(patience, "the key is still shown as held", func() bool {
			info, err, _ := next()
			t.expect("Watch", err, nil)
			return info.Kind == locker.KindFree
		})
	}},
	{"ClientOnceValue", "Of all the callers of OnceValue, one runs the function, and all get its result.", func(t *trial) {
		t.needs(t.Values, "Values")
		var runs atomic.Int32
		result := []byte("\x00a result\xff\n")
		t.together(contenders, func(int) {
			got, _, err := t.client().OnceValue(t.ctx, t.key, long, func(context.Context) ([]byte, error) {
				time.Sleep(t.short / 10)
				runs.Add(1)
				return result, nil
			})
			t.expect("OnceValue", err, nil)
			t.require(runs.Load() == 1 && bytes.Equal(got, result), "OnceValue returned %q after %d runs", got, runs.Load())
		})
	}},
	{"ClientForget", "Inspect shows a record of Once, and after Forget the work is done again.", func(t *trial) {
		t.needs(t.Forget != nil, "Forget")
		worker, operator := t.client(), t.client()
		for range 2 {
			start := time.Now()
			ran, err := worker.Once(t.ctx, t.key, long, nothing)
			t.expect("Once", err, nil)
			t.require(ran, "Once did not run for a key without a record")
			info, err := operator.Inspect(t.ctx, t.key)
			t.expect("Inspect", err, nil)
			t.require(leftOfLong(info.Remembered, start), "a record for %v has %v left", long, info.Remembered)
			t.expect("Forget", operator.Forget(t.ctx, t.key), nil)
		}
	}},
	{"ClientList", "List yields each held key under a prefix, once.", func(t *trial) {
		t.needs(t.List != nil, "List")
		keys := []string{t.key + "*1", t.key + "*2"}
		lock, err := t.client().LockAll(t.ctx, append([]string{t.key + "other"}, keys...))
		t.expect("LockAll", err, nil)
		var listed []string
		for info, err := range t.client().List(t.ctx, t.key+"*") {
			t.expect("List", err, nil)
			t.require(info.Kind == locker.KindExclusive && len(info.Holders) == 1, "a held key is shown as %+v", info)
			listed = append(listed, info.Key)
		}
		slices.Sort(listed)
		t.require(slices.Equal(listed, keys), "List yielded %q, want %q", listed, keys)
		t.unlock(lock)
	}},
	{"ClientLockAny", "LockAny holds exactly one of its keys, waits for whichever is freed first, and strands no other.", func(t *trial) {
		keys := []string{t.key + "a", t.key + "b", t.key + "c"}
		lockAny := func(c *locker.Client) *locker.Lock {
			lock, err := c.LockAny(t.ctx, keys)
			t.expect("LockAny", err, nil)
			t.require(len(lock.Keys()) == 1, "LockAny holds %q", lock.Keys())
			return lock
		}
		held := make(map[string]*locker.Lock)
		for range keys {
			lock := lockAny(t.client())
			t.require(held[lock.Keys()[0]] == nil, "two callers hold %q", lock.Keys()[0])
			held[lock.Keys()[0]] = lock
		}
		won := make(chan *locker.Lock, 1)
		t.enqueue(func(c *locker.Client) { won <- lockAny(c) })
		t.unlock(held[keys[1]])
		standby := receive(t, "the standby to take over", won)
		t.require(standby.Keys()[0] == keys[1], "the standby holds %q, which is taken", standby.Keys()[0])
		for _, lock := range []*locker.Lock{held[keys[0]], held[keys[2]], standby} {
			t.unlock(lock)
			t.actor("successor", onKey(lock.Keys()[0])).awaits()
		}
	}},
	{"ClientWeights", "Through a Client, the holders' weights stay within the permits, and every caller gets its turn.", func(t *trial) {
		t.needs(t.Weights, "Weights")
		t.crowd(2, func(*locker.Lock) {}, locker.WithPermits(5), locker.WithWeight(2))
	}},
	{"ClientResizable", "Through a Client, resizable callers with different limits hold together, within the least of them.", func(t *trial) {
		t.needs(t.Resizable, "Resizable")
		old := t.lock(t.client(), locker.WithPermits(2), locker.Resizable())
		wider := []locker.LockOption{locker.WithPermits(3), locker.Resizable()}
		locks := []*locker.Lock{t.lock(t.client(), wider...)}
		t.isBusy(t.client(), wider...)
		t.unlock(old)
		locks = append(locks, t.lock(t.client(), wider...), t.lock(t.client(), wider...))
		t.isBusy(t.client(), wider...)
		for _, lock := range locks {
			t.unlock(lock)
		}
	}},
	{"ClientDowngrade", "After Downgrade, a lock admits readers and still keeps writers out.", func(t *trial) {
		t.needs(t.Downgrade != nil, "Downgrade")
		lock, other := t.lock(t.client()), t.client()
		t.isBusy(other, locker.Shared())
		t.expect("Downgrade", lock.Downgrade(t.ctx), nil)
		reader, err := other.TryLock(t.ctx, t.key, locker.Shared())
		t.expect("TryLock by a reader", err, nil)
		t.unlock(reader)
		t.isBusy(other)
		t.expect("Extend", lock.Extend(t.ctx, long), nil)
		t.unlock(lock)
		t.unlock(t.lock(other))
	}},
	{"ClientLocalHandOff", "With local hand-off, and beside a Client without it, one caller at a time holds a key, and fences rise.", func(t *trial) {
		clients := []*locker.Client{t.client(locker.WithLocalHandOff(5 * time.Millisecond)), t.client(locker.WithLocalHandOff(t.short)), t.client()}
		t.crowdOf(slices.Repeat(clients, 3), 1, t.fencesRise())
	}},
}

// refusesUndeclaredCalls requires ErrUnsupported from each call whose feature the backend
// does not declare. It reads the backend's own Features and not the trial's, which also lack
// any feature that depends on a missing one: a client need not refuse those.
func (t *trial) refusesUndeclaredCalls(c *locker.Client) {
	raw := t.backend.Features()
	refuses := func(call string, declared bool, do func() error) {
		if !declared {
			t.expect(call, do(), errors.ErrUnsupported)
		}
	}
	refuses("WithWeight", raw.Weights, func() error { return c.Do(t.ctx, t.key, nothing, locker.WithPermits(2), locker.WithWeight(2)) })
	refuses("Resizable", raw.Resizable, func() error { return c.Do(t.ctx, t.key, nothing, locker.WithPermits(2), locker.Resizable()) })
	refuses("OnceValue", raw.Values, func() error {
		_, _, err := c.OnceValue(t.ctx, t.key, t.short, func(context.Context) ([]byte, error) { return nil, nil })
		return err
	})
	refuses("WithFingerprint", raw.Fingerprints, func() error {
		_, err := c.Once(t.ctx, t.key, t.short, nothing, locker.WithFingerprint("fingerprint"))
		return err
	})
	refuses("Result", raw.Result != nil, func() error {
		_, _, err := c.Result(t.ctx, t.key)
		return err
	})
	refuses("Forget", raw.Forget != nil, func() error { return c.Forget(t.ctx, t.key) })
	refuses("List", raw.List != nil, func() error { return firstError(c.List(t.ctx, t.key)) })
	refuses("Watch", raw.Watch != nil, func() error { return firstError(c.Watch(t.ctx, t.key)) })
	refuses("Downgrade", raw.Downgrade != nil, func() error {
		lock := t.lock(c)
		defer t.unlock(lock)
		return lock.Downgrade(t.ctx)
	})
}

func nothing(context.Context) error { return nil }

// firstError returns the error of a sequence's first element.
func firstError(infos iter.Seq2[locker.Info, error]) error {
	for _, err := range infos {
		return err
	}
	return nil
}
