package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
)

// A load is how hard the workers press.
type load struct {
	Callers int           // in each worker
	Keys    int           // for which all callers contend, in all modes
	Rest    time.Duration // between one caller's operations
	Burden  int           // the most locks that one worker holds for the fault that needs load
}

// The heavy load fills the stores' batches.
var (
	light = load{Callers: 4, Keys: 6, Rest: 25 * time.Millisecond, Burden: 2000}
	heavy = load{Callers: 32, Keys: 48, Burden: 20_000}
)

func keyName(i int) string { return "key:" + strconv.Itoa(i) }

func (l load) anyKey(rng *rand.Rand) string { return keyName(rng.IntN(l.Keys)) }

func (l load) someKeys(rng *rand.Rand, n int) (keys []string) {
	for _, i := range rng.Perm(l.Keys)[:n] {
		keys = append(keys, keyName(i))
	}
	return keys
}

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
	{"exclusive", 25, always, inMode(mode{})},
	{"rush", 3, always, (*worker).rush},
	{"shared", 15, func(f backend.Features) bool { return f.Shared }, inMode(mode{Shared: true})},
	{"permits", 12, func(f backend.Features) bool { return f.Permits }, inMode(mode{Permits: 2})},
	{"weight", 4, func(f backend.Features) bool { return f.Weights }, inMode(mode{Permits: 2, Weight: 2})},
	{"resizable", 8, func(f backend.Features) bool { return f.Resizable && f.Weights }, (*worker).resizable},
	{"Downgrade", 4, func(f backend.Features) bool { return f.Downgrade != nil }, (*worker).downgrade},
	{"LockAll", 5, always, (*worker).lockAll},
	{"LockAny", 4, always, (*worker).lockAny},
	{"Shutdown", 1, always, (*worker).shutDown},
	{"Once", 8, func(f backend.Features) bool { return f.Once }, (*worker).once},
	{"OnceValue", 8, func(f backend.Features) bool { return f.Values }, (*worker).onceValue},
	{"Forget", 1, func(f backend.Features) bool { return f.Forget != nil }, (*worker).forget},
	{"Detach", 4, func(f backend.Features) bool { return f.Transfer != nil }, (*worker).detach},
	{"Inspect", 10, func(f backend.Features) bool { return f.Inspect != nil }, (*worker).inspect},
	{"Break", 1, func(f backend.Features) bool { return f.Break != nil }, (*worker).breakKey},
}

func always(backend.Features) bool { return true }

func pick[T any](rng *rand.Rand, items ...T) T { return items[rng.IntN(len(items))] }

func (w *worker) work(rng *rand.Rand) {
	var menu []operation
	for _, op := range operations {
		if op.offered(w.store.Features()) {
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

// terms returns random options. Leases are shorter or longer than a claim. Waits end at
// once, in the middle of a hand-off, or seldom.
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

// toil stands for guarded work. It mostly takes no time, and now and then outlasts a claim's
// renewal or a short lease.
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

func inMode(m mode) func(*worker, *rand.Rand) error {
	return func(w *worker, rng *rand.Rand) error {
		err := w.cycle(rng, m, terms(rng), w.anyKey(rng))
		if m.Permits > 0 && errors.Is(err, locker.ErrInvalid) {
			return locker.ErrBusy // resizable holders have another limit
		}
		return err
	}
}

func (w *worker) resizable(rng *rand.Rand) error {
	m := mode{Permits: pick(rng, 2, maxPermits), Weight: pick(rng, 1, 1, 2), Resizable: true}
	return w.cycle(rng, m, terms(rng), w.anyKey(rng))
}

func (w *worker) lockAll(rng *rand.Rand) error {
	return w.cycle(rng, mode{}, terms(rng), w.someKeys(rng, 2)...)
}

// rush has several callers ask for a key on the same terms, so that they can
// share a turn.
func (w *worker) rush(rng *rand.Rand) error {
	key, opts := w.anyKey(rng), []locker.LockOption{locker.WithTTL(time.Second), locker.WithWait(time.Second)}
	errs := make([]error, 4)
	var wg sync.WaitGroup
	for i := range errs {
		rng := rand.New(rand.NewPCG(rng.Uint64(), 0))
		wg.Go(func() { errs[i] = w.cycle(rng, mode{}, opts, key) })
	}
	wg.Wait()
	return errors.Join(errs...)
}

func (w *worker) cycle(rng *rand.Rand, m mode, opts []locker.LockOption, keys ...string) error {
	t := w.ask(m, keys...)
	defer t.end()
	lock, err := w.locks.LockAll(context.Background(), keys, append(m.options(), opts...)...)
	if err != nil {
		return err
	}
	err = t.begin(lock).use(func() { toil(rng) })
	return errors.Join(err, lock.Unlock())
}

func (w *worker) lockAny(rng *rand.Rand) error {
	keys := w.someKeys(rng, 3)
	t := w.ask(mode{}, keys...)
	defer t.end()
	lock, err := w.locks.LockAny(context.Background(), keys, terms(rng)...)
	if err != nil {
		return err
	}
	if got := lock.Keys(); len(got) != 1 || !slices.Contains(keys, got[0]) {
		return fmt.Errorf("LockAny of %q holds %q", keys, got)
	}
	err = t.begin(lock).use(func() { toil(rng) })
	return errors.Join(err, lock.Unlock())
}

// downgrade goes on as a reader even if Downgrade fails, as docs/sharing.md says to.
func (w *worker) downgrade(rng *rand.Rand) error {
	key := w.anyKey(rng)
	t := w.ask(mode{}, key)
	defer t.end()
	lock, err := w.locks.Lock(context.Background(), key, terms(rng)...)
	if err != nil {
		return err
	}
	err = t.begin(lock).use(func() {})
	if t.Downgraded = t.Until; t.Until > 0 {
		err = errors.Join(err, lock.Downgrade(context.Background()))
		time.Sleep(2 * time.Millisecond)
		t.confirm()
		t.record()
	}
	return errors.Join(err, lock.Unlock())
}

// shutDown holds a key on a client of its own, and does its work while that
// client is shutting down.
func (w *worker) shutDown(rng *rand.Rand) error {
	ctx, key, locks := context.Background(), w.anyKey(rng), w.newClient()
	t := w.ask(mode{}, key)
	defer t.end()
	defer locks.Close()
	lock, err := locks.Lock(ctx, key, terms(rng)...)
	if err != nil {
		return err
	}
	t.begin(lock)
	done := make(chan error)
	go func() { done <- locks.Shutdown(ctx) }()
	err = t.use(func() { time.Sleep(pick(rng, time.Millisecond, 100*time.Millisecond)) })
	if cause := context.Cause(lock.Context()); errors.Is(cause, locker.ErrClosed) {
		panic("Shutdown interrupted a holder: " + cause.Error())
	}
	return errors.Join(err, lock.Unlock(), <-done)
}

// recordKey is shared by all who ask for it at about the same time.
func recordKey(kind string) string { return fmt.Sprint(kind, ":", now().Milliseconds()/100) }

// attempt is the function of Once, which fails a third of the time.
func (t *tenure) attempt(ctx context.Context, rng *rand.Rand) error {
	t.begin(locker.FromContext(ctx))
	defer flush()
	defer t.record()
	time.Sleep(2 * time.Millisecond)
	t.confirm()
	if t.Succeeded = rng.IntN(3) > 0; !t.Succeeded {
		return errWork
	}
	return nil
}

func (c onceCall) conclude(err error) error {
	if err == nil {
		c.Until = now()
		emit(event{Once: &c})
	} else if errors.Is(err, errWork) {
		return nil
	}
	return err
}

func (w *worker) once(rng *rand.Rand) error {
	key, t := recordKey("once"), &tenure{w: w, hold: hold{Asked: now()}}
	ran, err := w.locks.Once(context.Background(), key, time.Hour,
		func(ctx context.Context) error { return t.attempt(ctx, rng) }, terms(rng)...)
	return onceCall{span: span{From: t.Asked}, Key: key, Ran: ran}.conclude(err)
}

func (w *worker) onceValue(rng *rand.Rand) error {
	key, t := recordKey("value"), &tenure{w: w, hold: hold{Asked: now()}}
	value, ran, err := w.locks.OnceValue(context.Background(), key, time.Hour, func(ctx context.Context) ([]byte, error) {
		return []byte(decimal(locker.FromContext(ctx).Fence())), t.attempt(ctx, rng)
	}, terms(rng)...)
	fence, parseErr := strconv.ParseInt(string(value), 10, 64)
	if parseErr != nil {
		fence = -1
	}
	return onceCall{span{From: t.Asked}, key, ran, fence}.conclude(err)
}

// forget, like Break, may take effect late, but only on the record that it saw.
func (w *worker) forget(*rand.Rand) error {
	l := loss{span{From: now()}, recordKey("value"), fenceOnly}
	emit(event{Forget: &l})
	flush()
	err := w.locks.Forget(context.Background(), l.Key)
	l.Until = now()
	emit(event{Forget: &l})
	return err
}

func (w *worker) detach(rng *rand.Rand) error {
	ctx, key := context.Background(), w.anyKey(rng)
	t := w.ask(mode{}, key)
	defer t.end()
	lock, err := w.locks.Lock(ctx, key, terms(rng)...)
	if err != nil {
		return err
	}
	defer lock.Unlock() // it matters only if Detach failed
	if err := t.begin(lock).use(func() {}); err != nil {
		return err
	}
	flush()
	ticket, err := lock.Detach(ctx, time.Second)
	if err == nil {
		w.resource.post(ticket)
	}
	return err
}

func (w *worker) resumeTickets() {
	for {
		ticket := w.resource.collect()
		go func() { report("Resume", w.resume(ticket, true)) }()
	}
}

// resume tries the ticket a second time while it holds the lock. Should that
// work, it leaves the counter alone, which cannot tell equal fences apart.
func (w *worker) resume(ticket string, first bool) error {
	t := &tenure{w: w, hold: hold{Asked: now(), Resumed: true}}
	lock, err := w.locks.Resume(context.Background(), ticket, locker.WithTTL(time.Second), locker.WithWait(time.Second))
	if err != nil {
		return err
	}
	if t.begin(lock); first {
		err = t.use(func() { _ = w.resume(ticket, false) })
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
	t := w.ask(mode{}, key)
	defer t.end()
	lock, err := w.locks.Lock(context.Background(), key, locker.WithTTL(time.Second))
	if err != nil {
		return err
	}
	err = t.begin(lock).use(func() {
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
