// Package testserver has what the packages that start database servers for tests
// have in common: finding a program, a port and a directory, waiting for a server,
// and keeping one for many tests.
package testserver

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/locker/locker/internal/testkit/freeport"
)

// Patience bounds every wait for a server.
const Patience = 60 * time.Second

// Need returns the path that find gives for a program. If there is none, it skips the test.
// It fails the test instead if $CI is set, or if the named environment variable, which says
// where the program is, is set.
func Need(t testing.TB, name, variable string, find func() (string, error)) string {
	t.Helper()
	path, err := find()
	if err != nil && os.Getenv("CI") == "" && os.Getenv(variable) == "" {
		t.Skipf("needs %s: %v", name, err)
	}
	require.NoError(t, err, "CI or %s is set, so %s is required", variable, name)
	return path
}

// Port reserves a loopback port until t ends.
func Port(t testing.TB) *freeport.Port {
	t.Helper()
	port, err := freeport.Reserve()
	require.NoError(t, err)
	t.Cleanup(port.Release)
	return port
}

// Dir returns a new directory, which is removed by t's clean-up. Unlike t.TempDir, it
// can be given to another user, can be kept by a [Keeper], and has a path that is
// short enough for a Unix socket.
func Dir(t testing.TB, prefix string) string {
	t.Helper()
	dir, err := os.MkdirTemp("", prefix) //nolint:usetesting // see above
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	return dir
}

// Await calls check until it returns nil, and fails the test after [Patience].
func Await(t testing.TB, what string, check func() error) {
	t.Helper()
	for start := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		require.Less(t, time.Since(start), Patience, "waiting for %s: %v", what, err)
	}
}
