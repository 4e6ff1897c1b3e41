package pgtest_test

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/locker/locker/internal/testkit/pgtest"
)

// startPair starts two servers that both have a table, numbers, with a 0 in it.
func startPair(t *testing.T) (primary, standby *pgtest.Server) {
	t.Helper()
	if testing.Short() {
		t.Skip("slow")
	}
	t.Parallel()
	primary = pgtest.Start(t)
	standby = primary.StartStandby()
	primary.Exec("CREATE TABLE numbers AS SELECT 0 AS n")
	standby.Await("SELECT n = 0 FROM numbers")
	return primary, standby
}

func numbers(t *testing.T, s *pgtest.Server) (all []int) {
	t.Helper()
	require.NoError(t, pgtest.Pool(t, s.URL()).QueryRow(t.Context(), "SELECT array_agg(n ORDER BY n) FROM numbers").Scan(&all))
	return all
}

func TestPromoteReplaysWhatConflictsWithQueriesAndKeepsIt(t *testing.T) {
	primary, standby := startPair(t)
	standby.Exec("SELECT pg_wal_replay_pause()") // until the promotion
	standby.Await("SELECT pg_get_wal_replay_pause_state() = 'paused'")
	primary.Exec("UPDATE numbers SET n = 1")
	primary.Exec("VACUUM numbers") // removes a row that any query on the standby could still see
	primary.Exec("INSERT INTO numbers VALUES (2)")
	primary.Kill()

	standby.Promote()

	standby.Exec("INSERT INTO numbers VALUES (3)")
	require.Equal(t, []int{1, 2, 3}, numbers(t, standby))
}

func TestStandbyCatchesUpWithAPrimaryThatRestartedSegmentsAhead(t *testing.T) {
	primary, standby := startPair(t)
	standby.Kill()
	for range 3 {
		primary.Exec("SET synchronous_commit = local; UPDATE numbers SET n = n + 1; SELECT pg_switch_wal()")
	}
	primary.Restart()

	standby.Restart()

	standby.Await("SELECT n = 3 FROM numbers")
}

func TestStandbyThatIsKilledWhileFrozenLosesWhatItWasSent(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("freezing needs Linux")
	}
	primary, standby := startPair(t)
	standby.Freeze()
	primary.Exec("SET synchronous_commit = local; INSERT INTO numbers VALUES (1)")
	primary.Await("SELECT sent_lsn = pg_current_wal_flush_lsn() FROM pg_stat_replication")
	primary.Kill()

	standby.Restart()

	standby.Promote()
	require.Equal(t, []int{0}, numbers(t, standby))
}

func TestDisconnectedStandbyHasWhatCameBeforeAndNothingAfter(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	t.Parallel()
	primary := pgtest.Start(t, "synchronous_commit=off", "wal_writer_delay=10s")
	standby := primary.StartAsyncStandby()
	primary.Exec("CREATE TABLE numbers AS SELECT 0 AS n")

	standby.Disconnect()

	primary.Exec("SET synchronous_commit = on; INSERT INTO numbers VALUES (1)")
	standby.Promote()
	require.Equal(t, []int{0}, numbers(t, standby))
}
