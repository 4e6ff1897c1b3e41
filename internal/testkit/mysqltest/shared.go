package mysqltest

import (
	"testing"

	"github.com/locker/locker/internal/testkit/testserver"
)

// Shared is a server for all the tests of a package, which starts when the first
// of them asks. TestMain calls Stop after the last.
type Shared struct {
	// Flavor and Settings are as for [Start].
	Flavor   Flavor
	Settings []string

	keeper testserver.Keeper[Server]
}

// Server returns the shared server, whose methods then fail t. Other tests use it too, so t
// must not kill, freeze or reconfigure it.
func (s *Shared) Server(t testing.TB) *Server {
	t.Helper()
	view := *s.keeper.Get(t, func(t testing.TB) *Server { return Start(t, s.Flavor, s.Settings...) })
	view.t = t
	return &view
}

// Stop stops the server, if it was started.
func (s *Shared) Stop() { s.keeper.Stop() }
