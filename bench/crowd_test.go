package bench

import (
	"context"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/locker/locker"
)

// crowd is clients whose calls wait until they are told to leave.
//
// They stand for many processes, but share one with the holder. So they come a few
// at a time: all at once, they would keep the holder's goroutines from running for seconds.
type crowd struct {
	site    *site
	clients []*locker.Client
	calls   sync.WaitGroup
	served  chan time.Time // when the first of them got its key

	// arriving has an element for each call that has yet to get its first answer.
	arriving chan struct{}
}

func newCrowd(s *site) *crowd {
	return &crowd{site: s, served: make(chan time.Time, 1), arriving: make(chan struct{}, 256)}
}

// client adds a client, for the calls that join.
func (c *crowd) client() *locker.Client {
	locks := c.site.client(locker.WithHook(func(_ context.Context, e locker.Event) {
		if e.Kind == locker.EventWait {
			<-c.arriving
		}
	}))
	c.clients = append(c.clients, locks)
	return locks
}

func (c *crowd) join(call func() (*locker.Lock, error)) {
	c.arriving <- struct{}{}
	c.calls.Go(func() {
		lock, err := call()
		if err != nil {
			assert.ErrorIs(c.site.b, err, locker.ErrClosed)
			return
		}
		select {
		case c.served <- time.Now():
		default:
		}
		<-lock.Context().Done()
		_ = lock.Unlock()
	})
}

// settle returns when every call waits.
func (c *crowd) settle() {
	for len(c.arriving) > 0 {
		time.Sleep(time.Millisecond)
	}
}

// leave closes the clients one by one. Together they may have so many places
// to give up that the store would not answer the holder in time.
func (c *crowd) leave() {
	for _, locks := range c.clients {
		_ = locks.Close() // a place that it has no time to give up lapses
	}
	c.calls.Wait()
}
