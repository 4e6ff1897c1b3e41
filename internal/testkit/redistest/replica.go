package redistest

import (
	"context"
	"fmt"
	"net"
	"regexp"
	"strconv"

	"github.com/stretchr/testify/require"
)

// StartReplica starts a replica of s, with the same password, and waits until
// it is in sync and counts for WAIT. The arguments are as for [Start]. TLS is
// not supported.
func (s *Server) StartReplica(args ...string) *Server {
	s.t.Helper()
	if s.Password != "" {
		args = append([]string{"--requirepass", s.Password}, args...)
	}
	replica := newServer(s.t)
	// In the file and not in args, so that Sentinel can rewrite it.
	replica.start(args, fmt.Sprintf("replicaof 127.0.0.1 %d", s.port.Number))
	s.WaitForReplica(replica)
	return replica
}

// ReplicaOf makes s replicate from addr. It does not wait: call the master's
// [Server.WaitForReplica].
func (s *Server) ReplicaOf(addr string) {
	s.t.Helper()
	host, port, err := net.SplitHostPort(addr)
	require.NoError(s.t, err)
	s.Do("REPLICAOF", host, port)
}

// Promote turns a replica into a master, with the data that it has, until it
// is restarted.
func (s *Server) Promote() {
	s.t.Helper()
	s.Do("REPLICAOF", "NO", "ONE")
}

// WaitForReplica waits until replica has acknowledged all that was written to
// s before the call. It writes no key.
func (s *Server) WaitForReplica(replica *Server) {
	s.t.Helper()
	acknowledged := regexp.MustCompile(fmt.Sprintf(`port=%d,state=online,offset=(\d+)`, replica.port.Number))
	before, err := s.replicationNumber(context.Background(), masterOffset)
	require.NoError(s.t, err)
	await(s.t, replica.Addr+" to catch up with "+s.Addr, func(ctx context.Context) error {
		// A replica that is listed as online may not be following the stream of commands
		// yet. A WAIT that cannot be met puts a request for acknowledgements in that stream,
		// which moves the offset on. A replica that passes the old offset is following it.
		if err := s.Admin.Do(ctx, "WAIT", 1000, 1).Err(); err != nil {
			return err
		}
		offset, err := s.replicationNumber(ctx, acknowledged)
		if err == nil && offset <= before {
			err = fmt.Errorf("it is at offset %d, not past %d", offset, before)
		}
		return err
	})
}

var (
	masterOffset = regexp.MustCompile(`master_repl_offset:(\d+)`)
	masterPort   = regexp.MustCompile(`master_port:(\d+)`)
)

// replicationNumber returns the number that pattern captures in INFO replication.
func (s *Server) replicationNumber(ctx context.Context, pattern *regexp.Regexp) (int64, error) {
	info, err := s.Admin.Info(ctx, "replication").Result()
	if err != nil {
		return 0, err
	}
	match := pattern.FindStringSubmatch(info)
	if match == nil {
		return 0, fmt.Errorf("no %s in:\n%s", pattern, info)
	}
	return strconv.ParseInt(match[1], 10, 64)
}
