package shards

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/locker/locker"
)

const (
	// A worker makes a round at least every maxPause, in which it tells its group of any change
	// in what it holds.
	maxPause = 500 * time.Millisecond
	// It looks at the group in each round. But a look costs the store more in a large group, so
	// the time between looks grows by this much for each worker.
	lookSpacing = 30 * time.Millisecond

	// After a look, a worker starts at most this many shards, and one more for each that it keeps.
	// While a group forms, its first members' shares are far too large, and asking for all
	// of those locks at once would swamp the store.
	leastStarts = 64

	// The delay before serve is called again grows up to maxRestartDelay. It starts from
	// the beginning after a call that lasted as long as that.
	maxRestartDelay = 10 * time.Second
	// After a loss, the worker waits this long for serve to return before it starts the shard anew.
	stuckAfter = 3 * time.Second
)

var restartDelay = locker.ExponentialBackoff(100*time.Millisecond, maxRestartDelay)

// worker is one call of Run. A shard is known by its index in keys.
type worker struct {
	locks *locker.Client
	keys  []string // sorted
	serve func(ctx context.Context, key string) error
	opts  []locker.LockOption
	group *membership

	shards  map[int]*shard // those whose goroutines may be running
	running sync.WaitGroup
	looked  time.Time               // when it last looked at the group
	fail    context.CancelCauseFunc // ends the worker
}

// shard is a goroutine that waits for a shard's lock and serves it, until that hold ends.
type shard struct {
	stop  context.CancelFunc
	term  atomic.Pointer[context.Context] // nil until it has the lock
	ended atomic.Bool
	lost  time.Time // when the worker first saw that the lock was lost
}

// held reports whether the worker has the shard's lock, and is not giving it up.
func (s *shard) held() bool {
	term := s.term.Load()
	return term != nil && (*term).Err() == nil
}

// stuck reports whether serve has not returned, long after its lock was lost.
func (s *shard) stuck() bool {
	term := s.term.Load()
	if term == nil || locker.FromContext(*term).Context().Err() == nil {
		return false
	}
	s.lost = cmp.Or(s.lost, time.Now())
	return time.Since(s.lost) >= stuckAfter
}

func (w *worker) run(parent context.Context) error {
	ctx, fail := context.WithCancelCause(parent)
	defer fail(nil)
	w.fail = fail
	for ctx.Err() == nil {
		if err := w.round(ctx); incurable(err) {
			fail(err)
		}
		sleep(ctx, maxPause-rand.N(maxPause/2)) // so that workers that start together drift apart
	}

	// The worker leaves first, so that the others queue for its shards while it finishes.
	w.group.leave()
	w.running.Wait()
	cause := context.Cause(ctx)
	if err := parent.Err(); err != nil && !errors.Is(cause, err) {
		return errors.Join(cause, err)
	}
	return cause
}

// round tells the group what the worker holds. If a look is due, it then starts and stops shards
// to match the worker's share. A worker that is not in the group, or cannot look, goes on as it was.
func (w *worker) round(ctx context.Context) error {
	var held []int
	for i, s := range w.shards {
		if s.ended.Load() || s.stuck() {
			delete(w.shards, i)
		} else if s.held() {
			held = append(held, i)
		}
	}
	slices.Sort(held)
	if err := w.group.tell(ctx, held); incurable(err) || !w.group.joined() {
		return err
	}
	if time.Since(w.looked) < time.Duration(w.group.size)*lookSpacing {
		return nil
	}
	w.looked = time.Now()
	peers, err := w.group.look(ctx)
	if err != nil {
		return err
	}

	mine := share(len(w.keys), member{w.group.id, held}, peers)
	room := leastStarts
	for i, s := range w.shards {
		if mine[i] {
			room++
		} else {
			s.stop()
		}
	}
	// A shard that was stopped or lost starts again only once its goroutine has ended or is stuck.
	for i := range mine {
		if w.shards[i] == nil && room > 0 {
			w.shards[i] = w.start(ctx, w.keys[i])
			room--
		}
	}
	return nil
}

func (w *worker) start(ctx context.Context, key string) *shard {
	ctx, stop := context.WithCancel(ctx)
	s := &shard{stop: stop}
	w.running.Go(func() {
		defer s.ended.Store(true)
		defer stop()
		err := w.locks.Do(ctx, key, func(term context.Context) error {
			s.term.Store(&term)
			w.keepServing(term, key)
			return nil
		}, w.opts...)
		if incurable(err) {
			w.fail(err)
		}
	})
	return s
}

// keepServing calls serve until term ends.
func (w *worker) keepServing(term context.Context, key string) {
	for returns := 1; term.Err() == nil; returns++ {
		began := time.Now()
		_ = w.serve(term, key) // serve is called again whatever it returns
		if time.Since(began) >= maxRestartDelay {
			returns = 1
		}
		delay, _ := restartDelay(returns)
		sleep(term, delay)
	}
}

// incurable reports whether waiting cannot cure err. Any other error may pass, such as that of
// middleware that acts as a circuit breaker.
func incurable(err error) bool {
	return errors.Is(err, locker.ErrInvalid) || errors.Is(err, locker.ErrClosed) || errors.Is(err, errors.ErrUnsupported) ||
		errors.Is(err, locker.ErrRefused) && !errors.Is(err, locker.ErrUnavailable)
}

// sleep returns after d, or when ctx ends.
func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
