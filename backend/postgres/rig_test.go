package postgres_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
)

// stepSize is the schema's step_size.
const stepSize = 256

// stoppedSite has a schema whose time passes only when the test says so.
func stoppedSite(t *testing.T) *site {
	s := newSite(t)
	s.stopClock()
	return s
}

// ownKeyLocks keeps tests that use the same keys from meeting. Their schemas are in one
// database, and so would share advisory locks.
func (s *site) ownKeyLocks() {
	s.exec(fmt.Sprintf(`CREATE OR REPLACE FUNCTION key_lock(key_hash bytea) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
		SELECT hashtextextended(encode(key_hash, 'hex') || '%s', 0)
	$$`, s.schema))
}

func (s *site) stopClock() {
	s.ownKeyLocks()
	s.exec(fmt.Sprintf(`
		CREATE TABLE test_clock AS SELECT now() AS reading;
		GRANT SELECT ON test_clock TO PUBLIC;
		CREATE OR REPLACE FUNCTION clock() RETURNS timestamptz LANGUAGE sql AS 'SELECT reading FROM %q.test_clock'`, s.schema))
}

func (s *site) pass(d time.Duration) { s.exec("UPDATE test_clock SET reading = reading + $1", d) }

// waiting is queued, for a client that sends heartbeats.
func waiting(key string, mode backend.Mode, address string) backend.AcquireRequest {
	req := queued(key, mode, address)
	req.Place.Beat = 1
	return req
}

func many(n int, request func() backend.AcquireRequest) []backend.AcquireRequest {
	reqs := make([]backend.AcquireRequest, n)
	for i := range reqs {
		reqs[i] = request()
	}
	return reqs
}

// joinAll sends requests together, and requires that each gets a place.
func (s *site) joinAll(reqs ...backend.AcquireRequest) {
	s.t.Helper()
	for _, res := range s.acquireAll(s.store, reqs) {
		require.NotZero(s.t, res.Epoch)
	}
}

// beat sends a waiting client's heartbeat, and waits until the due keys are advanced.
func (s *site) beat(address string, received ...backend.Wake) backend.HeartbeatResult {
	s.t.Helper()
	var res backend.HeartbeatResult
	failure := make(chan error, 1)
	s.store.Features().QueueHeartbeat(s.ctx, []backend.HeartbeatRequest{{Address: address, Beat: 1, Received: received}},
		func(_ int, r backend.HeartbeatResult, err error) {
			res = r
			failure <- err
		})
	require.NoError(s.t, receive(s.t, failure))
	s.settle()
	return res
}

func (s *site) settle() {
	s.t.Helper()
	s.await("the due keys are advanced", func() bool { return !s.store.Advancing() })
}

func tokensOf(wakes []backend.Wake) (tokens []string) {
	for _, w := range wakes {
		tokens = append(tokens, w.Token)
	}
	return tokens
}

// countRows has the schema note how many rows each transaction reads or writes.
func (s *site) countRows() {
	s.exec(fmt.Sprintf(`
		CREATE TABLE test_relations AS
		SELECT oid, relkind FROM pg_class WHERE relnamespace = '%[1]q'::regnamespace AND relname NOT LIKE 'test%%';
		CREATE TABLE test_costs (touched bigint);
		-- The view pg_stat_xact_all_tables has these figures, but is slow among many schemas.
		CREATE FUNCTION touched() RETURNS bigint LANGUAGE sql AS $$
			SELECT sum(pg_stat_get_xact_tuples_fetched(oid) + pg_stat_get_xact_tuples_inserted(oid)
				+ pg_stat_get_xact_tuples_updated(oid) + pg_stat_get_xact_tuples_deleted(oid)
				+ CASE relkind WHEN 'r' THEN pg_stat_get_xact_tuples_returned(oid) ELSE 0 END)::bigint
			FROM %[1]q.test_relations
		$$;
		ALTER FUNCTION apply RENAME TO uncounted;
		CREATE FUNCTION apply(batch jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
		DECLARE
			earlier bigint := %[1]q.touched();
			answer jsonb := %[1]q.uncounted(batch);
		BEGIN
			INSERT INTO %[1]q.test_costs SELECT %[1]q.touched() - earlier WHERE batch #>> '{ops,0,op}' <> 'sweep';
			RETURN answer;
		END $$`, s.schema))
}

// cost returns how many rows work touched: in its largest transaction, and in all.
func (s *site) cost(work func()) (largest, all int64) {
	s.t.Helper()
	s.exec("DELETE FROM test_costs")
	work()
	s.settle()
	require.NoError(s.t, s.pool.QueryRow(s.ctx, "SELECT max(touched), sum(touched) FROM test_costs").Scan(&largest, &all))
	return largest, all
}
