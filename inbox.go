package locker

import (
	"crypto/rand"
	"sync"

	"github.com/locker/locker/backend"
)

// inbox routes a client's wake-ups to the calls that they are for.
type inbox struct {
	address   string
	listening sync.Once

	mu    sync.Mutex
	slots map[string]*mailSlot // by token
}

// mailSlot is one token's part of the inbox, guarded by the inbox's mutex.
type mailSlot struct {
	woken bool
	claim backend.Wake  // the last wake-up that carried a claim
	bell  chan struct{} // made when the call first has to wait
}

func (in *inbox) init() {
	in.address = rand.Text()
	in.slots = make(map[string]*mailSlot)
}

// listen starts the client's one listener, if it has not started yet.
func (c *Client) listen() {
	c.inbox.listening.Do(func() {
		c.life.spawn(func() { c.features.Listen(c.life.open, c.inbox.address, c.inbox.deliver) })
	})
}

// open must precede the token's first request: its wake-up can overtake the
// reply.
func (in *inbox) open(token string, s *mailSlot) {
	in.mu.Lock()
	defer in.mu.Unlock()
	*s = mailSlot{}
	in.slots[token] = s
}

func (in *inbox) close(token string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	delete(in.slots, token)
}

func (in *inbox) deliver(w backend.Wake) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if w.Token == "" {
		for _, s := range in.slots {
			s.ring()
		}
	} else if s := in.slots[w.Token]; s != nil {
		if w.Claim > 0 {
			s.claim = w
		}
		s.ring()
	}
}

func (s *mailSlot) ring() {
	if !s.woken && s.bell != nil {
		s.bell <- struct{}{} // there is room: collect empties it when it clears woken
	}
	s.woken = true
}

// bell returns a channel that is ready once a wake-up awaits collection.
func (in *inbox) bell(s *mailSlot) <-chan struct{} {
	in.mu.Lock()
	defer in.mu.Unlock()
	if s.bell == nil {
		s.bell = make(chan struct{}, 1)
	}
	if s.woken && len(s.bell) == 0 {
		s.bell <- struct{}{}
	}
	return s.bell
}

// collect clears the slot and returns the claim that was in it, if any.
func (in *inbox) collect(s *mailSlot) backend.Wake {
	in.mu.Lock()
	defer in.mu.Unlock()
	select {
	case <-s.bell:
	default:
	}
	claim := s.claim
	s.woken, s.claim = false, backend.Wake{}
	return claim
}
