package redistest

import (
	"testing"

	"github.com/alicebob/miniredis/v2"
)

// Mini starts a miniredis whose keys expire as the clock runs, like a real
// server's. It needs no binary, and so never skips the test. Each command goes
// through all its keys, so it is too slow for thousands of them.
func Mini(t testing.TB) *miniredis.Miniredis {
	t.Helper()
	m := miniredis.RunT(t)
	m.ClockTTL(true)
	return m
}
