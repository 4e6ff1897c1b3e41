package quorum

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
)

// vote is one node's answer: yes or no, unless it is a failure.
type vote[T any] struct {
	node  int
	yes   bool
	value T
	err   error
}

// voteOn is the vote of a node that answered a request about its lease with err.
func voteOn(err error) vote[struct{}] {
	if errors.Is(err, backend.ErrLost) {
		return vote[struct{}]{}
	}
	return vote[struct{}]{yes: err == nil, err: err}
}

// tally is the votes that have come in.
type tally[T any] struct {
	yes, no  []T
	heard    []bool // by node
	answered []bool // by node: heard, and not with a failure
	failures failures
}

func newTally[T any](nodes int) *tally[T] {
	return &tally[T]{heard: make([]bool, nodes), answered: make([]bool, nodes)}
}

// answers counts the votes that are not failures.
func (t *tally[T]) answers() int { return len(t.yes) + len(t.no) }

func (t *tally[T]) complete() bool { return t.answers()+len(t.failures) == len(t.heard) }

func (t *tally[T]) add(v vote[T]) {
	t.heard[v.node], t.answered[v.node] = true, v.err == nil
	switch {
	case v.err != nil:
		t.failures = append(t.failures, fmt.Errorf("node %d: %w", v.node, v.err))
	case v.yes:
		t.yes = append(t.yes, v.value)
	default:
		t.no = append(t.no, v.value)
	}
}

// progress is what the votes so far are good for.
type progress int

const (
	open     progress = iota // nothing yet
	passable                 // an answer, which further votes may improve
	settled                  // the answer
)

// poll asks all nodes at once and counts their votes until judge is content or
// ctx ends. The requests do not end with ctx: one that is cut short leaves its
// node in doubt, or without a lease that the others have.
func poll[T any](
	ctx context.Context, b *Backend, ask func(ctx context.Context, node int) vote[T], judge func(*tally[T]) progress,
) *tally[T] {
	t := newTally[T](len(b.nodes))
	votes := make(chan vote[T], len(b.nodes))
	detached := context.WithoutCancel(ctx)
	for node := range b.nodes {
		go func() {
			v := ask(detached, node)
			v.node = node
			votes <- v
		}()
	}

	var impatient <-chan time.Time
	for !t.complete() {
		select {
		case v := <-votes:
			t.add(v)
		case <-impatient:
			return t
		case <-ctx.Done():
			return t
		}
		switch max(judge(t), b.judgeFailures(t.failures)) {
		case settled:
			return t
		case passable:
			if impatient == nil {
				impatient = time.After(b.patience())
			}
		}
	}
	return t
}

// judgeFailures ends a poll in which no majority can answer. If only some of
// the failures are permanent, the other nodes decide whether the call's is.
func (b *Backend) judgeFailures(f failures) progress {
	if !b.blocks(len(f)) {
		return open
	}
	if n := len(f.permanent()); n > 0 && !b.blocks(n) {
		return passable
	}
	return settled
}

// send runs one request to a node within the timeout.
func (b *Backend) send(ctx context.Context, node int, request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	start := time.Now()
	return b.answered(ctx, node, start, request(ctx))
}

// answered notes how a request that was sent at start ended, and returns its error.
func (b *Backend) answered(op context.Context, node int, start time.Time, err error) error {
	b.silent[node].Store(voteOn(err).err != nil && time.Since(start) > b.patience())
	return rpc.TimedOut(op, b.timeout, err)
}

// expectsMore reports whether a node that has yet to vote is likely to.
func (b *Backend) expectsMore(heard []bool) bool {
	for node, ok := range heard {
		if !ok && !b.silent[node].Load() {
			return true
		}
	}
	return false
}

// commonest returns the item whose key occurs most often, and how often that is.
func commonest[T any, K comparable](items []T, key func(T) K) (best T, count int) {
	for _, item := range items {
		n := 0
		for _, other := range items {
			if key(other) == key(item) {
				n++
			}
		}
		if n > count {
			best, count = item, n
		}
	}
	return best, count
}
