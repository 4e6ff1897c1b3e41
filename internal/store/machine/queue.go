package machine

import (
	"container/list"
	"time"

	"github.com/locker/locker/backend"
)

// waiter is a place in a queue. It lives for as long as its address does.
type waiter struct {
	req     backend.AcquireRequest // the one with the highest Place.Attempt
	joined  time.Time
	element *list.Element
	unread  int // if positive, this stands for so many waiters, and nobody behind it is served
}

// queue is the waiters for one key. The nil queue is empty.
type queue struct {
	order   list.List // of *waiter
	byToken map[string]*waiter
	once    int     // how many a record of Once would satisfy
	gap     *waiter // stands for the unread ones, if there are any
}

func (q *queue) len() int {
	if q == nil {
		return 0
	}
	return q.order.Len() + max(q.unread()-1, 0)
}

// unread returns how many of its waiters a store has not read.
func (q *queue) unread() int {
	if q == nil || q.gap == nil {
		return 0
	}
	return q.gap.unread
}

// all yields the waiters in order. The one that was yielded may leave.
func (q *queue) all(yield func(*waiter) bool) {
	if q == nil {
		return
	}
	for e := q.order.Front(); e != nil; {
		w := e.Value.(*waiter)
		if e = e.Next(); !yield(w) {
			return
		}
	}
}

// first returns the head of the queue, or nil.
func (q *queue) first() *waiter {
	for w := range q.all {
		return w
	}
	return nil
}

// join takes a place, or keeps the one that the token has.
func (q *queue) join(req *backend.AcquireRequest, now time.Time) *waiter {
	w := q.byToken[req.Token]
	switch {
	case w == nil:
		w = &waiter{req: *req, joined: now}
		w.element, q.byToken[req.Token] = q.order.PushBack(w), w
		if req.Once {
			q.once++
		}
	case req.Place.Attempt >= w.req.Place.Attempt:
		w.req = *req
	}
	return w
}

func (q *queue) leave(token string) {
	if q == nil {
		return
	}
	if w := q.byToken[token]; w != nil {
		q.order.Remove(w.element)
		delete(q.byToken, token)
		if w.req.Once {
			q.once--
		}
	}
}
