// Package pgtest starts PostgreSQL on loopback for tests and benchmarks: single
// servers ([Start]), standbys ([Server.StartStandby], [Server.StartAsyncStandby])
// and PgBouncer ([Server.StartBouncer]).
//
// The binaries are those in $POSTGRES_BIN, or else beside initdb on PATH, or else
// Debian's newest. With none, a test that needs them is skipped, or fails if $CI
// is set. PostgreSQL refuses to run as root, so for root it runs as nobody.
//
// Everything stops when the test ends. Functions and methods return once what
// they did has taken effect and otherwise fail the test, so call them from the
// test's own goroutine.
package pgtest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/internal/testkit/freeport"
	"github.com/locker/locker/internal/testkit/testproc"
	"github.com/locker/locker/internal/testkit/testserver"
)

// A Server is one PostgreSQL server. It trusts its superuser, postgres, and asks
// every other role for a password.
type Server struct {
	Addr string // "127.0.0.1:port", the same after a restart

	t        testing.TB
	bin, dir string
	port     *freeport.Port
	settings []string
	proc     *testproc.Process // nil while the server is killed
	frozen   bool
	primary  *Server // the one that a standby was copied from
}

// Start starts an empty server, with fsync on. Each setting is "name=value".
func Start(t testing.TB, settings ...string) *Server {
	t.Helper()
	s := newServer(t, settings)
	s.runTool("initdb", "--pgdata", s.data(), "--username", "postgres", "--auth", "trust",
		"--encoding", "UTF8", "--no-locale", "--no-sync", "--wal-segsize", "4")
	writeFile(t, filepath.Join(s.data(), "pg_hba.conf"),
		"host all,replication postgres 127.0.0.1/32 trust",
		"host all all 127.0.0.1/32 scram-sha-256")
	s.run()
	return s
}

func newServer(t testing.TB, settings []string) *Server {
	t.Helper()
	bin := filepath.Dir(need(t, "PostgreSQL", initdb))
	port := testserver.Port(t)
	return &Server{Addr: port.Addr(), t: t, bin: bin, dir: tempDir(t), port: port, settings: settings}
}

func (s *Server) data() string { return filepath.Join(s.dir, "data") }

func (s *Server) runTool(name string, args ...string) {
	s.t.Helper()
	output, err := command(s.dir, filepath.Join(s.bin, name), args...).CombinedOutput()
	require.NoError(s.t, err, "%s: %s", name, output)
}

// run starts the server's process, and waits until it takes connections.
func (s *Server) run() {
	s.t.Helper()
	args := []string{"-D", s.data(), "-h", "127.0.0.1", "-p", strconv.Itoa(s.port.Number), "-k", ""}
	defaults := []string{
		"dynamic_shared_memory_type=mmap",   // so that it goes with the data directory after a crash
		"wal_keep_size=64MB",                // or a restart removes what a standby has yet to fetch
		"password_encryption=scram-sha-256", // not yet the default in PostgreSQL 13
		"wal_retrieve_retry_interval=100ms",
	}
	for _, setting := range append(defaults, s.settings...) {
		args = append(args, "-c", setting)
	}
	s.proc = testproc.Command(s.t, command(s.dir, filepath.Join(s.bin, "postgres"), args...))
	s.t.Cleanup(s.Kill)
	testserver.Await(s.t, "PostgreSQL to start", func() error { return ask(s.URL(), "SELECT true") })
}

// URL returns the superuser's URL for the database postgres.
func (s *Server) URL() string { return URL(s.Addr) }

// URL is [Server.URL] for a client that connects to the first of addrs that answers.
func URL(addrs ...string) string {
	return "postgres://postgres@" + strings.Join(addrs, ",") + "/postgres?sslmode=disable"
}

// Pool returns a pool for url that closes when the test ends.
func Pool(t testing.TB, url string) *pgxpool.Pool {
	t.Helper()
	pool, err := pgxpool.New(context.Background(), url)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

// Exec runs statements as the superuser, on a connection of their own.
func (s *Server) Exec(sql string) {
	s.t.Helper()
	require.NoError(s.t, connected(s.URL(), func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, sql)
		return err
	}))
}

// Await waits until query, which selects one boolean, returns true.
func (s *Server) Await(query string) {
	s.t.Helper()
	testserver.Await(s.t, query, func() error { return ask(s.URL(), query) })
}

// Kill crashes the server: its processes exit at once, and write nothing more.
// Killing a dead server does nothing.
func (s *Server) Kill() {
	s.t.Helper()
	if s.proc == nil {
		return
	}
	// SIGKILL would leave the server's children and shared memory behind.
	_ = quit(s.proc.PID())
	if s.frozen {
		// Signal the children before they thaw, or they would run the requests that they
		// were sent meanwhile.
		_ = quitChildren(s.proc.PID())
		s.Thaw()
	}
	_ = s.proc.Wait()
	s.proc = nil
}

// Restart crashes the server if it runs, and starts it again on the same data.
func (s *Server) Restart() {
	s.t.Helper()
	s.Kill()
	s.run()
}

// Freeze stops all of the server's processes. It needs Linux.
func (s *Server) Freeze() {
	s.t.Helper()
	s.proc.Freeze() // first, so that it starts no more
	s.frozen = true
	require.NoError(s.t, freezeChildren(s.proc.PID()))
}

// Thaw lets a frozen server carry on.
func (s *Server) Thaw() {
	s.t.Helper()
	if s.frozen {
		s.frozen = false
		err := thawChildren(s.proc.PID())
		s.proc.Thaw()
		require.NoError(s.t, err)
	}
}

func connected(url string, use func(context.Context, *pgx.Conn) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), testserver.Patience)
	defer cancel()
	conn, err := pgx.Connect(ctx, url+"&default_query_exec_mode=exec")
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return use(ctx, conn)
}

// ask returns an error unless the query says true.
func ask(url, query string) error {
	return connected(url, func(ctx context.Context, conn *pgx.Conn) error {
		var yes bool
		if err := conn.QueryRow(ctx, query).Scan(&yes); err != nil || yes {
			return err
		}
		return fmt.Errorf("%s is false", query)
	})
}

// tempDir returns a directory that belongs to the servers' user.
func tempDir(t testing.TB) string {
	t.Helper()
	dir := testserver.Dir(t, "pgtest")
	require.NoError(t, giveAway(dir))
	return dir
}

func writeFile(t testing.TB, path string, lines ...string) {
	t.Helper()
	require.NoError(t, os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o600))
	require.NoError(t, giveAway(path))
}
