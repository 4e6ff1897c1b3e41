//go:build linux || darwin

package main

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/conformance"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	conformance.Run(t, func(t *testing.T) backend.Backend {
		return directory(t.TempDir())
	})
}

func TestMissingDirectoryIsRefused(t *testing.T) {
	locks := locker.New(directory(filepath.Join(t.TempDir(), "missing")))
	defer locks.Close()
	_, err := locks.Lock(t.Context(), "lock:report")
	require.ErrorIs(t, err, backend.ErrRefused)
	assert.ErrorContains(t, err, "missing")
}

func TestRun(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out))
	assert.Equal(t, `we hold the lock, with a lease of 2s
they give up after 3s because it is being renewed
we are done, and they hold it
`, out.String())
}
