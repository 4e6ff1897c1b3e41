package sqlstore

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
	"github.com/locker/locker/internal/store/sqlconn"
)

// sqlite is the dialect of SQLite. It runs in this process, so a statement costs no round trip
// and the clock is the machine's. One transaction writes at a time, so a guard is a transaction
// that has written, and no commit ever meets one.
type sqlite struct {
	writer chan struct{} // a mutex, so that the store's own writes need not poll
}

func newSQLite() sqlite { return sqlite{writer: make(chan struct{}, 1)} }

const (
	sqliteKey = `SELECT hash, version, waiting, due, booked, state, name, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL
		FROM locker_keys WHERE hash = ?`
	sqliteEntries = `SELECT e.hash, NULL, 0, 0, 0, NULL, NULL, e.kind, e.token, e.pos, e.fence, e.address, e.data,
		e.recorded, e.value, e.fingerprint, a.heard, a.beat, a.epoch
		FROM locker_entries e LEFT JOIN locker_addresses a ON a.address = e.address WHERE `

	sqliteSmallKey = sqliteKey + ` UNION ALL ` + sqliteEntries + `e.hash = (SELECT hash FROM locker_keys WHERE hash = ? AND small)`
	sqliteEntry    = sqliteEntries + `e.hash = ? AND e.kind = ? AND e.token = ?`
	sqliteFirst    = sqliteEntries + `e.hash = ? AND e.kind = ? ORDER BY e.pos LIMIT ?`
)

func (d sqlite) load(ctx context.Context, c *sqlconn.Conn, q *query) (snap *snapshot, err error) {
	err = d.transact(ctx, c, reading, func(tx *sqliteTx) {
		snap = newSnapshot()
		var heard, nextDue sql.NullInt64
		found := tx.row(`SELECT fence, silence_began, grace_ends, (SELECT max(heard) FROM locker_addresses),
			(SELECT min(due) FROM locker_keys WHERE waiting = 1) FROM locker_state WHERE id = 1`,
			nil, &snap.fence, &snap.silenceBegan, &snap.graceEnds, &heard, &nextDue)
		if !found && tx.err == nil {
			tx.err = errNoState
		}
		snap.now, snap.heard, snap.nextDue = tx.now, micros(heard.Int64), micros(nextDue.Int64)
		for _, a := range q.addresses {
			tx.query(snap.scanAddresses, `SELECT address, heard, beat, epoch FROM locker_addresses WHERE address = ?`, a)
		}
		for _, m := range q.mail {
			tx.query(snap.scanMail, `SELECT address, token, attempt, beat, name FROM locker_mail WHERE address = ? AND posted > ? LIMIT ?`,
				m.address, tx.now-toMicros(m.age), maxMail-len(snap.mail))
		}
		for _, h := range q.keys {
			tx.query(snap.scanKeys, sqliteSmallKey, h[:], h[:])
		}
		for _, p := range q.parts {
			tx.loadPart(snap, p)
		}
	})
	return snap, err
}

func (tx *sqliteTx) loadPart(snap *snapshot, p *part) {
	h := p.hash
	tx.query(snap.scanKeys, sqliteKey, h[:])
	for k, most := range map[kind]int{leaseEntry: p.leases, placeEntry: p.places, tombstoneEntry: p.marks, foundEntry: p.marks} {
		tx.query(snap.scanKeys, sqliteFirst, h[:], k, most)
	}
	loaded := make(map[entryID]bool)
	if k := snap.keys[h]; k != nil {
		for _, e := range k.entries {
			loaded[e.entryID] = true
		}
	}
	for _, id := range p.named {
		if !loaded[id] {
			loaded[id] = true
			tx.query(snap.scanKeys, sqliteEntry, h[:], id.kind, id.token)
		}
	}
}

func (d sqlite) commit(ctx context.Context, c *sqlconn.Conn, out *changes) (*verdict, error) {
	v := newVerdict(out)
	return v, d.transact(ctx, c, writing, func(tx *sqliteTx) {
		v.now = tx.now
		var fence int64
		tx.row(`SELECT fence FROM locker_state WHERE id = 1`, nil, &fence)
		for i, k := range out.keys {
			if v.lost[i], v.booked[i] = tx.check(k, fence); !v.lost[i] {
				tx.writeKey(k)
			}
		}
		for _, a := range out.addresses {
			tx.exec(`INSERT INTO locker_addresses (address, heard, beat, epoch) VALUES (?, ?, ?, ?) ON CONFLICT (address) DO UPDATE
				SET heard = max(heard, excluded.heard), beat = max(beat, excluded.beat), epoch = max(epoch, excluded.epoch)`, a.name, a.heard, a.beat, a.epoch)
		}
		for _, m := range out.received {
			tx.exec(`DELETE FROM locker_mail WHERE address = ? AND token = ? AND attempt <= ?`, m.address, m.token, m.attempt)
		}
		if out.graceEnds > 0 {
			tx.exec(`UPDATE locker_state SET silence_began = ?, grace_ends = ? WHERE grace_ends < ?`, out.silenceBegan, out.graceEnds, out.graceEnds)
		}
	})
}

// check reports whether a change loses, and books a slot if that is to other clients.
func (tx *sqliteTx) check(k *keyChange, fence int64) (lost bool, booked micros) {
	var version int64
	tx.row(`SELECT version, booked FROM locker_keys WHERE hash = ?`, []any{k.hash[:]}, &version, &booked)
	if version != k.expected() || k.loaded == 0 && k.base < fence {
		booked = tx.now + bookedFor(booked, tx.now) + k.slotTime
		tx.exec(`UPDATE locker_keys SET booked = ? WHERE hash = ?`, booked, k.hash[:])
		return true, booked
	}
	return slices.ContainsFunc(k.checks, func(l leaseCheck) bool {
		return !tx.row(`SELECT 1 FROM locker_entries WHERE hash = ? AND kind = 1 AND token = ? AND ? IN (0, pos) AND recorded = ?`,
			[]any{k.hash[:], l.token, l.lapsedAt, l.recorded}, new(int))
	}), 0
}

func (tx *sqliteTx) writeKey(k *keyChange) {
	h := k.hash[:]
	if k.dropKey {
		tx.exec(`DELETE FROM locker_keys WHERE hash = ?`, h)
		tx.exec(`UPDATE locker_state SET fence = ? WHERE fence < ?`, k.loaded, k.loaded)
	} else {
		tx.exec(`INSERT INTO locker_keys (hash, version, waiting, due, small, state, name) VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (hash) DO UPDATE
			SET version = excluded.version, waiting = excluded.waiting, due = excluded.due, small = excluded.small, state = excluded.state,
			booked = CASE booked WHEN ? THEN 0 ELSE booked END`,
			h, k.version, k.waiting, k.due, k.small, k.state, []byte(k.name), k.ownSlot)
	}
	for _, id := range k.drops {
		tx.exec(`DELETE FROM locker_entries WHERE hash = ? AND kind = ? AND token = ?`, h, id.kind, id.token)
	}
	for _, e := range k.puts {
		tx.exec(`INSERT INTO locker_entries (hash, kind, token, pos, fence, address, data) VALUES (?, ?, ?, ?, ?, nullif(?, ''), ?)
			ON CONFLICT (hash, kind, token) DO UPDATE SET fence = excluded.fence, address = excluded.address, data = excluded.data,
			pos = CASE WHEN fence > 0 AND excluded.fence > 0 THEN max(pos, excluded.pos) ELSE excluded.pos END`,
			h, e.kind, e.token, e.pos, e.fence, e.address, []byte(e.data))
	}
	for _, m := range k.mail {
		tx.exec(`REPLACE INTO locker_mail (address, token, attempt, beat, posted, name) VALUES (?, ?, ?, ?, ?, ?)`,
			m.address, m.token, m.attempt, m.beat, tx.now, []byte(k.name))
	}
}

func (d sqlite) extend(ctx context.Context, c *sqlconn.Conn, extensions []extension) ([]extended, error) {
	results := make([]extended, len(extensions))
	return results, d.transact(ctx, c, writingUrgently, func(tx *sqliteTx) {
		for i, e := range extensions {
			results[i] = notHeld
			if tx.exec(`UPDATE locker_entries SET pos = max(pos, ?) WHERE hash = ? AND kind = 1 AND token = ? AND pos > ? AND fence > 0 AND ? IN (0, fence)`,
				tx.now+e.ttl, e.hash[:], e.token, tx.now, e.fence) > 0 {
				results[i] = heldLong
			}
		}
	})
}

func (d sqlite) takeDue(ctx context.Context, c *sqlconn.Conn, which dueKeys) (hashes []hash, err error) {
	var stale bool
	look := func(tx *sqliteTx) {
		tx.query(func(rows *sql.Rows) (err error) {
			hashes, err = scanHashes(rows)
			return err
		}, `SELECT hash FROM locker_keys WHERE waiting = ? AND due <= ? ORDER BY due LIMIT ?`, which.waiting, tx.now-toMicros(which.dueFor), which.most)
		old := tx.now - toMicros(which.forget)
		stale = which.forget > 0 &&
			tx.row(`SELECT 1 FROM locker_addresses WHERE heard < ? UNION ALL SELECT 1 FROM locker_mail WHERE posted < ? LIMIT 1`, []any{old, old}, new(int))
	}
	// Looking first keeps a store that has nothing to do out of the application's way.
	if err := d.transact(ctx, c, reading, look); err != nil || len(hashes) == 0 && !stale {
		return nil, err
	}
	err = d.transact(ctx, c, writing, func(tx *sqliteTx) {
		look(tx)
		for _, h := range hashes {
			tx.exec(`UPDATE locker_keys SET due = ? WHERE hash = ?`, tx.now+toMicros(putOffTime), h[:])
		}
		if stale {
			tx.exec(`DELETE FROM locker_addresses WHERE heard < ?`, tx.now-toMicros(which.forget))
			tx.exec(`DELETE FROM locker_mail WHERE posted < ?`, tx.now-toMicros(which.forget))
		}
	})
	return hashes, err
}

func (d sqlite) list(ctx context.Context, c *sqlconn.Conn, after []byte, most int, leased bool) (names []string, err error) {
	err = d.transact(ctx, c, reading, func(tx *sqliteTx) {
		tx.query(func(rows *sql.Rows) (err error) {
			names, err = scanNames(rows)
			return err
		}, `SELECT name FROM locker_keys k WHERE hash > coalesce(?, x'')
			AND (NOT ? OR EXISTS (SELECT 1 FROM locker_entries WHERE hash = k.hash AND kind = 1)) ORDER BY hash LIMIT ?`, after, leased, most)
	})
	return names, err
}

// guard writes, which makes tx the one writer. SQLite refuses that if its snapshot is stale.
func (sqlite) guard(ctx context.Context, tx Tx, req *guardRequest) (held bool, err error) {
	const where = ` WHERE hash = ? AND kind = 1 AND token = ? AND fence > 0 AND ? IN (0, fence)`
	statement, args := `UPDATE locker_entries SET recorded = recorded`+where, []any{req.hash[:], req.token, req.fence}
	if req.remember > 0 {
		statement = `UPDATE locker_entries SET recorded = ?, value = ?, fingerprint = ?` + where
		args = append([]any{int64(at(time.Now()) + req.remember), req.value, req.fingerprint}, args...)
	}
	var res sql.Result
	patient, cancel := context.WithTimeout(ctx, guardPatience)
	defer cancel()
	err = whileBusy(patient, urgentPause, func() (err error) {
		res, err = tx.ExecContext(ctx, statement, args...)
		return err
	})
	if sqliteBusy(err) {
		return false, fmt.Errorf("%w; make the guard the transaction's first statement, or begin it as IMMEDIATE", err)
	} else if err != nil {
		return false, err
	}
	n, err := res.RowsAffected()
	return n > 0, err
}

func (d sqlite) migrate(ctx context.Context, c *sqlconn.Conn, onlyConn bool) error {
	migrations := SQLiteMigrations()
	var file string
	var version int
	look := func(tx *sqliteTx) {
		tx.row(`SELECT file FROM pragma_database_list WHERE name = 'main'`, nil, &file)
		if tx.row(`SELECT 1 FROM sqlite_master WHERE name = 'locker_state'`, nil, new(int)) {
			tx.row(`SELECT schema_version FROM locker_state`, nil, &version)
		}
	}
	if err := d.transact(ctx, c, reading, look); err != nil {
		return err
	}
	if file == "" && !onlyConn {
		return fmt.Errorf("%w: the database is in memory, so each connection may have its own; %s", backend.ErrInvalid, memoryCure)
	}
	if version >= len(migrations) {
		return nil
	}
	return d.transact(ctx, c, writing, func(tx *sqliteTx) {
		look(tx)
		for _, statement := range slices.Concat(migrations[min(version, len(migrations)):]...) {
			tx.exec(statement)
		}
	})
}

const memoryCure = "open a file, or call SetMaxOpenConns(1)"

// The drivers have no type for their errors in common, but all quote SQLite's own words.
func sqliteSays(err error, phrases ...string) bool {
	return err != nil && slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(err.Error(), phrase) })
}

func sqliteBusy(err error) bool {
	return sqliteSays(err, "database is locked", "table is locked", "schema is locked")
}

func (sqlite) classify(err error) error {
	switch {
	case sqliteSays(err, "no such table"):
		return rpc.Refused(err, "create the schema with Migrate; for a database in memory, "+memoryCure)
	case sqliteSays(err, "readonly database", "unable to open database", "file is not a database"):
		return rpc.Refused(err, "check the file's path, and that this user may write it and its directory")
	case sqliteBusy(err):
		return fmt.Errorf("sqlstore: %w: another transaction is writing: %w", backend.ErrNotApplied, err)
	}
	return fmt.Errorf("sqlstore: %w", err)
}
