package redistest

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"
)

// await polls until check returns nil, and fails with its last error if that
// takes too long.
func await(t testing.TB, what string, check func(context.Context) error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for {
		err := check(context.Background())
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s: %v", patience, what, err)
		}
		time.Sleep(20 * time.Millisecond)
	}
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
