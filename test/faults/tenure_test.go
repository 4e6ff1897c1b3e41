package faults

import (
	"sync"
	"time"

	"github.com/locker/locker"
)

func (m mode) options() (opts []locker.LockOption) {
	if m.Shared {
		opts = append(opts, locker.Shared())
	}
	if m.Permits > 0 {
		opts = append(opts, locker.WithPermits(m.Permits))
	}
	if m.Weight > 0 {
		opts = append(opts, locker.WithWeight(m.Weight))
	}
	if m.Resizable {
		opts = append(opts, locker.Resizable())
	}
	return opts
}

// demand knows since when a worker's callers have wanted each key without a gap.
// A lease that is passed among them cannot be older than that.
type demand struct {
	mu   sync.Mutex
	keys map[string]*spell
}

type spell struct {
	since   time.Duration
	callers int
}

// join counts a caller in, and returns when the earliest spell of its keys began.
func (d *demand) join(keys []string) time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	since := now()
	for _, key := range keys {
		if d.keys[key] == nil {
			d.keys[key] = &spell{since: now()}
		}
		d.keys[key].callers++
		since = min(since, d.keys[key].since)
	}
	return since
}

func (d *demand) leave(keys []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, key := range keys {
		if d.keys[key].callers--; d.keys[key].callers == 0 {
			delete(d.keys, key)
		}
	}
}

// A tenure is a call for a lock and the lock's use, with what will be reported.
type tenure struct {
	hold
	w      *worker
	wanted []string // the keys for which it counts in the worker's demand
	lock   *locker.Lock
}

// ask begins a tenure. Call it before the call for the lock, and call end after Unlock.
func (w *worker) ask(m mode, keys ...string) *tenure {
	t := &tenure{w: w, hold: hold{mode: m}}
	if w.HandOff && m.exclusive() {
		t.wanted, t.Inherited = keys, w.demand.join(keys)
	}
	t.Asked = now()
	return t
}

func (t *tenure) end() { t.w.demand.leave(t.wanted) }

func (t *tenure) begin(lock *locker.Lock) *tenure {
	t.lock, t.Granted = lock, now()
	t.confirm()
	return t
}

// confirm asks the library whether the lock stands. A live context would not
// be proof, since after a pause this goroutine may run before the lock's timer.
// Fence reads the clock, and asks nothing of the store.
func (t *tenure) confirm() bool {
	at := now()
	for _, key := range t.lock.Keys() {
		if _, err := locker.Fence(t.lock.Context(), key); err != nil {
			return false
		}
	}
	t.Until = at
	return true
}

func (t *tenure) record() {
	for _, key := range t.lock.Keys() {
		t.Key = key
		t.Fence, _ = t.lock.FenceOf(key)
		emit(event{Hold: &t.hold})
	}
}

// use does the guarded work. A writer updates the counters around it, and
// does so even if it has lost the lock, as a paused process would.
func (t *tenure) use(work func()) (err error) {
	var writes []func() bool
	if t.exclusive() {
		for _, key := range t.lock.Keys() {
			fence, _ := t.lock.FenceOf(key)
			writes = append(writes, t.w.resource.read(key, fence))
		}
	}
	work()
	for _, write := range writes {
		if !write() {
			err = errFenced
		}
	}
	t.confirm()
	t.record()
	return err
}
