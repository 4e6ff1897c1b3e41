package redisstore

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/locker/locker/backend"
)

// maxTrials is how many values of one context key are tried before the key is
// trusted. A tracing hook reads a new value in every call, and must not cost every
// call a round trip.
const maxTrials = 4

// hooks finds out whether the client's hooks or wrappers name keys by a value in
// the context, such as a tenant. Batches and renewals are sent without their
// callers' values, so all tenants would share one lock and one record of Once.
//
// The store asks the server what a key is called, under a context that notes which
// values the client looks for. A call that has one of those values then has the
// same question asked under its own values. Any other call costs nothing more.
type hooks struct {
	known atomic.Pointer[hookFacts] // nil until the server has answered once
	mu    sync.Mutex                // for replacing known
}

// hookFacts is never changed once it is stored.
type hookFacts struct {
	renames bool // the client changes keys even without a caller's values
	reads   []contextRead
	// refusal is set once a caller's values have changed a key. It is the answer to
	// every later call that has a value which has not been tried.
	refusal error
}

// contextRead is a context key that the client looks for.
type contextRead struct {
	key      any
	harmless []any // values that left a key's name as it was
}

// untried returns the caller's value for the key, if it has one that is not known
// to be harmless.
func (r contextRead) untried(caller context.Context) any {
	value := caller.Value(r.key)
	if value == nil || slices.ContainsFunc(r.harmless, func(known any) bool { return same(known, value) }) {
		return nil
	}
	return value
}

// same is ==, but false for values such as maps, on which that panics.
func same(a, b any) bool { return reflect.ValueOf(a).Comparable() && a == b }

// doubts reports whether the caller's values may change the names of keys. The
// store's own operations may have no caller.
func (f *hookFacts) doubts(caller context.Context) bool {
	return caller != nil && slices.ContainsFunc(f.reads, func(r contextRead) bool {
		return (len(r.harmless) < maxTrials || f.refusal != nil) && r.untried(caller) != nil
	})
}

// doubtAny is doubts for all the callers in scripts. The facts must be known.
func (h *hooks) doubtAny(scripts []script) bool {
	facts := h.known.Load()
	for _, ops := range scripts {
		for _, o := range ops {
			if facts.doubts(o.caller) {
				return true
			}
		}
	}
	return false
}

// learn stores the facts with more keys that the client looks for, and a change.
func (h *hooks) learn(keys []any, change func(*hookFacts)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	var facts hookFacts
	if old := h.known.Load(); old != nil {
		facts = *old
		facts.reads = slices.Clone(old.reads)
	}
	for _, key := range keys {
		// A key that is not equal to itself cannot be one of context.WithValue's.
		if same(key, key) && !slices.ContainsFunc(facts.reads, func(r contextRead) bool { return r.key == key }) {
			facts.reads = append(facts.reads, contextRead{key: key})
		}
	}
	change(&facts)
	h.known.Store(&facts)
}

// checkHooks returns an error if the values of o's caller change the names of keys.
func (s *Store) checkHooks(ctx context.Context, o *op) error {
	h, key := &s.checks.hooks, s.counterOf(o.slot)
	if facts := h.known.Load(); facts != nil {
		if !facts.doubts(o.caller) {
			return nil
		}
		if facts.refusal != nil {
			return facts.refusal
		}
	}

	bare, read, err := s.nameOf(ctx, context.Background(), key)
	if err != nil {
		return err
	}
	h.learn(read, func(f *hookFacts) { f.renames = bare != key })
	if !h.known.Load().doubts(o.caller) {
		return nil
	}

	named, read, err := s.nameOf(ctx, o.caller, key)
	if err != nil {
		return err
	}
	if named != bare {
		err = fmt.Errorf("%w: a hook or wrapper of the Redis client names keys by a value in the context (%.100q becomes %.100q), "+
			"which batches and renewals do not carry; give locks a client without it, and put the tenant in the lock's key",
			backend.ErrRefused, bare, named)
		h.learn(read, func(f *hookFacts) { f.refusal = err })
		return err
	}
	h.learn(read, func(f *hookFacts) {
		for i, r := range f.reads {
			if value := r.untried(o.caller); value != nil && len(r.harmless) < maxTrials {
				f.reads[i].harmless = append(slices.Clip(r.harmless), value)
			}
		}
	})
	return nil
}

// nameOf asks the server what key is called when it is sent under ctx with the
// given values. It also returns the context keys that the client looked for.
func (s *Store) nameOf(ctx, values context.Context, key string) (name string, read []any, err error) {
	noting := &notingContext{Context: ctx, values: context.WithoutCancel(values)}
	cmds := []Command{echo(key)}
	if s.sendWatched(noting, cmds); cmds[0].Err != nil {
		return "", nil, s.classify(cmds[0].Err)
	}
	return cmds[0].Reply, noting.stop(), nil
}

// notingContext is a sender's context with a caller's values. It notes the keys
// that it is asked for.
type notingContext struct {
	context.Context
	values context.Context

	mu      sync.Mutex
	keys    []any
	stopped bool
}

func (c *notingContext) Value(key any) any {
	if own := c.Context.Value(key); own != nil {
		return own // package context is looking for the parent of a derived context
	}
	c.mu.Lock()
	if !c.stopped {
		c.keys = append(c.keys, key)
	}
	c.mu.Unlock()
	return c.values.Value(key)
}

// stop returns the keys so far. The client may keep the context and go on using it.
func (c *notingContext) stop() []any {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stopped = true
	return c.keys
}
