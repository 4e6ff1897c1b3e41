package memory

import (
	"context"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/store/machine"
)

// Callbacks run with the mutex held, so none follows its listener's return.

// during runs start, waits for ctx to end, and runs stop. Both hold the mutex.
func (b *Backend) during(ctx context.Context, start, stop func()) {
	b.mu.Lock()
	start()
	b.mu.Unlock()

	<-ctx.Done()

	b.mu.Lock()
	defer b.mu.Unlock()
	stop()
}

func (b *Backend) listen(ctx context.Context, address string, deliver func(backend.Wake)) {
	b.during(ctx, func() {
		b.listeners[address] = deliver
		deliver(backend.Wake{})
	}, func() {
		delete(b.listeners, address)
	})
}

func (b *Backend) listenBreaks(ctx context.Context, broken func(key string)) {
	b.during(ctx,
		func() { b.breakListeners[&broken] = struct{}{} },
		func() { delete(b.breakListeners, &broken) })
}

func (b *Backend) watch(ctx context.Context, key string, changed func()) {
	b.during(ctx, func() {
		if b.watchers[key] == nil {
			b.watchers[key] = make(map[*func()]struct{})
		}
		b.watchers[key][&changed] = struct{}{}
		changed()
	}, func() {
		delete(b.watchers[key], &changed)
		if len(b.watchers[key]) == 0 {
			delete(b.watchers, key)
		}
	})
}

// announce tells the listeners what a step on a key has done.
func (b *Backend) announce(key string, s *machine.Step) {
	for _, n := range s.Wakes {
		if deliver := b.listeners[n.Address]; deliver != nil {
			deliver(n.Wake)
		}
	}
	if s.Broken {
		for broken := range b.breakListeners {
			(*broken)(key[:min(len(key), backend.BreakNoticeBytes)])
		}
	}
	if s.Changed {
		for changed := range b.watchers[key] {
			(*changed)()
		}
	}
}
