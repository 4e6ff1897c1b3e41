package pgtest

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/locker/locker/internal/testkit/testserver"
)

func initdb() (string, error) {
	if dir := os.Getenv("POSTGRES_BIN"); dir != "" {
		return exec.LookPath(filepath.Join(dir, "initdb"))
	}
	path, err := exec.LookPath("initdb")
	if err == nil {
		return filepath.EvalSymlinks(path)
	}
	debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if len(debian) == 0 {
		return "", err
	}
	return slices.Max(debian), nil
}

func pgbouncer() (string, error) {
	if path, err := exec.LookPath("pgbouncer"); err == nil {
		return path, nil
	}
	return exec.LookPath("/usr/sbin/pgbouncer") // on PATH only for root
}

// need returns the path of a program, or ends the test.
func need(t testing.TB, name string, find func() (string, error)) string {
	t.Helper()
	return testserver.Need(t, name, "POSTGRES_BIN", find)
}
