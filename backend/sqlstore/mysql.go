package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/locker/locker/internal/engine/rpc"
	"github.com/locker/locker/internal/store/sqlconn"
)

// mysql is the dialect of MySQL and MariaDB. Each of its transactions is one call of a procedure
// in mysql_1.sql.
type mysql struct{}

// procedure calls a procedure and has its results read. If the server rolls it back to end a
// deadlock, it is called again.
func procedure(ctx context.Context, c *sqlconn.Conn, call string, args []any, read func(*sql.Rows) error) error {
	for {
		stmt, err := c.Prepared(ctx, call)
		if err == nil {
			err = readAll(read)(stmt.QueryContext(ctx, args...))
		}
		switch mysqlCode(err) {
		case erDeadlock:
			continue
		case erReadOnly, erReadOnlyMode:
			c.Discard() // a new connection may lead to the new primary
		}
		return err
	}
}

var errNoResult = errors.New("a procedure returned too few results")

func (mysql) load(ctx context.Context, c *sqlconn.Conn, q *query) (*snapshot, error) {
	var p payload
	addresses, mail, keys, named := p.list(), p.list(), p.list(), p.list()
	for i := range q.keys { // first, since the procedure takes the only key from there
		keys.row().hash(&q.keys[i])
	}
	for _, a := range q.addresses {
		addresses.row().text(a)
	}
	for _, m := range q.mail {
		mail.row().text(m.address).int(int64(toMicros(m.age)))
	}
	part := cmp.Or(q.part, new(part))
	for _, id := range part.named {
		named.row().text(id.token).int(int64(id.kind))
	}

	var snap *snapshot
	args := []any{p.bytes, addresses.arg(), mail.arg(), keys.arg(), named.arg(), part.leases, part.places, part.marks}
	err := procedure(ctx, c, "CALL locker_load(?, ?, ?, ?, ?, ?, ?, ?)", args, func(rows *sql.Rows) error {
		snap = newSnapshot()
		var heard, nextDue sql.NullInt64
		err := each(rows, func() { snap.heard, snap.nextDue = micros(heard.Int64), micros(nextDue.Int64) },
			&snap.now, &snap.server, &snap.durable, &snap.fence, &snap.silenceBegan, &snap.graceEnds, &snap.marker, &heard, &nextDue)
		if err == nil && snap.now == 0 {
			return errNoState
		}
		if err == nil && len(q.addresses) > 0 {
			err = inNextResult(rows, snap.scanAddresses)
		}
		if err == nil && len(q.mail) > 0 {
			err = inNextResult(rows, snap.scanMail)
		}
		if err == nil && len(q.keys) > 0 {
			err = inNextResult(rows, func(rows *sql.Rows) error { return snap.scanKeys(rows, true) })
		}
		return err
	})
	return snap, err
}

// scanPairs returns the rows of all results, which have two numbers each. There must be one.
func scanPairs(rows *sql.Rows) (pairs [][2]int64, err error) {
	for more := true; more && err == nil; more = rows.NextResultSet() {
		var pair [2]int64
		err = each(rows, func() { pairs = append(pairs, pair) }, &pair[0], &pair[1])
	}
	if err == nil && len(pairs) == 0 {
		return nil, errNoResult
	}
	return pairs, err
}

func inNextResult(rows *sql.Rows, read func(*sql.Rows) error) error {
	if !rows.NextResultSet() {
		return errNoResult
	}
	return read(rows)
}

func (mysql) extend(ctx context.Context, c *sqlconn.Conn, extensions []extension) ([]extended, error) {
	var p payload
	list := p.list()
	for i := range extensions {
		e := &extensions[i]
		list.row().hash(&e.hash).text(e.token).int(int64(e.ttl)).int(e.fence)
	}
	results := make([]extended, len(extensions))
	return results, procedure(ctx, c, "CALL locker_extend(?, ?)", []any{p.bytes, list.arg()}, func(rows *sql.Rows) error {
		var n int
		var long bool
		return each(rows, func() {
			if results[n-1] = heldShort; long {
				results[n-1] = heldLong
			}
		}, &n, &long)
	})
}

func (mysql) takeDue(ctx context.Context, c *sqlconn.Conn, which dueKeys) (hashes []hash, err error) {
	args := []any{which.waiting, int64(toMicros(which.dueFor)), which.most, int64(toMicros(putOffTime)), int64(toMicros(which.forget))}
	err = procedure(ctx, c, "CALL locker_take_due(?, ?, ?, ?, ?)", args, func(rows *sql.Rows) (err error) {
		hashes, err = scanHashes(rows)
		return err
	})
	return hashes, err
}

func (mysql) list(ctx context.Context, c *sqlconn.Conn, after []byte, most int) (names []string, err error) {
	err = procedure(ctx, c, "CALL locker_list(?, ?)", []any{append([]byte{}, after...), most}, func(rows *sql.Rows) (err error) {
		names, err = scanNames(rows)
		return err
	})
	return names, err
}

func (mysql) mark(ctx context.Context, c *sqlconn.Conn, loaded *snapshot, marker []byte) error {
	return procedure(ctx, c, "CALL locker_mark(?, ?, ?)", []any{[]byte(loaded.server), loaded.marker, marker}, func(*sql.Rows) error { return nil })
}

func (mysql) guard(ctx context.Context, tx Tx, req *guardRequest) (held bool, err error) {
	seconds := int64((req.timeout + time.Second - 1) / time.Second)
	err = readAll(func(rows *sql.Rows) error { return each(rows, func() {}, &held) })(
		tx.QueryContext(ctx, "CALL locker_guard(?, ?, ?, ?, ?, ?)", req.hash[:], []byte(req.token), req.fence, seconds, int64(req.remember), req.value))
	return held, err
}

// mysqlProcedures is how many procedures the schema has. A dump leaves them out by default.
const mysqlProcedures = 9

func (mysql) migrate(ctx context.Context, conn *sqlconn.Conn, _ bool) error {
	// The session is changed below, and may be left in a transaction if it has autocommit off.
	conn.Discard()

	migrations := MySQLMigrations()
	var version, procedures int
	err := conn.QueryRowContext(ctx, `SELECT schema_version, (SELECT COUNT(*) FROM information_schema.ROUTINES
		WHERE ROUTINE_SCHEMA = DATABASE() AND LEFT(ROUTINE_NAME, 7) = 'locker_') FROM locker_state WHERE id = 1`).Scan(&version, &procedures)
	if err != nil && !errors.Is(err, sql.ErrNoRows) && mysqlCode(err) != erNoSuchTable {
		return err
	}
	if procedures < mysqlProcedures {
		version = 0
	}
	if version >= len(migrations) {
		return nil
	}

	// A procedure keeps the sql_mode that it was made in.
	setUp := []string{"SET SESSION autocommit = 1, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'"}
	for _, statement := range slices.Concat(setUp, slices.Concat(migrations[version:]...)) {
		_, err := conn.ExecContext(ctx, statement)
		for mysqlCode(err) == erDeadlock && rpc.Sleep(ctx, rpc.Jitter(10*time.Millisecond)) {
			_, err = conn.ExecContext(ctx, statement)
		}
		if cure := migrationCure(err); cure != "" {
			return refused(fmt.Errorf("cannot migrate: %w", err), cure)
		} else if err != nil {
			return err
		}
	}
	return nil
}
