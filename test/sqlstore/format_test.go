package sqlstore

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/sqlstore"
)

// Releases share the schema and its rows, so neither may change.

func TestReleasedMigrationsNeverChange(t *testing.T) {
	sums := func(migrations [][]string) (all []string) {
		for _, statements := range migrations {
			all = append(all, fmt.Sprintf("%.8x", sha256.Sum256([]byte(strings.Join(statements, ";")))))
		}
		return all
	}
	assert.Equal(t, []string{"160b4bf7f26df2d7"}, sums(sqlstore.MySQLMigrations()))
	assert.Equal(t, []string{"f8db4dabd008af57"}, sums(sqlstore.SQLiteMigrations()))
}

func (s *site) lines(query string) (lines []string) {
	rows, err := s.admin.QueryContext(context.Background(), query)
	require.NoError(s.t, err)
	defer rows.Close()
	for rows.Next() {
		lines = append(lines, "")
		require.NoError(s.t, rows.Scan(&lines[len(lines)-1]))
	}
	require.NoError(s.t, rows.Err())
	return lines
}

// Every dialect stores the same bytes. In fake time they are also the same in every run.
func TestStoredRowsNeverChange(t *testing.T) {
	inFakeTime(t, func(t *testing.T, s *site) {
		store, permits := s.storeOn(s.admin), backend.Mode{Permits: 3}
		acquire := func(req backend.AcquireRequest) {
			req.Key, req.TTL = "key", time.Minute
			_, err := store.Acquire(t.Context(), req)
			require.NoError(t, err)
		}
		place := backend.Place{Address: "client", Attempt: 7, Beat: 9}
		acquire(backend.AcquireRequest{Token: "worker", Once: true})
		acquire(backend.AcquireRequest{Token: "found", Once: true, Place: place})
		require.NoError(t, store.Release(t.Context(), backend.ReleaseRequest{Key: "key", Token: "worker", Tombstone: true, Remember: time.Hour, Value: "value"}))
		acquire(backend.AcquireRequest{Token: "holder", Mode: permits, Weight: 2, Metadata: "host"})
		acquire(backend.AcquireRequest{Token: "waiter", Mode: permits, Weight: 3, Resizable: true, Metadata: "other", Place: place})

		assert.Equal(t, []string{
			"2C70E12B7A0646F92279F427C7B38E7334D8E5389CFF167A1DC30E73F826B683 946684800000006 1 946684803000000 1 " +
				"02060204020402809BADB6A7C0AE030C776F726B65728090DC9CC2C0AE0380DA83BDA7C0AE038680BFB3A7C0AE03000A00 key",
		}, s.lines("SELECT concat_ws(' ', hex(hash), version, waiting, due, small, hex(state), name) FROM locker_keys"))
		assert.Equal(t, []string{
			"1 holder 946684860000000 946684800000004 000604000008686F7374",
			"2 waiter 1 0 client 0406060E8080BFB3A7C0AE030A6F74686572",
			"3 worker 946684830000000 0 ",
			"4 found 946684810000000 0 8680BFB3A7C0AE03",
			"5 value 0 0 76616C7565",
		}, s.lines("SELECT concat_ws(' ', kind, token, pos, fence, address, hex(data)) FROM locker_entries ORDER BY kind"))
	})
}

func TestFingerprintEndsItsKeysState(t *testing.T) {
	inFakeTime(t, func(t *testing.T, s *site) {
		store := s.storeOn(s.admin)
		_, err := store.Acquire(t.Context(), backend.AcquireRequest{Key: "key", Token: "worker", TTL: time.Minute, Once: true})
		require.NoError(t, err)
		require.NoError(t, store.Release(t.Context(), backend.ReleaseRequest{
			Key: "key", Token: "worker", Remember: time.Hour, Fingerprint: strings.Repeat("a", 64),
		}))
		assert.Equal(t, []string{"00000000000C776F726B65728090DC9CC2C0AE03008480BFB3A7C0AE030000008001" + strings.Repeat("61", 64)}, s.lines("SELECT hex(state) FROM locker_keys"))
	})
}
