package mysqltest_test

import (
	"context"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/locker/locker/internal/testkit/mysqltest"
)

// eachFlavor runs a test on servers that have a table, test.numbers, with a 0 in it.
func eachFlavor(t *testing.T, test func(*testing.T, mysqltest.Flavor, *mysqltest.Server)) {
	if testing.Short() {
		t.Skip("slow")
	}
	t.Parallel()
	for _, flavor := range []mysqltest.Flavor{mysqltest.MariaDB, mysqltest.MySQL} {
		t.Run(flavor.String(), func(t *testing.T) {
			t.Parallel()
			server := mysqltest.Start(t, flavor, "max_connections=77")
			server.Exec("CREATE DATABASE test; CREATE TABLE test.numbers (n INT PRIMARY KEY); INSERT INTO test.numbers VALUES (0)")
			test(t, flavor, server)
		})
	}
}

func ask(t *testing.T, dsn, query string) (answer string) {
	t.Helper()
	require.NoError(t, mysqltest.Open(t, dsn).QueryRowContext(t.Context(), query).Scan(&answer))
	return answer
}

func numbers(t *testing.T, s *mysqltest.Server) string {
	t.Helper()
	return ask(t, s.DSN("test"), "SELECT GROUP_CONCAT(n ORDER BY n) FROM numbers")
}

func TestServerIsAsOrderedAndKeepsItsCommits(t *testing.T) {
	eachFlavor(t, func(t *testing.T, flavor mysqltest.Flavor, server *mysqltest.Server) {
		name := server.NewDatabase()
		require.Equal(t, name, ask(t, server.DSN(name), "SELECT DATABASE()"))
		require.Equal(t, flavor == mysqltest.MariaDB, strings.Contains(ask(t, server.DSN(""), "SELECT VERSION()"), "MariaDB"))
		require.Equal(t, "77 1 1", ask(t, server.DSN(""), "SELECT CONCAT_WS(' ', @@max_connections, @@sync_binlog, @@innodb_flush_log_at_trx_commit)"))

		server.Exec("CREATE USER app IDENTIFIED BY 'secret'")
		require.Equal(t, "app@%", ask(t, "app:secret@tcp("+server.Addr+")/", "SELECT CURRENT_USER()"))

		if runtime.GOOS == "linux" {
			server.Freeze()
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			defer cancel()
			require.ErrorIs(t, mysqltest.Open(t, server.DSN("")).PingContext(ctx), context.DeadlineExceeded)
			server.Thaw()
		}

		server.Exec("INSERT INTO test.numbers VALUES (1)")
		server.Kill()
		require.Error(t, mysqltest.Open(t, server.DSN("")).PingContext(t.Context()))
		server.Restart()
		require.Equal(t, "0,1", numbers(t, server))
	})
}

func TestDisconnectedReplicaHasWhatCameBeforeAndNothingAfter(t *testing.T) {
	eachFlavor(t, func(t *testing.T, _ mysqltest.Flavor, primary *mysqltest.Server) {
		replica := primary.StartReplica()
		require.Equal(t, "0", numbers(t, replica))
		require.Equal(t, "1", ask(t, replica.DSN(""), "SELECT @@read_only"))
		primary.Exec("INSERT INTO test.numbers VALUES (1)")

		replica.Disconnect()

		primary.Exec("INSERT INTO test.numbers VALUES (2)")
		replica.Promote()
		require.Equal(t, "0", ask(t, replica.DSN(""), "SELECT @@read_only"))
		require.Equal(t, "0,1", numbers(t, replica))

		next := replica.StartReplica()
		next.Restart()
		replica.Exec("INSERT INTO test.numbers VALUES (3)")
		next.Disconnect()
		require.Equal(t, "0,1,3", numbers(t, next), "a promoted server has a replica in its turn")
	})
}
