package postgres_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
)

// countIndexPages is countRows for the pages of indexes. Those also show the entries that
// a scan steps over without reading their rows.
func (s *site) countIndexPages() {
	s.countRows()
	s.exec(fmt.Sprintf(`CREATE OR REPLACE FUNCTION touched() RETURNS bigint LANGUAGE sql AS $$
		SELECT sum(pg_stat_get_xact_blocks_fetched(oid))::bigint FROM %q.test_relations WHERE relkind = 'i'
	$$`, s.schema))
}

// addCrowd adds n shares, waiters and queues, none of which is due. The shares and the
// waiters are those of key, or each has a key of its own if that is empty.
func (s *site) addCrowd(n int, key string) {
	s.exec(`
		WITH crowd AS (
			SELECT i, sha256(i::text::bytea) AS hash, sha256(coalesce(nullif($2, ''), i::text)::bytea) AS key_hash,
				clock() + interval '1 day' + span(i) AS later
			FROM generate_series(1, $1::integer) i
		), more_shares AS (
			INSERT INTO shares (key_hash, fence, token_hash, expires) SELECT key_hash, i, hash, later FROM crowd
		), more_waiters AS (
			INSERT INTO waiters (key_hash, token_hash, key, attempt, channel, wake, mode, weight, resizable, once, joined)
			SELECT key_hash, hash, 'k', 1, '', '', 'exclusive', 1, false, true, clock() FROM crowd
		)
		INSERT INTO queues (key_hash, due, head, length) SELECT hash, later, 0, 1 FROM crowd`, n, key)
}

func TestCrowdThatTheStatisticsDoNotShowMakesNoRequestDearer(t *testing.T) {
	s := stoppedSite(t)
	for _, table := range []string{"shares", "waiters", "queues"} {
		s.exec("ALTER TABLE " + table + " SET (autovacuum_enabled = false)")
	}
	s.addCrowd(100, "")
	s.exec("ANALYZE shares, waiters, queues; DELETE FROM shares; DELETE FROM waiters; DELETE FROM queues")
	s.exec("VACUUM ANALYZE shares, waiters, queues")
	mode := backend.Mode{Permits: 4}
	holders := []lease{s.take(wish("k", mode)), s.take(wish("k", mode)), s.take(wish("k", mode)), s.take(wish("k", mode))}
	s.refuse(waiting("k", exclusive, "a"))
	s.addCrowd(10_000, "k")
	s.countIndexPages()
	// A record would go on to dismiss the crowd.
	s.exec("CREATE OR REPLACE FUNCTION dismiss_found(s step) RETURNS step LANGUAGE sql AS 'SELECT s'")

	for _, step := range []struct {
		what  string
		limit int64
		work  func()
	}{
		{"a renewal", 30, func() { require.NoError(t, s.extend(holders[0])) }},
		{"a release", 80, func() { s.release(holders[0]) }},
		{"a heartbeat", 22, func() { s.beat("a") }},
		{"another limit", 60, func() {
			_, err := s.store.Acquire(s.ctx, wish("k", backend.Mode{Permits: 5}))
			require.ErrorIs(t, err, backend.ErrInvalid)
		}},
		{"a break", 80, func() {
			require.NoError(t, s.store.Features().BreakFence(s.ctx, backend.BreakFenceRequest{Key: "k", Fence: holders[1].fence}))
		}},
		{"a record", 80, func() {
			require.NoError(t, s.store.Release(s.ctx, backend.ReleaseRequest{Key: "k", Token: holders[2].Token, Remember: long}))
		}},
	} {
		_, pages := s.cost(step.work)
		assert.Less(t, pages, step.limit, step.what)
	}
}
