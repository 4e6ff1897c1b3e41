package quorum

import (
	"context"

	"github.com/locker/locker/backend"
)

// inspect returns the state that a majority reports. If the nodes that answer
// do not agree, the key is not free for the taking either, so it returns their
// commonest hold, without a fence.
func (b *Backend) inspect(ctx context.Context, req backend.InspectRequest) (backend.State, error) {
	if err := ctx.Err(); err != nil {
		return backend.State{}, err
	}
	ask := func(ctx context.Context, node int) (v vote[backend.State]) {
		v.err = b.send(ctx, node, func(ctx context.Context) (err error) {
			v.value, err = b.nodes[node].Features().Inspect(ctx, req)
			return err
		})
		v.yes = v.value.Kind != backend.KindFree
		return v
	}
	t := poll(ctx, b, ask, func(t *tally[backend.State]) progress {
		switch _, same := commonest(t.yes, b.identify); {
		case same >= b.majority(), len(t.no) >= b.majority():
			return settled
		case t.answers() >= b.majority():
			return passable
		}
		return open
	})

	switch {
	case t.answers() < b.majority():
		return backend.State{}, b.noMajority(ctx, t.failures)
	case len(t.no) >= b.majority():
		return backend.State{}, nil
	}
	seen, same := commonest(t.yes, b.identify)
	state := backend.State{Kind: seen.Kind, Permits: seen.Permits, TTL: seen.TTL}
	for _, holder := range seen.Holders {
		if same < b.majority() || !b.features.Fences {
			holder.Fence = 0
		}
		state.Holders = append(state.Holders, holder)
	}
	return state, nil
}

// identity is the part of a state that is equal on nodes with the same hold.
type identity struct {
	kind     backend.Kind
	fence    int64
	metadata string
}

func (b *Backend) identify(s backend.State) identity {
	id := identity{kind: s.Kind}
	if len(s.Holders) > 0 {
		id.metadata = s.Holders[0].Metadata
		if b.features.Fences {
			id.fence = s.Holders[0].Fence
		}
	}
	return id
}
