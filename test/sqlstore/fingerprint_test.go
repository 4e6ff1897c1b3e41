package sqlstore

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
)

func (a app) assertResult(t *testing.T, key, want string) {
	t.Helper()
	value, done, err := a.Result(t.Context(), key)
	require.NoError(t, err)
	assert.Equal(t, want != "", done)
	assert.Equal(t, want, string(value))
}

func TestRecordHasItsCallsFingerprintAndIsAResultAtOnce(t *testing.T) {
	on(t, databases, func(t *testing.T, s *site) {
		a, other := s.app(), s.app()
		if s.server != nil {
			a = s.appOn(s.openDSN(s.user(leastPrivileges, worstSession)))
		}
		for key, returned := range map[string]error{"succeeds": nil, "fails": errAfterCommit} {
			again := func(fingerprint string) ([]byte, error) {
				value, _, err := other.OnceValue(t.Context(), key, time.Hour, func(context.Context) ([]byte, error) { return nil, nil },
					locker.WithFingerprint(fingerprint))
				return value, err
			}
			_, err := a.Once(t.Context(), key, time.Hour, func(ctx context.Context) error {
				tx := a.begin(t, nil)
				require.NoError(t, a.store.Record(ctx, tx, key, []byte("recorded")))
				other.assertResult(t, key, "")
				require.NoError(t, tx.Commit())
				other.assertResult(t, key, "recorded")
				return returned
			}, locker.WithFingerprint("own"))
			require.ErrorIs(t, err, returned, key)

			_, err = again("other")
			require.ErrorIs(t, err, locker.ErrMismatch, key)
			value, err := again("own")
			require.NoError(t, err, key)
			assert.Equal(t, "recorded", string(value), key)
		}
	})
}
