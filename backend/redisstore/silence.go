package redisstore

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/locker/locker/internal/engine/rpc"
	"github.com/locker/locker/internal/store/batch"
)

// A reply that is overdue is either slow, or on a connection that a NAT or a failover has
// silenced. So the store keeps waiting for it, and has the client make a new connection too.
// Redis serves its connections in turn. If the new one answers and the old one still does
// not, the exchange fails, and its requests are sent again.

const (
	// opTime is how much longer an exchange may take for each of its operations. A busy
	// server reads a large one bit by bit, and answers other connections in between.
	opTime = time.Millisecond
	// For slowMemory after a slow reply, the others may take twice as long.
	slowMemory = 3 * time.Second
	// redialPause is about the least time between two new connections to one server.
	redialPause = 2 * time.Second
	// redialTime is how long a new connection has to answer. A batch gets at least as long.
	redialTime = 10 * time.Second
	// overdueReview is how often an exchange that is overdue is looked at.
	overdueReview = 50 * time.Millisecond
)

var errSilent = fmt.Errorf("redisstore: %w", rpc.ErrSilent)

// watchdog looks for a working connection to one server while its replies are overdue.
type watchdog struct {
	mu       sync.Mutex
	slowest  time.Duration // of the recent replies
	slowAt   time.Time     // when that one came
	next     time.Time     // no new connection is made before then
	answered time.Time     // when a new connection last answered
	took     time.Duration // how long that one had taken
}

// flight is an exchange under watch.
type flight struct {
	store  *Store
	dog    *watchdog
	key    string
	sent   time.Time
	giveUp func()
	timer  *time.Timer
	over   atomic.Bool
	ending sync.Mutex // held during giveUp
}

// follow watches an exchange that is about to be sent to the server of key, which is in slot. It
// calls giveUp, on another goroutine, if the connection proves silent before the flight lands.
// The exchange is expected to keep the server at work, or waiting for replicas, for up to wait.
func (s *Store) follow(slot uint16, key string, deadline time.Time, wait time.Duration, giveUp func()) *flight {
	if s.redialer == nil {
		return nil
	}
	f := &flight{store: s, dog: &s.nodeOf(slot).watchdog, key: key, sent: time.Now(), giveUp: giveUp}
	f.timer = time.AfterFunc(wait+rpc.Patience(deadline), f.watch)
	return f
}

// followScripts is follow for an exchange of scripts. Its patience goes by their soonest deadline.
func (s *Store) followScripts(ex exchange, key string) *flight {
	first := ex.scripts[0][0]
	deadline, wait := orLater(first.Deadline()), ex.wait
	for _, ops := range ex.scripts {
		for _, o := range ops {
			if wait += opTime; o.Priority == batch.Urgent {
				deadline = time.Time{}
			} else if own := o.Deadline(); !own.IsZero() && own.Before(deadline) {
				deadline = own
			}
		}
	}
	return s.follow(first.slot, key, deadline, wait, func() { s.abandon(ex.scripts) })
}

// orLater stands in for the deadline of a caller that has none.
func orLater(deadline time.Time) time.Time {
	if deadline.IsZero() {
		return time.Now().Add(time.Minute)
	}
	return deadline
}

// land ends the watch over an exchange whose first command had that error. It returns false
// if the exchange has been given up.
func (f *flight) land(err error) bool {
	if f == nil {
		return true
	}
	f.timer.Stop()
	if took := time.Since(f.sent); took > overdueReview && (err == nil || isTurnedAway(err)) {
		f.dog.noteSlow(took)
	} else if isPoolExhausted(err) {
		f.redial(context.Background()) // the application has all of the client's connections
	}
	f.ending.Lock() // or the sender could reuse what giveUp is still reading
	defer f.ending.Unlock()
	return !f.over.Swap(true)
}

// watch runs from when the exchange is overdue until it is over.
func (f *flight) watch() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	for ; !f.over.Load(); time.Sleep(overdueReview) {
		switch {
		case time.Since(f.sent) < f.dog.usualTime():
		case !f.overtaken():
			f.redial(ctx)
		default:
			f.ending.Lock()
			if !f.over.Swap(true) {
				f.giveUp()
			}
			f.ending.Unlock()
		}
	}
}

func (d *watchdog) noteSlow(took time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if took >= d.slowest || time.Since(d.slowAt) > slowMemory {
		d.slowest, d.slowAt = took, time.Now()
	}
}

// usualTime returns how long a reply may take, to judge by the recent ones.
func (d *watchdog) usualTime() time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Since(d.slowAt) > slowMemory {
		return 0
	}
	return 2 * d.slowest
}

// overtaken reports whether a connection that was made after the exchange was sent has
// answered. If that connection was slow to answer, the exchange gets as much extra time.
func (f *flight) overtaken() bool {
	d := f.dog
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.answered.After(f.sent) && time.Since(d.answered) >= max(d.took, overdueReview)
}

// redial starts a new connection, unless one was started a moment ago. One that hangs does
// not hold up the next.
func (f *flight) redial(ctx context.Context) {
	d, start := f.dog, time.Now()
	d.mu.Lock()
	defer d.mu.Unlock()
	if start.Before(d.next) {
		return
	}
	d.next = start.Add(rpc.Jitter(redialPause))
	go func() {
		ctx, cancel := context.WithTimeout(ctx, redialTime)
		defer cancel()
		if f.store.redialer.Redial(ctx, f.key) == nil {
			d.mu.Lock()
			defer d.mu.Unlock()
			d.answered, d.took = time.Now(), min(time.Since(start), redialPause/4)
		}
	}()
}

// sendWatched is [Conn.Send] for commands that are in no batch. It returns early if the
// connection proves silent.
func (s *Store) sendWatched(ctx context.Context, cmds []Command) {
	own, answered := slices.Clone(cmds), make(chan bool, 1)
	key := cmds[0].Args[cmds[0].KeyIndex]
	f := s.follow(slotOf(key), key, time.Time{}, 0, func() { answered <- false })
	go func() {
		if s.conn.Send(ctx, own); f.land(own[0].Err) {
			answered <- true
		}
	}()
	if <-answered {
		copy(cmds, own)
		return
	}
	for i := range cmds {
		cmds[i].Err = errSilent
	}
}
