package memory

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/locker/locker/backend"
)

// inspect gives the holders' fences as the version, since none is ever reused.
func (b *Backend) inspect(ctx context.Context, req backend.InspectRequest) (state backend.State, err error) {
	err = b.atomically(ctx, req.Key, func(l *lock, now time.Time) error {
		state.Waiters = len(l.waiters)
		switch {
		case len(l.holders) == 0:
			state.Kind = backend.KindFree
		case l.mode.Shared:
			state.Kind = backend.KindShared
		case l.mode.Permits > 0:
			state.Kind, state.Permits = backend.KindPermits, l.mode.Permits
		default:
			state.Kind = backend.KindExclusive
		}

		slices.SortFunc(l.holders, func(a, b *holder) int { return cmp.Compare(a.fence, b.fence) })
		fences := make([]string, len(l.holders))
		for i, h := range l.holders {
			state.Holders = append(state.Holders, h.describe(now))
			state.TTL = max(state.TTL, h.ends.Sub(now))
			fences[i] = h.version()
		}
		state.Version = strings.Join(fences, " ")
		return nil
	})
	return state, err
}

func (b *Backend) evict(ctx context.Context, req backend.BreakRequest) error {
	seen := strings.Fields(req.Version)
	return b.atomically(ctx, req.Key, func(l *lock, now time.Time) error {
		l.holders = slices.DeleteFunc(l.holders, func(h *holder) bool { return slices.Contains(seen, h.version()) })
		b.advance(l, now, false, "")
		return nil
	})
}

func (h *holder) version() string { return strconv.FormatInt(h.fence, 10) }
