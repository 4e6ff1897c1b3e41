package sqlstore

import (
	"context"
	"database/sql"
	"slices"

	"github.com/locker/locker/internal/store/sqlconn"
)

// buckets is how many groups a commit's keys are in, for winning or losing.
const buckets = 63

func (mysql) commit(ctx context.Context, c *sqlconn.Conn, out *changes) (*verdict, error) {
	var answer [][2]int64
	err := procedure(ctx, c, "CALL locker_commit(?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", commitArgs(out), func(rows *sql.Rows) (err error) {
		answer, err = scanPairs(rows)
		return err
	})
	if err != nil {
		return nil, err
	}

	v, last := newVerdict(out), answer[len(answer)-1]
	v.now = micros(last[0])
	guarded := make(map[int64]bool)
	for _, row := range answer[:len(answer)-1] {
		if row[1] == 0 {
			guarded[row[0]] = true
		} else {
			v.booked[row[0]-1] = micros(row[1])
		}
	}
	var n int64
	for i, k := range out.keys {
		v.lost[i] = last[1]>>(i%buckets)&1 != 0
		for _, l := range k.checks {
			if !l.unguarded {
				continue
			}
			if n++; guarded[n] {
				v.guarded[i] = append(v.guarded[i], l.token)
			}
		}
	}
	return v, nil
}

// commitLists are the lists of locker_commit.
type commitLists struct {
	newKeys, checkedKeys, checkedLeases, checkedGuards          *list
	putKeys, droppedKeys, putEntries, droppedEntries, putGuards *list
	putAddresses, putMail, droppedMail                          *list
}

// commitArgs returns the arguments of locker_commit.
func commitArgs(out *changes) []any {
	p := &payload{bytes: make([]byte, 0, 160*len(out.keys))}
	l := commitLists{p.list(), p.list(), p.list(), p.list(), p.list(), p.list(), p.list(), p.list(), p.list(), p.list(), p.list(), p.list()}
	creates := slices.ContainsFunc(out.keys, func(k *keyChange) bool { return k.loaded == 0 })
	for i, k := range out.keys {
		if creates {
			l.newKeys.row().hash(&k.hash).text(k.name).int(int64(k.due))
		}
		l.addKey(k, int64(i%buckets))
	}
	for _, a := range out.addresses {
		l.putAddresses.row().text(a.name).int(int64(a.heard)).int(a.beat).int(a.epoch)
	}
	for _, m := range out.received {
		l.droppedMail.row().text(m.token).text(m.address).int(m.attempt)
	}
	return []any{
		[]byte(out.server), p.bytes, l.newKeys.arg(), l.checkedKeys.arg(), l.checkedLeases.arg(), l.checkedGuards.arg(),
		l.putKeys.arg(), l.droppedKeys.arg(), l.putEntries.arg(), l.droppedEntries.arg(), l.putGuards.arg(),
		l.putAddresses.arg(), l.putMail.arg(), l.droppedMail.arg(), int64(out.silenceBegan), int64(out.graceEnds), int64(toMicros(bookingLimit)),
	}
}

func (l *commitLists) addKey(k *keyChange, bucket int64) {
	h, inline, lapsedAt := &k.hash, k.inline, int64(0)
	for _, c := range k.checks {
		if c.token == k.inline.token {
			lapsedAt = c.lapsedAt
		} else if c.lapsedAt > 0 {
			l.checkedLeases.row().hash(h).text(c.token).int(bucket).int(c.lapsedAt)
		}
		if c.unguarded {
			l.checkedGuards.row().hash(h).text(c.token).int(bucket).bool(c.ends).int(int64(c.recorded))
		}
	}
	for _, id := range k.drops {
		if id == inline.entryID {
			inline = entryRow{}
		} else {
			l.droppedEntries.row().hash(h).text(id.token).int(bucket).int(int64(id.kind))
		}
	}
	for _, e := range k.puts {
		if e.entryID == inline.entryID || e.firstFence > 0 && inline.token == "" {
			inline = e.entryRow
		} else {
			l.putEntries.row().hash(h).text(e.token).text(e.address).text(e.data).int(bucket).int(int64(e.kind)).int(e.pos).int(e.fence)
		}
		if e.firstFence > 0 {
			l.putGuards.row().hash(h).text(e.token).int(bucket).int(e.firstFence)
		}
	}
	for _, m := range k.mail {
		l.putMail.row().hash(h).text(m.token).text(m.address).int(bucket).int(m.attempt).int(m.beat)
	}

	if k.dropKey {
		l.droppedKeys.row().hash(h).int(bucket).int(k.loaded)
	} else {
		small := k.small && (k.entries > 1 || inline.token == "")
		l.putKeys.row().hash(h).text(inline.token).text(inline.data).text(string(k.state)).int(bucket).bool(small, k.waiting).
			int(inline.fence).int(inline.pos).int(int64(k.due)).int(k.version).int(int64(k.ownSlot))
	}
	base := k.base
	if k.loaded > 0 {
		base = 0 // it is not needed, and each digit costs the server time
	}
	l.checkedKeys.sameStrings().int(bucket).int(int64(k.slotTime)).int(base).int(lapsedAt).int(k.expected())
}
