package compat

import (
	"archive/zip"
	"bytes"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// releasedCommit is what was last released. CI compares the API with it too.
//
//go:embed testdata/release
var releasedCommit string

// buildReleasedPeer returns the path of a program that serves a peer with the
// released code.
func buildReleasedPeer(t *testing.T) string {
	if testing.Short() {
		t.Skip("builds the last release")
	}
	archive, err := output("../..", "git", "archive", "--format=zip", strings.TrimSpace(releasedCommit))
	if err != nil && os.Getenv("CI") == "" {
		t.Skipf("needs git, and a clone with the released commit: %v", err)
	}
	require.NoError(t, err)
	tree, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	require.NoError(t, err)

	dir := t.TempDir()
	here, program := filepath.Join(dir, "test", "compat"), filepath.Join(dir, "peer.exe")
	require.NoError(t, os.CopyFS(dir, tree))
	require.NoError(t, os.RemoveAll(filepath.Dir(here)))
	require.NoError(t, os.CopyFS(here, os.DirFS(".")))
	_, err = output(here, "go", "build", "-o", program, "./testdata/main.go")
	require.NoError(t, err)
	return program
}

func output(dir, name string, args ...string) ([]byte, error) {
	var stderr strings.Builder
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), "GOWORK=off"), &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%v: %w\n%s", cmd, err, &stderr)
	}
	return out, nil
}
