package faultproxy_test

import (
	"context"
	"database/sql"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/internal/testkit/faultproxy"
	"github.com/locker/locker/internal/testkit/mysqltest"
)

// raise is a procedure that sends two results before it raises a counter. The second result
// has more packets than a sequence number can count. Their lengths include the bytes that
// mark a type of message in the other protocols.
const raise = `CREATE TABLE counter (n INT); INSERT INTO counter VALUES (0);
	CREATE PROCEDURE raise(step INT) BEGIN
		SELECT 1 FROM counter WHERE false;
		WITH RECURSIVE r(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM r WHERE i < 300) SELECT REPEAT('x', i) FROM r;
		DO SLEEP(0.02);
		UPDATE counter SET n = n + step;
		SELECT n FROM counter;
	END`

type mysqlFixture struct {
	*faultproxy.Proxy
	direct *sql.DB
	conn   *sql.Conn // through the proxy
}

func setUpMySQL(t *testing.T, server *mysqltest.Server) mysqlFixture {
	t.Helper()
	name := server.NewDatabase()
	server.Exec("USE " + name + "; " + raise)
	proxy := faultproxy.StartMySQL(t, server.Addr)
	conn, err := mysqltest.Open(t, mysqltest.DSN(proxy.Addr, name)).Conn(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	f := mysqlFixture{proxy, mysqltest.Open(t, server.DSN(name)), conn}
	require.NoError(t, f.raise(t.Context()), "so that a closed statement comes before each fault")
	return f
}

// raise prepares a statement, executes it and closes it.
func (f mysqlFixture) raise(ctx context.Context) error {
	_, err := f.conn.ExecContext(ctx, "CALL raise(?)", 1)
	return err
}

func (f mysqlFixture) counter(t *testing.T) (n int) {
	t.Helper()
	require.NoError(t, f.direct.QueryRowContext(t.Context(), "SELECT n FROM counter").Scan(&n))
	return n
}

// execution matches COM_STMT_EXECUTE.
func execution(c faultproxy.Command) bool { return faultproxy.Statement()(c) && c[1][0] == 0x17 }

var mysqlCases = map[string]func(*testing.T, mysqlFixture){
	"replies of every shape pass": func(t *testing.T, f mysqlFixture) {
		require.NoError(t, f.conn.PingContext(t.Context()))
		_, err := f.conn.ExecContext(t.Context(), "CALL raise(1)")
		require.NoError(t, err)
		_, err = f.conn.ExecContext(t.Context(), "CALL missing()")
		require.ErrorContains(t, err, "does not exist")
		_, err = f.conn.ExecContext(t.Context(), "CALL raise(2147483647)")
		require.ErrorContains(t, err, "Out of range", "an error after some results")
		long, echo := strings.Repeat("x", 17<<20), ""
		require.NoError(t, f.conn.QueryRowContext(t.Context(), "SELECT '"+long+"'").Scan(&echo))
		assert.Equal(t, len(long), len(echo)) //nolint:testifylint // Len would print it all.
		assert.Equal(t, 7, f.Count("statement"), "the five here, and the set-up's prepare and execute")
	},
	"a reply is cut after its last result": func(t *testing.T, f mysqlFixture) {
		rule := f.CutReply(execution)
		require.Error(t, f.raise(t.Context()))
		rule.Wait(t)
		assert.Equal(t, 2, f.counter(t))
	},
	"a reply is held after its last result": func(t *testing.T, f mysqlFixture) {
		rule, done := f.HoldReply(execution), make(chan error, 1)
		go func() { done <- f.raise(t.Context()) }()
		rule.Wait(t)
		assert.Equal(t, 2, f.counter(t))
		assert.Empty(t, done)
		rule.Release()
		require.NoError(t, <-done)
	},
	"a request is dropped": func(t *testing.T, f mysqlFixture) {
		rule := f.DropRequest(execution)
		require.Error(t, f.raise(t.Context()))
		rule.Wait(t)
		assert.Equal(t, 1, f.counter(t))
	},
	"a request is held": func(t *testing.T, f mysqlFixture) {
		rule, done := f.HoldRequest(execution), make(chan error, 1)
		go func() { done <- f.raise(t.Context()) }()
		rule.Wait(t)
		assert.Equal(t, 1, f.counter(t))
		rule.Deliver(t)
		assert.Equal(t, 2, f.counter(t))
		require.NoError(t, <-done)
	},
	"latency": func(t *testing.T, f mysqlFixture) {
		f.SetLatency(moment)
		began := time.Now()
		require.NoError(t, f.conn.PingContext(t.Context()))
		assert.GreaterOrEqual(t, time.Since(began), moment)
	},
	"silence": func(t *testing.T, f mysqlFixture) {
		f.Silence()
		ctx, cancel := context.WithTimeout(t.Context(), moment)
		defer cancel()
		require.ErrorIs(t, f.raise(ctx), context.DeadlineExceeded)
		assert.Equal(t, 1, f.counter(t))
	},
}

func TestMySQL(t *testing.T) {
	t.Parallel()
	for _, flavor := range []mysqltest.Flavor{mysqltest.MariaDB, mysqltest.MySQL} {
		t.Run(flavor.String(), func(t *testing.T) {
			if testing.Short() && flavor == mysqltest.MySQL {
				t.Skip("slow")
			}
			t.Parallel()
			server := mysqltest.Start(t, flavor, "max_allowed_packet=64M", "sql_mode=STRICT_ALL_TABLES")
			for name, test := range mysqlCases {
				t.Run(name, func(t *testing.T) { test(t, setUpMySQL(t, server)) })
			}
		})
	}
}
