package simulation

import (
	"context"
	"sync"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/memory"
)

// flaw wraps a store so that it breaks a rule.
type flaw func(backend.Backend) backend.Backend

// node is a server: a store that can pause, lose a key, and restart empty.
type node struct {
	history *history
	flaw    flaw // or nil

	mu      sync.Mutex
	memory  *memory.Backend
	store   backend.Backend // memory, with the flaw
	life    context.Context // ends at a restart
	end     context.CancelFunc
	pauses  int // that are in force
	pending []func(backend.Backend)
}

func newNode(h *history, f flaw) *node {
	n := &node{history: h, flaw: f}
	n.boot()
	return n
}

func (n *node) boot() {
	n.memory = memory.New()
	n.store = n.memory
	if n.flaw != nil {
		n.store = n.flaw(n.memory)
	}
	n.life, n.end = context.WithCancel(context.Background())
}

func (n *node) current() (store backend.Backend, life context.Context) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.store, n.life
}

// serve runs a request now, or in its turn after a pause.
func (n *node) serve(request func(backend.Backend)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.pauses > 0 {
		n.pending = append(n.pending, request)
	} else {
		request(n.store)
	}
}

// suffer applies a fault that starts now, and returns when the fault is over.
func (n *node) suffer(f fault) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if f.kind == evict {
		n.memory.Lose(f.key)
		return
	}
	n.pauses++
	n.mu.Unlock()
	n.history.sleepUntil(f.to)
	n.mu.Lock()
	if f.kind == restart {
		n.restart()
	}
	if n.pauses--; n.pauses == 0 {
		for _, request := range n.pending {
			request(n.store)
		}
		n.pending = nil
	}
}

// restart swaps in an empty store. In place of a lock delay, each key stays taken until
// its forgotten leases would have lapsed. So a restart is no excuse for a second holder.
func (n *node) restart() {
	held := n.history.inspect(n.memory)
	n.end()
	n.boot()
	for _, state := range held {
		if state.TTL > 0 {
			req := backend.AcquireRequest{Key: state.Key, Token: "delay", TTL: state.TTL}
			res, err := n.memory.Acquire(context.Background(), req)
			n.history.record(message{client: all, key: req.Key, req: req, res: res, err: err})
		}
	}
}
