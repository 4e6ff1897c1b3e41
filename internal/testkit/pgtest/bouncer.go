package pgtest

import (
	"path/filepath"
	"strconv"
	"testing"

	"github.com/locker/locker/internal/testkit/testproc"
	"github.com/locker/locker/internal/testkit/testserver"
)

// StartBouncer starts PgBouncer in front of s, in transaction mode, until t ends.
// It returns the address.
func (s *Server) StartBouncer(t testing.TB) (addr string) {
	t.Helper()
	path := need(t, "PgBouncer", pgbouncer)
	port, dir := testserver.Port(t), tempDir(t)
	users, config := filepath.Join(dir, "users"), filepath.Join(dir, "pgbouncer.ini")
	writeFile(t, users, `"postgres" ""`)
	writeFile(t, config,
		"[databases]",
		"postgres = host=127.0.0.1 port="+strconv.Itoa(s.port.Number),
		"[pgbouncer]",
		"listen_addr = 127.0.0.1",
		"listen_port = "+strconv.Itoa(port.Number),
		"unix_socket_dir =",
		"auth_type = trust",
		"auth_file = "+users,
		"pool_mode = transaction",
		"default_pool_size = 4",
		"max_client_conn = 500",
		// Every transaction is then likely to get another session.
		"server_round_robin = 1",
	)
	testproc.Command(t, command(dir, path, config))
	testserver.Await(t, "PgBouncer to start", func() error { return ask(URL(port.Addr()), "SELECT true") })
	return port.Addr()
}
