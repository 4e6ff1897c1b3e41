package sqlstore

import (
	"context"
	"database/sql"
	"math/rand/v2"

	"github.com/locker/locker/internal/store/sqlconn"
)

func (mysql) shortcut(ctx context.Context, c *sqlconn.Conn, known *calmServer, steps []shortStep) (*shortResult, error) {
	p := &payload{bytes: make([]byte, 0, 96*len(steps))}
	acquires, releases := p.list(), p.list()
	var acquired []int // indexes of steps
	for i := range steps {
		if s := &steps[i]; s.ttl > 0 {
			acquires.row().hash(&s.hash).text(s.token).text(s.lease()).text(s.name).int(int64(s.ttl))
			acquired = append(acquired, i)
		} else {
			releases.row().hash(&s.hash).text(s.token).int(int64(i % buckets))
		}
	}

	var answer [][2]int64
	args := []any{
		[]byte(known.server), known.marker, noLeaseState, oneLeaseState, 1 | rand.Int64(), int64(toMicros(sweepTime)), int64(toMicros(busySweepTime)),
		p.bytes, acquires.arg(), len(acquired), releases.arg(),
	}
	err := procedure(ctx, c, "CALL locker_shortcut(?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", args, func(rows *sql.Rows) (err error) {
		answer, err = scanPairs(rows)
		return err
	})
	if err != nil {
		return nil, err
	}

	last := answer[len(answer)-1]
	res := &shortResult{fence: last[0], done: make([]bool, len(steps))}
	for i := range steps {
		res.done[i] = res.fence > 0 && (steps[i].ttl > 0 || last[1]>>(i%buckets)&1 == 0)
	}
	for _, row := range answer[:len(answer)-1] {
		res.done[acquired[row[0]-1]] = false
	}
	return res, nil
}
