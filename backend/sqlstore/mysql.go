package sqlstore

import (
	"context"
	"database/sql"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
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
	args = inBase64(args...)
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
	addresses, mail, keys, parts, named := p.list(), p.list(), p.list(), p.list(), p.list()
	for i := range q.keys {
		keys.row().hash(&q.keys[i])
	}
	for _, a := range q.addresses {
		addresses.row().text(a)
	}
	for _, m := range q.mail {
		mail.row().text(m.address).int(int64(toMicros(m.age)))
	}
	for i, part := range q.parts {
		parts.row().hash(&part.hash).int(int64(part.leases)).int(int64(part.places)).int(int64(part.marks))
		for _, id := range part.named {
			named.row().text(id.token).int(int64(id.kind)).int(int64(i + 1))
		}
	}

	var snap *snapshot
	args := []any{p.bytes, addresses.arg(), mail.arg(), keys.arg(), parts.arg(), named.arg()}
	err := procedure(ctx, c, "CALL locker_load(?, ?, ?, ?, ?, ?)", args, func(rows *sql.Rows) error {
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
		for results := min(len(q.keys), 1) + len(q.parts); err == nil && results > 0; results-- {
			err = inNextResult(rows, snap.scanKeys)
		}
		return err
	})
	return snap, err
}

// inBase64 returns the arguments, with each []byte that is not empty as base64, and others as null.
func inBase64(args ...any) []any {
	for i, arg := range args {
		if raw, ok := arg.([]byte); ok && len(raw) > 0 {
			args[i] = base64.StdEncoding.EncodeToString(raw)
		} else if ok {
			args[i] = nil
		}
	}
	return args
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

func (mysql) list(ctx context.Context, c *sqlconn.Conn, after []byte, most int, leased bool) (names []string, err error) {
	err = procedure(ctx, c, "CALL locker_list(?, ?, ?)", []any{after, most, leased}, func(rows *sql.Rows) (err error) {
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
	args := inBase64(req.hash[:], []byte(req.token), req.fence, seconds, int64(req.remember), req.value, []byte(req.fingerprint))
	err = readAll(func(rows *sql.Rows) error { return each(rows, func() {}, &held) })(tx.QueryContext(ctx, "CALL locker_guard(?, ?, ?, ?, ?, ?, ?)", args...))
	return held, err
}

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
	if procedures < strings.Count(mysql1, "\nCREATE PROCEDURE") { // a dump leaves them out by default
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
			return rpc.Refused(fmt.Errorf("cannot migrate: %w", err), cure)
		} else if err != nil {
			return err
		}
	}
	return nil
}
