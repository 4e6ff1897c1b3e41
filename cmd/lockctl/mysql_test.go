//go:build unix

package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/sqlstore"
	"github.com/locker/locker/cmd/lockctl/internal/exit"
	"github.com/locker/locker/internal/testkit/mysqltest"
	"github.com/locker/locker/internal/testkit/redistest"
)

func TestMySQL(t *testing.T) {
	slow(t)
	server, unused := mysqltest.Start(t, mysqltest.MariaDB), redistest.Mini(t)
	database := server.NewDatabase()
	s := &site{t: t, url: unused.Addr(), env: []string{"LOCKCTL_MYSQL=mysql://root@" + server.Addr + "/" + database}}
	s.migratesAndLocks()

	t.Run("the printed schema", func(t *testing.T) {
		dsn := server.DSN(server.NewDatabase())
		s := s.in(t)
		script := s.output("migrate", "--print", "--mysql", dsn)
		require.Regexp(t, `(?s)^-- Migration 1\nDELIMITER //\n.*\n//\nDELIMITER ;\n$`, script)
		db := mysqltest.Open(t, dsn)
		// As the mysql client does, which splits at each delimiter.
		for statement := range strings.SplitSeq(regexp.MustCompile(`(?m)^DELIMITER .*$`).ReplaceAllString(script, ""), "//") {
			if strings.TrimSpace(statement) != "" {
				_, err := db.ExecContext(t.Context(), statement)
				require.NoError(t, err)
			}
		}
		assert.Equal(t, "ran\n", s.output(runArgs("echo ran", "--mysql", dsn)...))
	})

	t.Run("a guarded transaction", func(t *testing.T) {
		db := mysqltest.Open(t, server.DSN(database))
		store := sqlstore.NewMySQL(db)
		t.Cleanup(func() { store.Close() })
		locks := locker.New(store)
		t.Cleanup(func() { locks.Close() })
		tx, err := db.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		defer tx.Rollback() //nolint:errcheck // It fails after the commit.
		require.NoError(t, store.Guard(hold(t, locks, "g").Context(), tx, "g"))
		s.in(t).fails(exit.Busy, "a transaction that it guards", "break", "g")
		require.NoError(t, tx.Commit())
	})

	t.Run("doctor", func(t *testing.T) {
		s := s.in(t)
		found := s.doctor(0, "--strict", "--ttl=1m")
		for _, check := range []string{"node", "persistence", "locking", "latency", "permissions", "delay"} {
			assert.Equal(t, "ok", found[check].Status, check)
		}
		server.Exec("CREATE USER ann@'127.0.0.1' IDENTIFIED BY 'hunter2'; GRANT SELECT ON " + database + ".* TO ann@'127.0.0.1'")
		found = s.doctor(exit.Unavailable, "--mysql", "ann:hunter2@"+server.Addr+"/"+database)
		assert.Equal(t, "ok", found["persistence"].Status)
		assert.Contains(t, found["locking"].Detail, "EXECUTE")

		for _, setting := range []string{"sync_binlog", "innodb_flush_log_at_trx_commit"} {
			server.Exec("SET GLOBAL " + setting + " = 0")
			assert.Contains(t, s.doctor(exit.Unsafe, "--strict")["persistence"].Detail, setting+" is 0")
		}
		server.Exec("SET GLOBAL read_only = 1")
		assert.Contains(t, s.doctor(exit.Unavailable)["node"].Detail, "read-only")
	})

	require.Zero(t, unused.CommandCount())
	assert.Contains(t, s.output("inspect", "k", "--redis", unused.Addr()), "free")
	assert.NotZero(t, unused.CommandCount(), "a flag overrides the variable")
}

func TestWrongUsageOfMySQLIsExplainedAndHidesThePassword(t *testing.T) {
	t.Parallel()
	server := redistest.Mini(t)
	s := &site{t: t, url: server.Addr()}
	expand := strings.NewReplacer("URL", "mysql://ann:hunter2@"+server.Addr()+"/db", "DSN", "ann:hunter2@tcp("+server.Addr()+")/db", "ADDR", server.Addr())
	for line, reason := range map[string]string{
		"list --mysql=":                         "needs a URL",
		"list --mysql=mysql://ann:hunter2@ADDR": "database is missing",
		"list --mysql=redis://:hunter2@ADDR":    "starts with mysql:// or mariadb:// and",
		"list --mysql=URL?tls=hunter2":          "tls must be",
		"list --mysql=URL --prefix=a":           "another database",
		"list --mysql=URL --quorum":             "for Redis alone",
		"list --mysql=URL --cacert=DSN":         "--cacert cannot be read",
		"list --mysql=URL --schema=a":           "another database",
		"list --mysql=URL --postgres=URL":       "can't be used together",
		"list --mysql=URL --redis=URL":          "can't be used together",
		"list --redis=URL":                      "--mysql",
		"inspect URL":                           "--mysql",
		"inspect MariaDB://ann:hunter2@ADDR/db": "--mysql",
		"break DSN":                             "--mysql",
		"inspect k DSN":                         "unexpected argument",
	} {
		r := s.fails(exit.Usage, reason, strings.Fields(expand.Replace(line))...)
		assert.NotContains(t, r.stderr, "hunter2", line)
	}
	for _, command := range []string{"URL", "DSN"} {
		assert.NotContains(t, s.fails(exit.NotFound, "cannot run", "run", "k", "--", expand.Replace(command)).stderr, "hunter2")
	}
	s.env = []string{expand.Replace("LOCKCTL_MYSQL=URL"), "LOCKCTL_POSTGRES=postgres://" + server.Addr()}
	s.fails(exit.Usage, "can't be used together", "list")
	assert.Zero(t, server.TotalConnectionCount())
}
