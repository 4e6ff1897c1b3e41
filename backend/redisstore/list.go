package redisstore

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/locker/locker/backend"
)

const (
	// scanCount is about how many of a server's keys one page looks at.
	scanCount = 1000
	// maxKeyBytes is the contract's limit. A longer name is no lock's.
	maxKeyBytes = 16 << 10
)

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// listCursor is how far a listing has come.
type listCursor struct {
	scan   string   // the cursor of SCAN on the first master
	digest uint32   // of the slot map when the listing began; 0 if there is only one server
	slots  []uint16 // one of each master that is left
}

func (c listCursor) String() string {
	if len(c.slots) == 0 {
		return ""
	}
	text := fmt.Appendf(nil, "%s %d", c.scan, c.digest)
	for _, slot := range c.slots {
		text = strconv.AppendInt(append(text, ' '), int64(slot), 10)
	}
	return string(text)
}

func parseListCursor(text string) (listCursor, error) {
	f := fieldsOf(text)
	c := listCursor{scan: f.next(), digest: uint32(f.number(0, math.MaxUint32))}
	for f.more() {
		c.slots = append(c.slots, uint16(f.number(0, slotCount-1)))
	}
	if _, err := strconv.ParseUint(c.scan, 10, 64); err != nil || f.bad || len(c.slots) == 0 {
		return listCursor{}, fmt.Errorf("%w: %.60q is no cursor of List", backend.ErrInvalid, text)
	}
	return c, nil
}

// A listing is a kind of key that can be listed.
type listing struct {
	// pattern is a glob for the Redis keys that stand for locks' keys with a prefix.
	pattern string
	// keyOf returns the lock's key that a Redis key stands for, if any.
	keyOf  func(name string) (key string, ok bool)
	wanted func(backend.State) bool
}

func (s *Store) listHeld(ctx context.Context, req backend.ListRequest) (backend.ListResult, error) {
	return s.list(ctx, req, listing{
		pattern: globEscaper.Replace(s.prefix+req.Prefix) + "*",
		keyOf:   func(name string) (string, bool) { return strings.CutPrefix(name, s.prefix) },
		wanted:  func(state backend.State) bool { return len(state.Holders) > 0 },
	})
}

func (s *Store) listRecords(ctx context.Context, req backend.ListRequest) (backend.ListResult, error) {
	return s.list(ctx, req, listing{
		pattern: globEscaper.Replace(s.namespace) + "{*" + globEscaper.Replace(recordKey+req.Prefix) + "*",
		keyOf: func(name string) (string, bool) {
			_, key, found := strings.Cut(strings.TrimPrefix(name, s.namespace), recordKey)
			return key, found
		},
		wanted: func(state backend.State) bool { return state.Remembered > 0 },
	})
}

// list scans for names, and then inspects each, so that a script touches only
// keys that it has declared. It fails if a key may have moved between masters
// meanwhile, since it could have been missed on both.
func (s *Store) list(ctx context.Context, req backend.ListRequest, l listing) (backend.ListResult, error) {
	cursor, err := s.startOfPage(ctx, req)
	if err != nil {
		return backend.ListResult{}, err
	}
	keys, next, err := s.scan(ctx, cursor, req.Prefix, l)
	if err != nil {
		return backend.ListResult{}, err
	}
	if next == "0" && cursor.digest != 0 {
		if err := s.requireSettled(ctx, cursor.slots[0], cursor.digest); err != nil {
			return backend.ListResult{}, err
		}
	}
	states, err := s.inspectAll(ctx, keys, l.wanted)
	if err != nil {
		return backend.ListResult{}, err
	}
	if cursor.scan = next; next == "0" {
		cursor.slots = cursor.slots[1:]
	}
	return backend.ListResult{States: states, Cursor: cursor.String()}, nil
}

func (s *Store) startOfPage(ctx context.Context, req backend.ListRequest) (listCursor, error) {
	if s.invalid != nil {
		return listCursor{}, s.invalid
	}
	if req.Cursor != "" {
		return parseListCursor(req.Cursor)
	}
	found, err := aside(ctx, func(ctx context.Context) (layout, error) { return s.layout(ctx, 0) })
	if err != nil || found == oneServer {
		return listCursor{scan: "0", slots: []uint16{0}}, err
	}
	masters, err := s.slotMap(ctx)
	cursor := listCursor{scan: "0", digest: masters.digest(), slots: masters.lowestSlots()}
	if _, tagged := hashTag(s.prefix); tagged {
		cursor.slots = []uint16{slotOf(s.prefix)}
	}
	return cursor, err
}

// scan returns the locks' keys that the names on one page stand for.
func (s *Store) scan(ctx context.Context, cursor listCursor, prefix string, l listing) (keys []string, next string, err error) {
	o := s.newSlotOp(opScan, cursor.slots[0])
	o.Size = maxExchangeBytes / 4
	// Two keys, of which one is missing, fail with TRYAGAIN while their slot migrates.
	// One key would follow ASK, and the scan would go on at another master.
	s.declare(o, counterKey, "")
	s.declare(o, trialKey, "")
	// miniredis takes only patterns in UTF-8, so the names are checked again below.
	o.args = append(o.args, o.keys[0], cursor.scan, strings.ToValidUTF8(l.pattern, "*"), strconv.Itoa(scanCount))
	out := s.do(ctx, o)
	if out.err != nil {
		return nil, "", out.err
	}

	f := fieldsOf(out.line)
	f.expect(replyNames)
	next = f.optional()
	for f.more() {
		key, ours := l.keyOf(f.text())
		if ours && strings.HasPrefix(key, prefix) && canBeLocked(key) {
			keys = append(keys, key)
		}
	}
	switch {
	case f.bad:
		return nil, "", malformed(out.line)
	case next == "":
		return nil, "", fmt.Errorf("%w: List cannot find keys that the client's hooks change by more than a prefix", errors.ErrUnsupported)
	}
	slices.Sort(keys)
	return slices.Compact(keys), next, nil
}

func canBeLocked(key string) bool {
	return key != "" && len(key) <= maxKeyBytes && !strings.HasPrefix(key, backend.ReservedPrefix)
}

// inspectAll returns those of the keys' states that are wanted.
func (s *Store) inspectAll(ctx context.Context, keys []string, wanted func(backend.State) bool) (states []backend.State, err error) {
	type answer struct {
		key string
		out outcome
	}
	answers := make(chan answer, len(keys))
	s.doAll(ctx, len(keys),
		func(i int) *op { return s.inspectOp(keys[i], "") },
		func(i int, out outcome) { answers <- answer{keys[i], out} })

	for range keys {
		var a answer
		select {
		case a = <-answers:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		state, err := s.inspected(ctx, a.key, a.out)
		switch {
		case hasCode(err, "NOPERM "): // SCAN also names keys that this user may not touch
		case err != nil:
			return nil, err
		case wanted(state):
			state.Key = a.key
			states = append(states, state)
		}
	}
	return states, nil
}
