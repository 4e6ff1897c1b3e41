// Package redistest starts Redis servers on loopback for tests and benchmarks:
// single ones ([Start], [StartYoung], [StartTLS], [StartWithClock], [Mini]), replicas
// ([Server.StartReplica]), Sentinel ([StartSentinel]) and Cluster
// ([StartCluster], [StartClusterNode]).
//
// The binary is the one that $REDIS_SERVER names, or else redis-server on
// PATH; Redis 6.2 and later and Valkey work. With neither, a test that needs
// it is skipped, or fails if $CI is set.
//
// Everything stops when the test ends. Functions and methods return once what
// they did has taken effect and otherwise fail the test, so call them from the
// test's own goroutine.
package redistest

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/internal/testkit/freeport"
	"github.com/locker/locker/internal/testkit/testproc"
	"github.com/locker/locker/internal/testkit/testserver"
)

// A Server is one redis-server process.
type Server struct {
	Addr     string        // "127.0.0.1:port", the same after a restart
	Password string        // the value of --requirepass, if that was given
	TLS      *tls.Config   // trusts the server's certificate; nil without TLS
	Admin    *redis.Client // connected directly, as the default user, in RESP2

	t      testing.TB
	port   *freeport.Port
	dir    string
	argv   []string
	env    []string          // beside the test's own
	clock  *clock            // nil if it is the machine's
	proc   *testproc.Process // nil while the server is killed
	frozen bool
	young  bool // it starts with no uptime
}

// Available reports whether there is a server binary, for callers that would
// rather fall back on [Mini] than be skipped.
func Available() bool {
	_, err := program()
	return err == nil
}

func program() (string, error) {
	return exec.LookPath(cmp.Or(os.Getenv("REDIS_SERVER"), "redis-server"))
}

// Start starts an empty server without persistence. The arguments are further
// configuration, as on redis-server's command line, a word each:
//
//	redistest.Start(t, "--requirepass", "secret")
//	redistest.Start(t, "--appendonly", "yes", "--appendfsync", "always") // survives Restart
//	redistest.Start(t, "--user", "app", "on", ">secret", "~app:*", "+@all")
//
// They must leave the port and the logging alone. The server has enough uptime
// that no lock delay is in force.
func Start(t testing.TB, args ...string) *Server {
	t.Helper()
	s := newServer(t)
	s.start(args)
	return s
}

// StartYoung is [Start] for a server whose uptime starts at 0, as a user's does.
func StartYoung(t testing.TB, args ...string) *Server {
	t.Helper()
	s := newServer(t)
	s.young = true
	s.start(args)
	return s
}

// newServer finds the binary, a port and a directory for a server.
func newServer(t testing.TB) *Server {
	t.Helper()
	path := testserver.Need(t, "redis-server (on PATH, or in REDIS_SERVER)", "REDIS_SERVER", program)
	port := testserver.Port(t)
	return &Server{Addr: port.Addr(), t: t, port: port, dir: t.TempDir(), argv: []string{path}}
}

// start configures the server and runs it for the first time. Its file of
// configuration starts with the given lines; Sentinel also keeps its state there.
func (s *Server) start(args []string, lines ...string) {
	s.t.Helper()
	if i := slices.Index(args, "--requirepass"); i >= 0 && i+1 < len(args) {
		s.Password = args[i+1]
		lines = append(lines, "masterauth "+strconv.Quote(s.Password))
	}
	lines = append([]string{
		"bind 127.0.0.1",
		"port " + strconv.Itoa(s.port.Number),
		"dir " + strconv.Quote(s.dir),
		`save ""`,
		"repl-diskless-sync-delay 0",
	}, lines...)
	s.argv = append(s.argv, s.writeFile("redis.conf", []byte(strings.Join(lines, "\n")+"\n")))
	s.argv = append(s.argv, args...)

	s.Admin = redis.NewClient(&redis.Options{
		Addr:                     s.Addr,
		Password:                 s.Password,
		TLSConfig:                s.TLS,
		Protocol:                 2,
		DisableIdentity:          true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	})
	s.t.Cleanup(func() { _ = s.Admin.Close() })
	if s.young {
		s.run()
	} else {
		s.runAged()
	}
}

// run starts the process and waits until it serves. Readiness is taken from
// its own log, which proves that it holds the port: a PING could be answered
// by a stranger.
func (s *Server) run(env ...string) {
	s.t.Helper()
	cmd := exec.Command(s.argv[0], s.argv[1:]...)
	cmd.Env = slices.Concat(os.Environ(), s.env, env)
	s.proc = testproc.Command(s.t, cmd)
	for {
		line, err := s.proc.Next(testserver.Patience)
		require.NoError(s.t, err, "the server for %s did not start", s.Addr)
		if strings.Contains(line, "Ready to accept connections") || strings.Contains(line, "Sentinel ID is") {
			return
		}
	}
}

// URL returns the server's address as a redis:// or rediss:// URL, without the
// password.
func (s *Server) URL() string {
	if s.TLS != nil {
		return "rediss://" + s.Addr
	}
	return "redis://" + s.Addr
}

// Do runs a command through Admin, and fails the test if it fails. A nil reply
// is no failure.
//
//	s.Do("ACL", "SETUSER", "app", "on", ">secret", "~app:*", "+@all")
func (s *Server) Do(args ...any) *redis.Cmd {
	s.t.Helper()
	cmd := s.Admin.Do(context.Background(), args...)
	if err := cmd.Err(); !errors.Is(err, redis.Nil) {
		require.NoError(s.t, err, "%v on %s", args, s.Addr)
	}
	return cmd
}

// Kill ends the server as a crash would. Its port stays reserved.
func (s *Server) Kill() {
	if s.proc != nil {
		s.proc.Kill()
		s.proc, s.frozen = nil, false
	}
}

// Restart kills the server if it is running and starts it again, on the same
// port and with its original arguments. It comes back empty unless those turn
// on the append-only file, and its uptime starts at 0.
func (s *Server) Restart() {
	s.t.Helper()
	s.Kill()
	// Replication leaves a snapshot behind even when persistence is off.
	require.NoError(s.t, os.RemoveAll(filepath.Join(s.dir, "dump.rdb")))
	s.run()
}

// RestartFromSnapshot is [Server.Restart] with the data of the last SAVE.
func (s *Server) RestartFromSnapshot() {
	s.t.Helper()
	s.Kill()
	s.run()
}

// Freeze stops the process with SIGSTOP: connections are still accepted, but
// nothing is answered. Where there is no such signal, the test is skipped.
func (s *Server) Freeze() {
	s.t.Helper()
	require.NotNil(s.t, s.proc, "%s is not running", s.Addr)
	s.proc.Freeze()
	s.frozen = true
}

// Thaw lets a frozen server carry on, with the requests sent to it meanwhile.
func (s *Server) Thaw() {
	s.t.Helper()
	require.NotNil(s.t, s.proc, "%s is not running", s.Addr)
	s.proc.Thaw()
	s.frozen = false
}

func (s *Server) writeFile(name string, data []byte) (path string) {
	s.t.Helper()
	path = filepath.Join(s.dir, name)
	require.NoError(s.t, os.WriteFile(path, data, 0o600))
	return path
}
