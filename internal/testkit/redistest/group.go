package redistest

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/locker/locker/internal/testkit/testserver"
)

// await is [testserver.Await] for a check that sends commands, and so needs a context.
func await(t testing.TB, what string, check func(context.Context) error) {
	t.Helper()
	testserver.Await(t, what, func() error { return check(context.Background()) })
}

// running returns the servers that are neither killed nor frozen.
func running(servers []*Server) []*Server {
	return slices.DeleteFunc(slices.Clone(servers), func(s *Server) bool { return s.proc == nil || s.frozen })
}

// runningAt returns the running server with the given address.
func runningAt(servers []*Server, addr string) (*Server, error) {
	for _, s := range running(servers) {
		if s.Addr == addr {
			return s, nil
		}
	}
	return nil, fmt.Errorf("no server is running at %q", addr)
}

func addrs(servers []*Server) []string {
	list := make([]string, len(servers))
	for i, s := range servers {
		list[i] = s.Addr
	}
	return list
}
