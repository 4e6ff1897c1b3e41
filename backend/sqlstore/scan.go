package sqlstore

import (
	"bytes"
	"database/sql"
	"fmt"

	"github.com/locker/locker/backend"
)

// Every dialect's queries give their columns in the order in which this file scans them.

const migrateCure = "create the schema with Migrate, or with lockctl migrate"

var errNoState = fmt.Errorf("%w: the table locker_state is empty; %s", backend.ErrRefused, migrateCure)

// readAll returns a function that has a query's results read, to their very end.
func readAll(read func(*sql.Rows) error) func(*sql.Rows, error) error {
	return func(rows *sql.Rows, err error) error {
		if err != nil {
			return err
		}
		defer rows.Close()
		err = read(rows)
		for rows.NextResultSet() {
		}
		if rows.Err() != nil { // which is why anything was missing
			return rows.Err()
		}
		return err
	}
}

// each scans each row of a result into dest, and calls then.
func each(rows *sql.Rows, then func(), dest ...any) error {
	for rows.Next() {
		if err := rows.Scan(dest...); err != nil {
			return err
		}
		then()
	}
	return rows.Err()
}

func (snap *snapshot) scanAddresses(rows *sql.Rows) error {
	var a addressRow
	return each(rows, func() { snap.addresses[a.name] = a }, &a.name, &a.heard, &a.beat, &a.epoch)
}

func (snap *snapshot) scanMail(rows *sql.Rows) error {
	var m mailRow
	return each(rows, func() { snap.mail = append(snap.mail, m) }, &m.address, &m.token, &m.attempt, &m.beat, &m.key)
}

// scanKeys reads keys that are joined to their entries, and those to their addresses. With inline,
// four more columns have the key's own lease, and the columns of a record are for that one.
func (snap *snapshot) scanKeys(rows *sql.Rows, inline bool) error {
	var (
		h, state, name, token, address, data, value, ownToken, ownData sql.RawBytes
		version, waiting, due, booked, ownPos, ownFence                int64
		entryKind, pos, fence, recorded, heard, beat, epoch            sql.NullInt64
	)
	columns := []any{
		&h, &version, &waiting, &due, &booked, &state, &name,
		&entryKind, &token, &pos, &fence, &address, &data, &recorded, &value, &heard, &beat, &epoch,
	}
	if inline {
		columns = append(columns, &ownToken, &ownPos, &ownFence, &ownData)
	}
	return each(rows, func() {
		var id hash
		copy(id[:], h)
		k := snap.keys[id]
		if k == nil {
			k = &loadedKey{keyRow: keyRow{
				hash: id, version: version, waiting: waiting != 0, due: micros(due), booked: micros(booked),
				state: bytes.Clone(state), name: string(name),
			}}
			if snap.keys[id] = k; len(ownToken) > 0 {
				k.inline = entryRow{entryID: entryID{leaseEntry, string(ownToken)}, pos: ownPos, fence: ownFence, data: string(ownData)}
				k.entries = append(k.entries, loadedEntry{k.inline, micros(recorded.Int64), string(value)})
			}
		}
		if !entryKind.Valid {
			return
		}
		e := loadedEntry{entryRow: entryRow{entryID{kind(entryKind.Int64), string(token)}, pos.Int64, fence.Int64, string(address), string(data)}}
		if !inline {
			e.recorded, e.value = micros(recorded.Int64), string(value)
		}
		k.entries = append(k.entries, e)
		if heard.Valid {
			snap.addresses[e.address] = addressRow{e.address, micros(heard.Int64), beat.Int64, epoch.Int64}
		}
	}, columns...)
}

func scanHashes(rows *sql.Rows) (hashes []hash, err error) {
	var h sql.RawBytes
	err = each(rows, func() {
		hashes = append(hashes, hash{})
		copy(hashes[len(hashes)-1][:], h)
	}, &h)
	return hashes, err
}

func scanNames(rows *sql.Rows) (names []string, err error) {
	var name string
	err = each(rows, func() { names = append(names, name) }, &name)
	return names, err
}
