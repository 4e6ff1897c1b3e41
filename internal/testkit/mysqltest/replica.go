package mysqltest

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"

	"github.com/stretchr/testify/require"
)

// StartReplica starts a copy of s that follows it, and that s does not wait for.
// It freezes s for as long as it takes to copy its files.
//
// A replica is read_only. That does not stop root from writing to it.
func (s *Server) StartReplica() *Server {
	s.t.Helper()
	replica := newServer(s.t, s.flavor, s.settings)
	replica.primary = s
	end := s.copyData(replica.data())
	replica.run()
	replica.Exec(fmt.Sprintf(flavors[s.flavor].follow, s.port.Number, end.file, end.length) + "; START REPLICA")
	replica.catchUp()
	return replica
}

// A position is a place in a binary log.
type position struct {
	file   string
	length int64
}

// copyData copies the data directory as a crash would leave it, and returns where its log ends.
func (s *Server) copyData(to string) (end position) {
	s.t.Helper()
	require.NoError(s.t, s.connected(func(ctx context.Context, conn *sql.Conn) (err error) {
		// This holds back commits until the connection is closed.
		if _, err = conn.ExecContext(ctx, "FLUSH TABLES WITH READ LOCK"); err != nil {
			return err
		}
		if end, err = s.logEnd(ctx, conn); err != nil {
			return err
		}
		s.Freeze()
		defer s.Thaw()
		return os.CopyFS(to, os.DirFS(s.data()))
	}))
	require.NoError(s.t, os.RemoveAll(filepath.Join(to, "auto.cnf"))) // MySQL's UUID, which must differ
	return end
}

func (s *Server) logEnd(ctx context.Context, conn *sql.Conn) (end position, err error) {
	rows, err := conn.QueryContext(ctx, flavors[s.flavor].logEnd)
	if err != nil {
		return end, err
	}
	defer rows.Close()
	columns, _ := rows.Columns() // Scan reports the same errors.
	into := []any{&end.file, &end.length}
	for len(into) < len(columns) {
		into = append(into, new(sql.RawBytes))
	}
	rows.Next()
	err = rows.Scan(into...)
	return end, err
}

// catchUp waits until a replica has applied all that its primary has committed so far.
func (s *Server) catchUp() {
	s.t.Helper()
	var end position
	require.NoError(s.t, s.primary.connected(func(ctx context.Context, conn *sql.Conn) (err error) {
		end, err = s.logEnd(ctx, conn)
		return err
	}))
	var events sql.NullInt64
	require.NoError(s.t, s.connected(func(ctx context.Context, conn *sql.Conn) error {
		query := fmt.Sprintf("SELECT %s('%s', %d)", flavors[s.flavor].awaitsLog, end.file, end.length)
		return conn.QueryRowContext(ctx, query).Scan(&events)
	}))
	require.True(s.t, events.Valid, "replication has stopped")
}

// Disconnect lets a replica apply all that its primary has committed so far, and
// then stops its replication for good. Whatever the primary commits after
// Disconnect returns is lost if the replica is promoted.
func (s *Server) Disconnect() {
	s.t.Helper()
	s.catchUp()
	s.forgetPrimary()
}

// Promote makes a replica a primary, at once. What it has yet to apply is lost.
func (s *Server) Promote() {
	s.t.Helper()
	s.forgetPrimary()
	s.primary = nil
	s.Exec("SET GLOBAL read_only = OFF")
}

func (s *Server) forgetPrimary() {
	s.t.Helper()
	s.Exec("STOP REPLICA; RESET REPLICA ALL")
}
