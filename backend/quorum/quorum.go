// Package quorum keeps each lock on a majority of independent backends, as the
// Redlock algorithm does, so that locks outlive the failure of a minority.
//
// The nodes must not replicate to one another, and every client of a key must
// use the same ones, in any order. Three nodes tolerate one failure and five
// tolerate two; an even number tolerates no more than the odd one below it.
//
// Nodes are asked in parallel, and a call returns as soon as a majority has
// settled it. Requests to the others carry on in the background, each for at
// most the timeout; see [WithTimeout]. A release that fails on a node is sent to
// it up to seven more times, over 13 s of pauses. Closing a client neither stops
// these requests nor waits for them, so a process that exits may leave a lease
// on a minority, where it lapses.
//
// A renewal that a majority confirms also restores the lease on nodes that have
// lost it, unless another caller has the key there just then. So a hold outlasts
// nodes that restart empty one at a time, a few seconds apart. A node that has
// restarted votes for no new holder until its lock delay is over, so a holder that
// is left with a minority has stopped before the key is granted again.
//
// A quorum offers exclusive locks. It has fences, metadata, minimum holds, local
// hand-off, Inspect, List and Watch if all its nodes do. It has no queue, so
// waiters poll and are served in no order, and it lacks shared holds, permits,
// Once, Detach and Break.
package quorum

import (
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/features"
)

const defaultTimeout = 2 * time.Second

// Backend is a [backend.Backend] that counts the votes of its nodes. It has
// nothing to close.
type Backend struct {
	nodes    []backend.Backend
	offers   []backend.Features // by node
	features backend.Features
	timeout  time.Duration

	ledger  *ledger
	changes changes
	resends atomic.Int64  // releases that wait to be sent again
	silent  []atomic.Bool // by node: its last request was slow to fail
}

// An Option configures a [Backend].
type Option func(*Backend)

// WithTimeout bounds each request to a node, including one that carries on
// after its call has returned. The default is 2 s, like the client's operation
// timeout; raise the two together.
//
// When a majority has answered but does not agree, as in a split vote, a call
// waits for the other nodes for an eighth of this time. An acquire does not wait
// for a node whose last request went unanswered.
func WithTimeout(d time.Duration) Option {
	return func(b *Backend) { b.timeout = d }
}

// New returns a quorum of nodes. No nodes, a nil node or the same backend twice
// is [backend.ErrInvalid]. New cannot tell that two backends lead to one server.
func New(nodes []backend.Backend, opts ...Option) (*Backend, error) {
	if len(nodes) == 0 {
		return nil, invalid("a quorum needs at least one node")
	}
	for i, node := range nodes {
		v := reflect.ValueOf(node)
		if node == nil || v.Kind() == reflect.Pointer && v.IsNil() {
			return nil, invalid("quorum node %d is nil", i)
		}
		// Comparing a struct that holds a func, a map or a slice would panic.
		if first := slices.IndexFunc(nodes[:i], func(other backend.Backend) bool {
			return v.Comparable() && node == other
		}); first >= 0 {
			return nil, invalid("quorum nodes %d and %d are the same backend", first, i)
		}
	}

	b := &Backend{nodes: slices.Clone(nodes), timeout: defaultTimeout, ledger: newLedger()}
	b.changes.byNode = make(map[int]uint64)
	for _, opt := range opts {
		opt(b)
	}
	if b.timeout <= 0 {
		return nil, invalid("the quorum's timeout must be positive, not %v", b.timeout)
	}
	for _, node := range nodes {
		b.offers = append(b.offers, features.Usable(node))
	}
	b.features, b.silent = b.commonFeatures(), make([]atomic.Bool, len(nodes))
	return b, nil
}

// Features implements [backend.Backend].
func (b *Backend) Features() backend.Features { return b.features }

// commonFeatures leaves out ListenBreaks on purpose. An operator breaks a key
// one node at a time, and a holder that heard of the first would renew at once,
// and so repair it.
func (b *Backend) commonFeatures() backend.Features {
	all := backend.Features{
		Fences: true, Metadata: true, Tombstones: true, Linger: true, SplitVotes: true,
		Inspect: b.inspect, List: b.list, Watch: b.watch, Reserve: b.reserve,
		Batch: &backend.Batch{Of: b, Acquire: b.acquireAll, Extend: b.extendAll},
	}
	for _, f := range b.offers {
		all.Fences = all.Fences && f.Fences && f.MinFence // nodes must be brought to agree
		all.Metadata = all.Metadata && f.Metadata
		all.Tombstones = all.Tombstones && f.Tombstones
		all.Linger = all.Linger && f.Linger
		if f.Heartbeat != nil {
			all.Heartbeat = b.heartbeat
		}
		if f.Inspect == nil {
			all.Inspect = nil
		}
		if f.Inspect == nil || f.List == nil {
			all.List = nil
		}
		if f.Watch == nil {
			all.Watch = nil
		}
		if !all.Fences || f.Reserve == nil {
			all.Reserve = nil
		}
		if f.Batch == nil || f.Batch.Extend == nil {
			all.Batch = nil
		}
	}
	all.MinFence = all.Fences
	return all
}

// majority is the number of nodes that decide.
func (b *Backend) majority() int { return len(b.nodes)/2 + 1 }

// blocks reports whether n nodes are too many to leave a majority.
func (b *Backend) blocks(n int) bool { return len(b.nodes)-n < b.majority() }

// patience is how long a call waits for a node whose answer it can do without.
func (b *Backend) patience() time.Duration { return b.timeout / 8 }

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", backend.ErrInvalid, fmt.Sprintf(format, args...))
}
