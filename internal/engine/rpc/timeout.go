package rpc

import (
	"context"
	"sync/atomic"
	"time"
)

// A timer and a context of its own would be a seventh of what a request costs
// the client. This file spares most requests both.

// sharedTimeout gives one context to the requests that start at about the same
// time.
type sharedTimeout struct {
	parent context.Context
	length time.Duration
	last   atomic.Pointer[startedTimeout]
}

type startedTimeout struct {
	start  time.Time
	ctx    context.Context
	cancel context.CancelFunc // never called: others may be using ctx
}

// begin returns a context that ends with the parent, or else after the timeout
// less at most a hundredth.
func (s *sharedTimeout) begin() context.Context {
	t := s.last.Load()
	if t == nil || time.Since(t.start) > s.length/100 {
		t = &startedTimeout{start: time.Now()}
		t.ctx, t.cancel = context.WithTimeout(s.parent, s.length)
		s.last.Store(t)
	}
	return t.ctx
}

// limited is a caller's context that also ends with limit. It joins the two only
// when it is asked for a single channel.
type limited struct {
	caller, limit context.Context
	joined        atomic.Pointer[joinedContext]
}

type joinedContext struct {
	ctx    context.Context
	cancel context.CancelFunc
	stop   func() bool
}

// Await receives from done, and reports whether it could before ctx ended. For
// the context of an exchange, that is far cheaper than a select on ctx.Done.
func Await(ctx context.Context, done <-chan struct{}) bool {
	var ended, expired <-chan struct{}
	if l, ok := ctx.(*limited); ok {
		ended, expired = l.caller.Done(), l.limit.Done()
	} else {
		ended = ctx.Done()
	}
	select {
	case <-done:
		return true
	case <-ended:
	case <-expired:
	}
	return false
}

func (l *limited) Done() <-chan struct{} { return l.join().Done() }

func (l *limited) Err() error {
	if l.caller.Err() != nil || l.limit.Err() != nil {
		<-l.Done() // Err must not be set before Done is closed, which is imminent
	}
	if j := l.joined.Load(); j != nil {
		return j.ctx.Err()
	}
	return nil
}

func (l *limited) Deadline() (time.Time, bool) {
	end, _ := l.limit.Deadline()
	if own, ok := l.caller.Deadline(); ok && own.Before(end) {
		return own, true
	}
	return end, true
}

func (l *limited) Value(key any) any {
	if j := l.joined.Load(); j != nil {
		return j.ctx.Value(key) // lets a derived context follow it without a goroutine
	}
	return l.caller.Value(key)
}

func (l *limited) join() context.Context {
	if l.joined.Load() == nil {
		end, _ := l.limit.Deadline()
		j := new(joinedContext)
		j.ctx, j.cancel = context.WithDeadline(l.caller, end)
		j.stop = context.AfterFunc(l.limit, func() {
			if time.Now().Before(end) { // otherwise the error is the deadline's
				j.cancel()
			}
		})
		if !l.joined.CompareAndSwap(nil, j) {
			j.release()
		}
	}
	return l.joined.Load().ctx
}

// release frees what joining has set up.
func (l *limited) release() {
	if j := l.joined.Load(); j != nil {
		j.release()
	}
}

func (j *joinedContext) release() {
	j.stop()
	j.cancel()
}
