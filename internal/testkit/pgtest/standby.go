package pgtest

import (
	"context"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/internal/testkit/testserver"
)

// StartStandby starts a synchronous standby: from then on, every commit on s waits for it.
func (s *Server) StartStandby() *Server {
	s.t.Helper()
	standby := s.StartAsyncStandby()
	s.set("synchronous_standby_names", standby.name())
	s.Await("SELECT EXISTS (SELECT FROM pg_stat_replication WHERE sync_state = 'sync' AND application_name = '" + standby.name() + "')")
	return standby
}

// StartAsyncStandby starts a copy of s that follows it, and that s does not wait for.
func (s *Server) StartAsyncStandby() *Server {
	s.t.Helper()
	standby := newServer(s.t, s.settings)
	standby.primary = s
	standby.runTool("pg_basebackup", "--pgdata", standby.data(), "--dbname", s.URL()+"&application_name="+standby.name(),
		"--write-recovery-conf", "--checkpoint", "fast", "--no-sync", "--no-manifest")
	standby.run()
	return standby
}

// name is what a standby is called on its primary.
func (s *Server) name() string { return "standby" + strconv.Itoa(s.port.Number) }

// Disconnect lets a standby replay all that its primary has committed so far, and
// then stops its replication for good. Whatever the primary commits after
// Disconnect returns is lost if the standby is promoted.
func (s *Server) Disconnect() {
	s.t.Helper()
	var end string
	require.NoError(s.t, connected(s.primary.URL(), func(ctx context.Context, conn *pgx.Conn) error {
		// A primary sends only what it has flushed. This commit flushes all before it.
		return conn.QueryRow(ctx, `SELECT pg_logical_emit_message(true, 'pgtest', '')::text
			FROM set_config('synchronous_commit', 'local', true)`).Scan(&end)
	}))
	s.Await("SELECT pg_last_wal_replay_lsn() >= '" + end + "'")
	s.set("primary_conninfo", "")
	s.Await("SELECT NOT EXISTS (SELECT FROM pg_stat_wal_receiver)")
}

// Promote makes a standby a primary, which has no standby of its own.
func (s *Server) Promote() {
	s.t.Helper()
	// Use pg_ctl and not pg_promote, so that no query runs during the promotion. Replay
	// would wait for a query that conflicts with it, and then cancel that query.
	s.runTool("pg_ctl", "promote", "--pgdata", s.data(), "--wait", "--timeout", strconv.Itoa(int(testserver.Patience.Seconds())))
	s.Await("SELECT NOT pg_is_in_recovery()")
	s.set("synchronous_standby_names", "")
}

// set changes a setting of the running server.
func (s *Server) set(name, value string) {
	s.t.Helper()
	s.Exec("ALTER SYSTEM SET " + name + " = '" + value + "'")
	s.Exec("SELECT pg_reload_conf()")
	s.Await("SELECT current_setting('" + name + "') = '" + value + "'")
}
