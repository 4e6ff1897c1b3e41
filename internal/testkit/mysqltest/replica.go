package mysqltest

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/stretchr/testify/require"
)

// StartReplica starts a copy of s that follows it, and that s does not wait for. The
// copy is made from the binary log of s, so s must never have been a replica itself.
//
// A replica is read_only. That does not stop root from writing to it.
func (s *Server) StartReplica() *Server {
	s.t.Helper()
	replica := install(s.t, s.flavor, s.settings)
	replica.primary = s
	replica.run()
	replica.Exec(fmt.Sprintf(flavors[s.flavor].follow, s.port.Number) + "; START REPLICA")
	replica.catchUp()
	return replica
}

// catchUp waits until a replica has applied all that its primary has committed so far.
func (s *Server) catchUp() {
	s.t.Helper()
	var file, length string
	require.NoError(s.t, s.primary.connected(func(ctx context.Context, db *sql.DB) error {
		rows, err := db.QueryContext(ctx, flavors[s.flavor].logEnd)
		if err != nil {
			return err
		}
		defer rows.Close()
		columns, _ := rows.Columns() // Scan reports the same errors.
		into := []any{&file, &length}
		for len(into) < len(columns) {
			into = append(into, new(sql.RawBytes))
		}
		rows.Next()
		return rows.Scan(into...)
	}))
	var events sql.NullInt64
	require.NoError(s.t, s.connected(func(ctx context.Context, db *sql.DB) error {
		return db.QueryRowContext(ctx, fmt.Sprintf("SELECT %s('%s', %s)", flavors[s.flavor].awaitsLog, file, length)).Scan(&events)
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
