package sqlstore

import (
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

// commitLanes is how many groups a commit's keys are in, for winning or losing.
const commitLanes = 63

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
	var addresses, mail, keys, kinds, named jsonRows
	for _, a := range q.addresses {
		addresses.row().hex(a)
	}
	for _, m := range q.mail {
		mail.row().hex(m.address).int(int64(toMicros(m.age)))
	}
	for i := range q.keys {
		keys.row().hash(&q.keys[i])
	}
	if p := q.part; p != nil {
		kinds.row().int(int64(p.leases)).int(int64(p.places)).int(int64(p.marks))
		for _, id := range p.named {
			named.row().int(int64(id.kind)).hex(id.token)
		}
	}

	var snap *snapshot
	args := []any{addresses.arg(), mail.arg(), keys.arg(), kinds.arg(), named.arg()}
	err := procedure(ctx, c, "CALL locker_load(?, ?, ?, ?, ?)", args, func(rows *sql.Rows) error {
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
			err = inNextResult(rows, snap.scanKeys)
		}
		return err
	})
	return snap, err
}

func inNextResult(rows *sql.Rows, read func(*sql.Rows) error) error {
	if !rows.NextResultSet() {
		return errNoResult
	}
	return read(rows)
}

func (mysql) commit(ctx context.Context, c *sqlconn.Conn, out *changes) (*verdict, error) {
	var created, keys, leases, drops, puts, droppedKeys, mail, received, addresses jsonRows
	type check struct {
		key   int
		token string
	}
	var checks []check
	creates := slices.ContainsFunc(out.keys, func(k *keyChange) bool { return k.loaded == 0 })
	for i, k := range out.keys {
		lane := int64(i % commitLanes)
		if creates {
			created.row().hash(&k.hash).int(int64(k.due)).base64(k.name)
		}
		keys.row().int(lane).int(k.loaded).int(k.base).int(int64(k.since)).hash(&k.hash).
			int(k.version).bool(k.waiting).int(int64(k.due)).bool(k.small).base64(string(k.state)).int(int64(k.turnTime))
		for _, l := range k.checks {
			leases.row().int(lane).int(l.pos).bool(l.unguarded).int(int64(l.recorded)).hex(l.token).hash(&k.hash)
			checks = append(checks, check{i, l.token})
		}
		for _, id := range k.drops {
			drops.row().int(lane).int(int64(id.kind)).hex(id.token).hash(&k.hash)
		}
		for _, e := range k.puts {
			puts.row().int(lane).int(e.firstFence).hex(e.token).hash(&k.hash).int(int64(e.kind)).int(e.pos).int(e.fence).hex(e.address).base64(e.data)
		}
		for _, m := range k.mail {
			mail.row().int(lane).hex(m.address).hex(m.token).int(m.attempt).int(m.beat).hash(&k.hash)
		}
		if k.dropKey {
			droppedKeys.row().int(lane).int(k.loaded).hash(&k.hash)
		}
	}
	for _, m := range out.received {
		received.row().hex(m.address).hex(m.token).int(m.attempt)
	}
	for _, a := range out.addresses {
		addresses.row().hex(a.name).int(int64(a.heard)).int(a.beat).int(a.epoch)
	}

	args := []any{
		[]byte(out.server), created.arg(), keys.arg(), leases.arg(), drops.arg(), puts.arg(), droppedKeys.arg(),
		mail.arg(), received.arg(), addresses.arg(), int64(out.silenceBegan), int64(out.graceEnds),
	}
	var results [][]int64
	err := procedure(ctx, c, "CALL locker_commit(?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", args, func(rows *sql.Rows) (err error) {
		results = nil
		for more := true; more && err == nil; more = rows.NextResultSet() {
			var numbers []int64
			var n int64
			if err = each(rows, func() { numbers = append(numbers, n) }, &n); len(numbers) > 0 {
				results = append(results, numbers)
			}
		}
		if err == nil && len(results) == 0 {
			return errNoResult
		}
		return err
	})
	if err != nil {
		return nil, err
	}

	v, lost := newVerdict(out), results[len(results)-1][0]
	for i := range v.lost {
		v.lost[i] = lost>>(i%commitLanes)&1 != 0
	}
	for _, n := range slices.Concat(results[:len(results)-1]...) {
		l := checks[n-1]
		v.guarded[l.key] = append(v.guarded[l.key], l.token)
	}
	return v, nil
}

func (mysql) extend(ctx context.Context, c *sqlconn.Conn, extensions []extension) ([]extended, error) {
	var list jsonRows
	for i := range extensions {
		e := &extensions[i]
		list.row().int(int64(e.ttl)).int(e.fence).hex(e.token).hash(&e.hash)
	}
	results := make([]extended, len(extensions))
	return results, procedure(ctx, c, "CALL locker_extend(?)", []any{list.arg()}, func(rows *sql.Rows) error {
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
const mysqlProcedures = 8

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
