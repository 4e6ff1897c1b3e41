// Package mysqltest starts MariaDB and MySQL on loopback for tests and benchmarks:
// single servers ([Start]) and replicas ([Server.StartReplica]).
//
// MariaDB is $MARIADB_SERVER, or else mariadbd on PATH or in /usr/sbin. MySQL, 8.4 or
// later, is $MYSQL_SERVER, or else a mysqld in those places that is not MariaDB's. With
// none, a test that needs it is skipped, or fails if $CI is set. A server runs as the
// test's own user, and reads no option file.
//
// Everything stops when the test ends. Functions and methods return once what
// they did has taken effect and otherwise fail the test, so call them from the
// test's own goroutine.
package mysqltest

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/locker/locker/internal/testkit/freeport"
	"github.com/locker/locker/internal/testkit/testproc"
	"github.com/locker/locker/internal/testkit/testserver"
)

// A Server is one MariaDB or MySQL server. Its root has no password.
type Server struct {
	Addr string // "127.0.0.1:port", the same after a restart

	t            testing.TB
	flavor       Flavor
	program, dir string
	port         *freeport.Port
	settings     []string
	proc         *testproc.Process
	primary      *Server // the one that a replica follows, until it is promoted
}

// Start starts an empty server that has a binary log, and puts every commit on disk.
// Each setting is an option without its dashes: "name=value", or such as "skip-log-bin".
func Start(t testing.TB, flavor Flavor, settings ...string) *Server {
	t.Helper()
	s := newServer(t, flavor, settings)
	require.NoError(t, os.Mkdir(s.data(), 0o700))
	require.NoError(t, flavors[flavor].install(s.command()), "install %v", flavor)
	s.run()
	return s
}

func newServer(t testing.TB, flavor Flavor, settings []string) *Server {
	t.Helper()
	program := testserver.Need(t, flavor.String(), flavors[flavor].variable, flavor.find)
	port, dir := testserver.Port(t), testserver.Dir(t, "mysqltest")
	return &Server{Addr: port.Addr(), t: t, flavor: flavor, program: program, dir: dir, port: port, settings: settings}
}

func (s *Server) data() string { return filepath.Join(s.dir, "data") }

// command returns a command that runs the server, with the given settings last.
func (s *Server) command(settings ...string) *exec.Cmd {
	common := []string{
		"datadir=" + s.data(),
		"tmpdir=" + s.dir,
		"socket=" + filepath.Join(s.dir, "socket"),
		"pid_file=" + filepath.Join(s.dir, "pid"),
		"bind_address=127.0.0.1",
		"port=" + strconv.Itoa(s.port.Number),
		"server_id=" + strconv.Itoa(s.port.Number),
		"secure_file_priv=" + s.dir,
		"character_set_server=utf8mb4", // as most servers have it, whatever this build's default
		"collation_server=utf8mb4_general_ci",
		"innodb_buffer_pool_size=64M",
		"innodb_use_native_aio=OFF", // the kernel has room for only so many servers that use it
		"max_connections=1000",
	}
	if os.Geteuid() == 0 {
		common = append(common, "user=root") // or it refuses to start
	}
	cmd := exec.Command(s.program, "--no-defaults")
	cmd.Dir = s.dir
	for _, setting := range slices.Concat(common, flavors[s.flavor].settings, settings) {
		cmd.Args = append(cmd.Args, "--"+setting)
	}
	return cmd
}

// run starts the server's process, and waits until it takes connections.
func (s *Server) run() {
	s.t.Helper()
	settings := []string{"log_bin=binlog", "relay_log=relay", "sync_binlog=1", "innodb_flush_log_at_trx_commit=1"}
	if s.primary != nil {
		settings = append(settings, "read_only=ON")
	}
	s.proc = testproc.Command(s.t, s.command(append(settings, s.settings...)...))
	testserver.Await(s.t, s.flavor.String()+" to start", func() error {
		// The server writes nothing to its standard output, which ends when it exits.
		if _, err := s.proc.Next(0); errors.Is(err, io.EOF) {
			s.t.Fatalf("%v exited:\n%s", s.flavor, s.proc.Stderr())
		}
		return s.exec("DO 0")
	})
}

// Kill crashes the server: it exits at once, and writes nothing more.
// Killing a dead server does nothing.
func (s *Server) Kill() { s.proc.Kill() }

// Restart crashes the server if it runs, and starts it again on the same data.
func (s *Server) Restart() {
	s.t.Helper()
	s.Kill()
	s.run()
}

// Freeze stops the server's process.
func (s *Server) Freeze() {
	s.t.Helper()
	s.proc.Freeze()
}

// Thaw lets a frozen server carry on.
func (s *Server) Thaw() {
	s.t.Helper()
	s.proc.Thaw()
}
