package pgtest

import (
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
)

// Shared is a server for all the tests of a package, which starts when the first
// of them asks. TestMain calls Stop after the last.
type Shared struct {
	// Settings are as for [Start].
	Settings []string

	mu       sync.Mutex
	server   *Server
	cleanUps []func()
}

// Server returns the server, for t to use but not to disturb.
func (s *Shared) Server(t testing.TB) *Server {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.server == nil {
		owner := &outliving{TB: t, shared: s}
		s.server = Start(owner, s.Settings...)
		owner.TB = afterTests{}
	}
	view := *s.server
	view.t = t
	return &view
}

// Stop stops the server, if it was started.
func (s *Shared) Stop() {
	for _, cleanUp := range slices.Backward(s.cleanUps) {
		cleanUp()
	}
}

// outliving is a test whose clean-up waits for [Shared.Stop].
type outliving struct {
	testing.TB
	shared *Shared
}

func (o *outliving) Cleanup(f func()) { o.shared.cleanUps = append(o.shared.cleanUps, f) }

// afterTests has what a clean-up needs of a test, once there is none.
type afterTests struct{ testing.TB }

func (afterTests) Helper()      {}
func (afterTests) Name() string { return "pgtest.Shared" }
func (afterTests) Failed() bool { return false }
func (afterTests) FailNow()     { os.Exit(1) }

func (afterTests) Errorf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (a afterTests) Fatalf(format string, args ...any) {
	a.Errorf(format, args...)
	a.FailNow()
}
