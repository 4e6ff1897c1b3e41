package postgres_test

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/guard"
)

var fingerprint = strings.Repeat("0f", 32)

func (s *site) result(key string) backend.Result {
	s.t.Helper()
	res, err := s.store.Features().Result(s.ctx, backend.ResultRequest{Key: key})
	require.NoError(s.t, err)
	return res
}

func TestRecordHasItsCallsFingerprintAndIsAResultAtOnce(t *testing.T) {
	s := newSite(t)
	locks, failure := s.client(s.store), errors.New("after the commit")
	for _, result := range []error{nil, failure} {
		key := rand.Text()
		mismatches := func() {
			_, err := locks.Once(s.ctx, key, long, func(context.Context) error { return nil }, locker.WithFingerprint("other"))
			require.ErrorIs(t, err, locker.ErrMismatch)
		}
		_, err := locks.Once(s.ctx, key, long, func(ctx context.Context) error {
			tx := s.begin(pgx.Serializable)
			require.NoError(t, s.store.Record(ctx, tx, key, []byte("v")))
			assert.Zero(t, s.result(key))
			require.NoError(t, tx.Commit(ctx))
			assert.Equal(t, backend.Result{Done: true, Value: "v"}, s.result(key))
			mismatches()
			return result
		}, locker.WithFingerprint("own"))
		require.ErrorIs(t, err, result)

		mismatches()
		value, _, err := locks.OnceValue(s.ctx, key, long, func(context.Context) ([]byte, error) { return nil, nil }, locker.WithFingerprint("own"))
		require.NoError(t, err)
		assert.Equal(t, "v", string(value))
	}
}

func TestRecordWithAFingerprintStaysItsHoldersUntilTheLeaseEnds(t *testing.T) {
	s := stoppedSite(t)
	req := once(wish("k", exclusive))
	req.TTL = time.Hour
	holder := s.take(req)
	ctx := context.WithValue(s.ctx, guard.ContextKey{}, guard.Source(func(string) (guard.Lease, error) {
		return guard.Lease{Token: holder.Token, Fence: holder.fence, Remember: time.Hour, Fingerprint: fingerprint}, nil
	}))
	require.NoError(t, pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error { return s.store.Record(ctx, tx, "k", []byte("v")) }))
	s.pass(time.Minute)
	s.sweepNow()

	s.take(req) // a late copy
	s.finish(holder, "returned")
	s.finish(holder, "returned") // a resend

	assert.Equal(t, backend.AcquireResult{Outcome: backend.Done, Value: "v", Fingerprint: fingerprint}, s.acquire(once(wish("k", exclusive))))
	s.pass(2 * time.Hour)
	s.sweepNow()
	assert.Zero(t, s.rows())
}

func TestFingerprintIsStoredAfterItsTokensHash(t *testing.T) {
	s := newSite(t)
	holder := s.take(once(wish("k", exclusive)))
	require.NoError(t, s.store.Release(s.ctx, backend.ReleaseRequest{Key: "k", Token: holder.Token, Remember: long, Value: "v", Fingerprint: fingerprint}))
	assert.EqualValues(t, 1, s.number("SELECT count(*) FROM records WHERE substr(token_hash, 17) = $1 AND value = 'v'", []byte(fingerprint)))
}
