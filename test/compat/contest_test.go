package compat

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/locker/locker/test/compat/peer"
)

// A contender takes key again and again.
type contender struct {
	// The weights of all who hold together must stay within the limit of each.
	// Only contenders of one group may hold together, and none of group "".
	group         string
	weight, limit int

	lock func() (fence int64, unlock func() error, err error)
}

func (s side) contender(r peer.Request) *contender {
	r.Wait = patience
	c := &contender{lock: func() (int64, func() error, error) {
		g, err := call[peer.Grant](s, "Lock", r)
		return g.Fence, func() error { return s.Call("Peer.Unlock", g, nil) }, err
	}}
	switch {
	case r.Shared:
		c.group = "shared"
	case r.Permits > 0:
		c.group, c.weight, c.limit = "permits", max(r.Weight, 1), r.Permits
	}
	return c
}

// A referee knows who is inside the lock.
type referee struct {
	mu     sync.Mutex
	inside map[*contender]bool
	fence  int64 // the largest so far
}

// enter checks a grant that was asked for when floor was the largest fence.
func (r *referee) enter(c *contender, floor, fence int64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c.group == "" {
		floor = r.fence
	}
	if fence <= floor {
		return fmt.Errorf("%+v got fence %d after %d", *c, fence, floor)
	}
	weight, limit := c.weight, c.limit
	for other := range r.inside {
		if c.group == "" || c.group != other.group {
			return fmt.Errorf("%+v holds beside %+v", *c, *other)
		}
		weight, limit = weight+other.weight, min(limit, other.limit)
	}
	if weight > limit {
		return fmt.Errorf("with %+v, %d permits of %d are taken", *c, weight, limit)
	}
	r.inside[c], r.fence = true, max(r.fence, fence)
	return nil
}

func (r *referee) turn(c *contender) error {
	r.mu.Lock()
	floor := r.fence
	r.mu.Unlock()
	fence, unlock, err := c.lock()
	if err != nil {
		return err
	}
	err = r.enter(c, floor, fence)
	time.Sleep(time.Millisecond)
	r.mu.Lock()
	delete(r.inside, c)
	r.mu.Unlock()
	return errors.Join(err, unlock())
}

// contest checks exclusion, limits and fences, and that every contender gets a fixed number
// of turns. Each stops after its last, because a version that always has a waiter keeps the
// key from the other version.
func contest(t *testing.T, contenders ...*contender) {
	t.Helper()
	const turns = 4
	r, errs := referee{inside: map[*contender]bool{}}, make([]error, len(contenders))
	var wg sync.WaitGroup
	for i, c := range contenders {
		wg.Go(func() {
			for turn := 0; turn < turns && errs[i] == nil; turn++ {
				errs[i] = r.turn(c)
			}
		})
	}
	wg.Wait()
	require.NoError(t, errors.Join(errs...))
}
