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

// scanKeys reads keys and their entries, in any order. A row with a version is a key, and a row with
// a kind is an entry, with its record and its address. A key whose row is both has that lease inline.
func (snap *snapshot) scanKeys(rows *sql.Rows) error {
	var (
		h, state, name, token, address, data, value, fingerprint     sql.RawBytes
		waiting, due, booked                                         int64
		version, entryKind, pos, fence, recorded, heard, beat, epoch sql.NullInt64
	)
	return each(rows, func() {
		var id hash
		copy(id[:], h)
		k := snap.keys[id]
		if k == nil {
			k = new(loadedKey)
			snap.keys[id] = k
		}
		var e entryRow
		if entryKind.Valid {
			e = entryRow{entryID{kind(entryKind.Int64), string(token)}, pos.Int64, fence.Int64, string(address), string(data)}
			k.entries = append(k.entries, loadedEntry{e, micros(recorded.Int64), string(value), string(fingerprint)})
		}
		if version.Valid {
			k.keyRow = keyRow{
				hash: id, version: version.Int64, waiting: waiting != 0, due: micros(due), booked: micros(booked),
				state: bytes.Clone(state), name: string(name), inline: e,
			}
		}
		if heard.Valid {
			snap.addresses[e.address] = addressRow{e.address, micros(heard.Int64), beat.Int64, epoch.Int64}
		}
	}, &h, &version, &waiting, &due, &booked, &state, &name,
		&entryKind, &token, &pos, &fence, &address, &data, &recorded, &value, &fingerprint, &heard, &beat, &epoch)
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
