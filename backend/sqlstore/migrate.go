package sqlstore

import (
	"context"
	_ "embed" // the schemas
	"strings"

	"github.com/locker/locker/internal/store/sqlconn"
)

// A released migration never changes. Later versions append others.
var (
	//go:embed mysql_1.sql
	mysql1 string
	//go:embed sqlite_1.sql
	sqlite1 string
)

// MySQLMigrations returns the SQL that [Store.Migrate] runs on MySQL and MariaDB, for a migration
// tool of your own. Each version has a list of statements, and later releases append other versions.
// Send each statement whole: some define procedures, and have semicolons inside.
func MySQLMigrations() [][]string { return [][]string{statements(mysql1)} }

// SQLiteMigrations is [MySQLMigrations] for SQLite.
func SQLiteMigrations() [][]string { return [][]string{statements(sqlite1)} }

// statements splits a script where a statement starts at the margin, and leaves out what
// comes between statements.
func statements(script string) (all []string) {
	var statement strings.Builder
	for line := range strings.Lines(strings.ReplaceAll(script, "\r\n", "\n")) {
		if statement.Len() == 0 && (line == "\n" || strings.HasPrefix(line, "--")) {
			continue
		}
		statement.WriteString(line)
		if strings.HasSuffix(line, ";\n") && !strings.HasPrefix(line, " ") {
			all = append(all, strings.TrimSuffix(statement.String(), ";\n"))
			statement.Reset()
		}
	}
	return all
}

// Migrate creates the store's tables, whose names start with locker_, or brings them up to date.
// Any number of processes may call it at once, and one that is cut short is completed by the next.
// If the schema is up to date, or newer than this release, Migrate changes nothing and needs no
// privilege to change it. Earlier releases keep working on a newer schema, so migrate first and
// then deploy.
//
// On MySQL and MariaDB it also creates procedures. A user that only takes locks needs
//
//	GRANT SELECT, INSERT, UPDATE, DELETE, EXECUTE ON app.* TO 'app';
func (s *Store) Migrate(ctx context.Context) error {
	if s.invalid != nil {
		return s.invalid
	}
	return s.classify(sqlconn.Borrow(ctx, s.db, func(c *sqlconn.Conn) error {
		if err := s.dialect.migrate(ctx, c, s.db.Stats().MaxOpenConnections == 1); err != nil || s.server == nil {
			return err
		}
		// A failover shows only if there is a marker from before it.
		snap, err := s.dialect.load(ctx, c, new(query))
		if err != nil || len(snap.marker) > 0 {
			return err
		}
		first := marker{}.renewed(snap, 0)
		return s.server.mark(ctx, c, snap, encode(first.fields))
	}))
}
