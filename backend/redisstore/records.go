package redisstore

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"
)

// recordsWait bounds the wait for the records where they may be on another server,
// since a master that hangs must not hold up the others' keys.
const recordsWait = 500 * time.Millisecond

// record says that a client has seen a server. Clients share their records in one
// key, so that each knows what the others have seen. A record names its server, so
// it stays true wherever that key is moved or copied to.
type record struct {
	id, run string
	port    int64
	origin  origin
	started serverTime
	seen    serverTime // when a client first saw it
}

// origin is how a server came to be the one that scripts reach.
type origin string

const (
	started  origin = "started"
	promoted origin = "promoted"
	// replaced is a server that was running already when it got another's address.
	replaced origin = "replaced"
	// returned is a server that was first seen at the end of an outage.
	returned origin = "returned"
	// lostData is an unidentified server whose fence counter went back. The time at which a
	// client found that stands in for its start.
	lostData origin = "lost"
)

var recordsScript = lua("records")

// shareRecords adds own to the records in Redis, and returns those.
func (s *Store) shareRecords(ctx context.Context, own []record) ([]record, error) {
	keys := []string{s.counter, s.namespace + "servers"} // the counter only routes it; see command
	var tooLate <-chan time.Time
	if s.sharded {
		keys, tooLate = keys[1:], time.After(recordsWait)
	}
	var args []string
	for _, r := range own {
		args = append(args, decimal(r.seen.Milliseconds()), fmt.Sprintf("%s %s %d %s %d", r.id, r.run, r.port, r.origin, r.started/time.Second))
	}
	cmds, sent := []Command{eval(recordsScript, keys, args...)}, make(chan struct{})
	go func() {
		defer close(sent)
		s.sendWatched(ctx, cmds)
	}()
	select {
	case <-sent:
		return parseRecords(cmds[0].Reply), cmds[0].Err
	case <-tooLate:
		return nil, errors.New("no answer")
	}
}

// parseRecords skips what it cannot read. Later releases may add fields.
func parseRecords(reply string) (records []record) {
	for line := range strings.SplitSeq(reply, "\n") {
		f := fieldsOf(line)
		r := record{seen: time.Duration(f.number(0, maxMillis)) * time.Millisecond}
		r.id, r.run, r.port, r.origin = f.next(), f.next(), f.number(0, math.MaxUint16), origin(f.next())
		if r.started = time.Duration(f.number(0, maxMillis/1000)) * time.Second; !f.bad {
			records = append(records, r)
		}
	}
	return records
}
