package quorum

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
)

// scan is how far one node has been listed. A cursor is that of every node.
type scan struct {
	Cursor []byte `json:"c,omitempty"` // not a string, which JSON would hold to UTF-8
	Done   bool   `json:"d,omitempty"`
}

type nodePage struct {
	node int
	backend.ListResult
}

// list reads a page from each node, and ends when a majority has been read to
// the end: that includes a node of every lock that is held. A node that fails or
// is slow stays where it was.
func (b *Backend) list(ctx context.Context, req backend.ListRequest) (res backend.ListResult, err error) {
	if err := ctx.Err(); err != nil {
		return res, err
	}
	scans := make([]scan, len(b.nodes))
	if req.Cursor != "" && (json.Unmarshal([]byte(req.Cursor), &scans) != nil || len(scans) != len(b.nodes)) {
		return res, invalid("the cursor %.100q is not one of this quorum's", req.Cursor)
	}
	ask := func(ctx context.Context, node int) (v vote[nodePage]) {
		v.yes, v.value.node = true, node
		if !scans[node].Done {
			v.err = b.send(ctx, node, func(ctx context.Context) (err error) {
				v.value.ListResult, err = b.offers[node].List(ctx, backend.ListRequest{Prefix: req.Prefix, Cursor: string(scans[node].Cursor)})
				return err
			})
		}
		return v
	}
	t := poll(ctx, b, ask, func(t *tally[nodePage]) progress {
		if len(t.yes) >= b.majority() {
			return settled
		}
		return open
	})
	if len(t.yes) < b.majority() {
		return res, b.noMajority(ctx, t.failures)
	}
	if res.States, err = b.merge(ctx, t.yes); err != nil {
		return backend.ListResult{}, err
	}

	next := slices.Clone(scans) // stragglers still read scans
	for _, page := range t.yes {
		next[page.node] = scan{Cursor: []byte(page.Cursor), Done: page.Cursor == ""}
	}
	if done := slices.DeleteFunc(slices.Clone(next), func(s scan) bool { return !s.Done }); len(done) >= b.majority() {
		return res, nil
	}
	cursor, err := json.Marshal(next)
	res.Cursor = string(cursor)
	return res, err
}

// merge describes the keys on some pages as inspect would. It asks the nodes
// only about those on which the pages do not agree.
func (b *Backend) merge(ctx context.Context, pages []nodePage) ([]backend.State, error) {
	seen := make(map[string]map[int]backend.State) // by key and node
	for _, page := range pages {
		for _, s := range page.States {
			if seen[s.Key] == nil {
				seen[s.Key] = make(map[int]backend.State)
			}
			seen[s.Key][page.node] = s
		}
	}
	var agreed, unsure []backend.State
	for key, byNode := range seen {
		if s, same := b.commonState(slices.Collect(maps.Values(byNode))); same >= b.majority() {
			agreed = append(agreed, b.describe(s, true))
		} else {
			unsure = append(unsure, backend.State{Key: key})
		}
	}
	err := rpc.Each(unsure, func(s *backend.State) error {
		found, err := b.inspect(ctx, backend.InspectRequest{Key: s.Key})
		found.Key = s.Key
		*s = found
		return err
	})
	return append(agreed, slices.DeleteFunc(unsure, func(s backend.State) bool { return len(s.Holders) == 0 })...), err
}
