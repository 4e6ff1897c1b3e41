package faults

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
)

// A load is how hard the workers press.
type load struct {
	Callers int           // in each worker
	Keys    int           // for which all callers contend, in all modes
	Rest    time.Duration // between one caller's operations
}

// The heavy load fills the stores' batches.
var (
	light = load{Callers: 4, Keys: 6, Rest: 10 * time.Millisecond}
	heavy = load{Callers: 32, Keys: 48}
)

func keyName(i int) string { return "key:" + strconv.Itoa(i) }

func (l load) anyKey(rng *rand.Rand) string { return keyName(rng.IntN(l.Keys)) }

// One key in six is open to Break. Only a fault takes the others from a holder.
func (l load) breakableKey(rng *rand.Rand) string { return keyName(6*rng.IntN(l.Keys/6) + 5) }
func (l load) safeKey(rng *rand.Rand) string      { return keyName(6*rng.IntN(l.Keys/6) + rng.IntN(5)) }

var (
	errFenced = errors.New("the counter refused the fence")
	errWork   = errors.New("the work failed")
)

type operation struct {
	name    string
	weight  int
	offered func(backend.Features) bool
	run     func(*worker, *rand.Rand) error
}

var operations = []operation{
	{"exclusive", 30, always, inMode(backend.Mode{})},
	{"shared", 20, func(f backend.Features) bool { return f.Shared }, inMode(backend.Mode{Shared: true})},
	{"permits", 20, func(f backend.Features) bool { return f.Permits }, inMode(backend.Mode{Permits: 2})},
	{"LockAll", 5, always, (*worker).lockAll},
	{"Once", 10, func(f backend.Features) bool { return f.Once }, (*worker).once},
	{"Detach", 4, func(f backend.Features) bool { return f.Transfer != nil }, (*worker).detach},
	{"Inspect", 10, func(f backend.Features) bool { return f.Inspect != nil }, (*worker).inspect},
	{"Break", 1, func(f backend.Features) bool { return f.Break != nil }, (*worker).breakKey},
}

func always(backend.Features) bool { return true }

func pick[T any](rng *rand.Rand, items ...T) T { return items[rng.IntN(len(items))] }

func (w *worker) work(rng *rand.Rand) {
	var menu []operation
	for _, op := range operations {
		if op.offered(w.features) {
			menu = append(menu, slices.Repeat([]operation{op}, op.weight)...)
		}
	}
	var backoff time.Duration
	for {
		op := pick(rng, menu...)
		// Callers that give up and come straight back would swamp a slow machine.
		if report(op.name, op.run(w, rng)) == outcomeUnavailable {
			backoff = min(2*backoff+poll, time.Second)
		} else {
			backoff /= 4
		}
		time.Sleep(w.Rest + backoff)
	}
}

// terms mixes leases that are shorter and longer than a claim, and waits that
// end at once, in the middle of a hand-off, or seldom.
func terms(rng *rand.Rand) []locker.LockOption {
	const ms = time.Millisecond
	opts := []locker.LockOption{
		locker.WithTTL(pick(rng, 150*ms, 1000*ms, 3000*ms, 3500*ms)),
		locker.WithWait(pick(rng, 0, 3*ms, 30*ms, 200*ms, 200*ms, 200*ms, 200*ms, 2000*ms)),
	}
	if rng.IntN(10) == 0 {
		opts = append(opts, locker.WithoutRenewal())
	}
	return opts
}

// toil is mostly nothing, and now and then outlasts a claim's renewal or a
// short lease.
func toil(rng *rand.Rand) {
	switch n := rng.IntN(2000); {
	case n == 0:
		time.Sleep(200 * time.Millisecond)
	case n < 20:
		time.Sleep(15 * time.Millisecond)
	case n < 200:
		time.Sleep(time.Millisecond)
	}
}

// A tenure is a lock in use, with what will be reported of it.
type tenure struct {
	hold
	w    *worker
	lock *locker.Lock
	keys []string
}

func (w *worker) begin(lock *locker.Lock, asked time.Duration, mode backend.Mode, keys ...string) *tenure {
	t := &tenure{hold: hold{Mode: mode, Asked: asked, Granted: now()}, w: w, lock: lock, keys: keys}
	t.confirm()
	return t
}

// confirm asks the library whether the lock stands. A live context would not
// be proof, since after a pause this goroutine may run before the lock's timer.
// Re-entry reads the clock, and asks nothing of the store.
func (t *tenure) confirm() bool {
	at := now()
	inner, err := t.w.locks.LockAll(t.lock.Context(), t.keys, modeOption(t.Mode), locker.WithWait(0))
	if err != nil || inner.Unlock() != nil {
		return false
	}
	t.Until = at
	return true
}

func (t *tenure) record() {
	for _, key := range t.keys {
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
		for _, key := range t.keys {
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

func modeOption(m backend.Mode) locker.LockOption {
	switch {
	case m.Shared:
		return locker.Shared()
	case m.Permits > 0:
		return locker.WithPermits(m.Permits)
	}
	return locker.Exclusive()
}

func inMode(mode backend.Mode) func(*worker, *rand.Rand) error {
	return func(w *worker, rng *rand.Rand) error { return w.cycle(rng, mode, w.anyKey(rng)) }
}

func (w *worker) lockAll(rng *rand.Rand) error {
	order := rng.Perm(w.Keys)
	return w.cycle(rng, backend.Mode{}, keyName(order[0]), keyName(order[1]))
}

func (w *worker) cycle(rng *rand.Rand, mode backend.Mode, keys ...string) error {
	asked := now()
	lock, err := w.locks.LockAll(context.Background(), keys, append(terms(rng), modeOption(mode))...)
	if err != nil {
		return err
	}
	err = w.begin(lock, asked, mode, keys...).use(func() { toil(rng) })
	return errors.Join(err, lock.Unlock())
}

// once shares its key with all who call it at about the same time.
func (w *worker) once(rng *rand.Rand) error {
	asked := now()
	key := fmt.Sprint("once:", asked.Milliseconds()/100)
	ran, err := w.locks.Once(context.Background(), key, time.Hour, func(ctx context.Context) error {
		t := w.begin(locker.FromContext(ctx), asked, backend.Mode{}, key)
		defer flush()
		defer t.record()
		time.Sleep(2 * time.Millisecond)
		t.confirm()
		if t.Succeeded = rng.IntN(3) > 0; !t.Succeeded {
			return errWork
		}
		return nil
	}, terms(rng)...)
	if err == nil {
		emit(event{Once: &onceCall{span{asked, now()}, key, ran}})
	} else if errors.Is(err, errWork) {
		return nil
	}
	return err
}

type parcel struct{ Key, Ticket string }

func (w *worker) detach(rng *rand.Rand) error {
	ctx, key, asked := context.Background(), w.anyKey(rng), now()
	lock, err := w.locks.Lock(ctx, key, terms(rng)...)
	if err != nil {
		return err
	}
	defer lock.Unlock() // it matters only if Detach failed
	if err := w.begin(lock, asked, backend.Mode{}, key).use(func() {}); err != nil {
		return err
	}
	flush()
	ticket, err := lock.Detach(ctx, time.Second)
	if err == nil {
		w.resource.post(must(json.Marshal(parcel{key, ticket})))
	}
	return err
}

func (w *worker) resumeTickets() {
	for {
		var p parcel
		if err := json.Unmarshal(w.resource.collect(), &p); err != nil {
			panic(err)
		}
		go func() { report("Resume", w.resume(p, true)) }()
	}
}

// resume tries the ticket a second time while it holds the lock. Should that
// work, it leaves the counter alone, which cannot tell equal fences apart.
func (w *worker) resume(p parcel, first bool) error {
	asked := now()
	lock, err := w.locks.Resume(context.Background(), p.Ticket, locker.WithTTL(time.Second), locker.WithWait(time.Second))
	if err != nil {
		return err
	}
	t := w.begin(lock, asked, backend.Mode{}, p.Key)
	if t.Resumed = true; first {
		err = t.use(func() { _ = w.resume(p, false) })
	} else {
		t.record()
	}
	return errors.Join(err, lock.Unlock())
}

func (w *worker) inspect(rng *rand.Rand) error {
	s := sighting{Key: w.anyKey(rng), span: span{From: now()}}
	info, err := w.locks.Inspect(context.Background(), s.Key)
	if err != nil {
		return err
	}
	s.Until = now()
	for _, h := range info.Holders {
		s.Fences = append(s.Fences, h.Fence)
	}
	emit(event{Sighting: &s})
	return nil
}

// breakKey may take effect after it has returned, but then only on holders
// that it saw before.
func (w *worker) breakKey(rng *rand.Rand) error {
	l := loss{span{From: now()}, w.breakableKey(rng), fenceOnly}
	emit(event{Break: &l})
	flush()
	err := w.locks.Break(context.Background(), l.Key)
	l.Until = now()
	emit(event{Break: &l})
	return err
}

// holdForFault keeps key for as long as the library says so, and writes to the
// counter when finish is closed.
func (w *worker) holdForFault(key string, finish <-chan struct{}) error {
	asked := now()
	lock, err := w.locks.Lock(context.Background(), key, locker.WithTTL(time.Second))
	if err != nil {
		return err
	}
	t := w.begin(lock, asked, backend.Mode{}, key)
	err = t.use(func() {
		t.Victim = true
		for t.record(); ; {
			select {
			case <-finish:
				return
			case <-time.After(5 * time.Millisecond):
				if t.confirm() {
					t.record()
				}
			}
		}
	})
	return errors.Join(err, lock.Unlock())
}
