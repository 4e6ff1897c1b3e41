package sqlstore

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/store/batch"
	"github.com/locker/locker/internal/store/sqlconn"
)

// renewal is an Extend on its way through a batcher. The database runs it by itself, in one
// round trip, so that no crowd at its key can make it lose.
type renewal struct {
	batch.Job[*renewal]
	extension
	err error
}

func newRenewal(req *backend.ExtendRequest) *renewal {
	r := &renewal{extension: extension{hash: hashOf(req.Key), token: req.Token, fence: req.Fence, ttl: toMicros(req.TTL)}}
	r.Priority, r.Size = batch.Urgent, itemBytes/2
	return r
}

// Extend implements [backend.Backend].
func (s *Store) Extend(ctx context.Context, req backend.ExtendRequest) error {
	if s.invalid != nil {
		return s.invalid
	}
	r := newRenewal(&req)
	if err := s.renewals.Do(ctx, r); err != nil {
		return fmt.Errorf("sqlstore: %w", err)
	}
	return r.err
}

func (s *Store) extendAll(ctx context.Context, reqs []backend.ExtendRequest, done func(int, error)) {
	submitTo(ctx, s, s.renewals, batch.ItemsFor(reqs, newRenewal), func(r *renewal, err error) { done(r.Index, cmp.Or(err, r.err)) })
}

// submitTo is the batcher's Submit, on a store that may be invalid.
func submitTo[T batch.Item[T]](ctx context.Context, s *Store, b *batch.Batcher[T], items []T, done func(T, error)) {
	if s.invalid == nil {
		b.Submit(ctx, items, done)
		return
	}
	for _, item := range items {
		done(item, s.invalid)
	}
}

func (s *Store) sendRenewals(ctx context.Context, renewals []*renewal) (err error) {
	slices.SortFunc(renewals, func(a, b *renewal) int {
		return cmp.Or(bytes.Compare(a.hash[:], b.hash[:]), cmp.Compare(a.token, b.token), cmp.Compare(b.ttl, a.ttl))
	})
	for len(renewals) > 0 {
		extensions := make([]extension, len(renewals))
		for i, r := range renewals {
			extensions[i] = r.extension
		}
		var results []extended
		results, err = read(ctx, s, func(ctx context.Context, c *sqlconn.Conn) ([]extended, error) {
			return s.dialect.extend(ctx, c, extensions)
		})
		var again []*renewal
		for i, r := range renewals {
			switch {
			case err != nil:
				r.err = err
			case results[i] == heldShort:
				again = append(again, r)
				continue
			case results[i] == notHeld:
				r.err = backend.ErrLost
			}
			r.Finish()
		}
		renewals = again
	}
	return err
}
