package pgtest

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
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
	path, err := find()
	if err != nil && os.Getenv("CI") == "" && os.Getenv("POSTGRES_BIN") == "" {
		t.Skipf("needs %s: %v", name, err)
	}
	require.NoError(t, err, "CI or POSTGRES_BIN is set, so %s is required", name)
	return path
}
