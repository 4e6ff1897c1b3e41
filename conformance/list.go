package conformance

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/locker/locker/backend"
)

var listRules = []rule{
	{"List", "List describes the keys that have holders, and never includes a token.", func(t *trial) {
		t.needs(t.List != nil, "List")
		prefix, start := t.key, time.Now()
		t.actor("holder that dies", onKey(prefix+"lapsed"), lasting(t.short)).takes()
		last := backend.ReleaseRequest{Tombstone: true}
		if t.Once {
			last.Remember = long
		}
		t.actor("holder that leaves", onKey(prefix+"released")).takes().release(last, nil)
		held := make(map[string][]*actor)
		for _, mode := range t.modes() {
			t.key = prefix + modeName(mode)
			held[t.key] = t.fill(mode)
		}
		t.outlast()

		listed := t.lists(prefix, slices.Collect(maps.Keys(held)))
		for key, holders := range held {
			s, mode := listed[key], holders[0].req.Mode
			t.require(s.Kind == kindOf(mode) && s.Permits == mode.Permits && len(s.Holders) == len(holders) && leftOfLong(s.TTL, start),
				"the state is %+v for a key with %d holders %s", s, len(holders), modeName(mode))
			t.keepsSecret(s, holders...)
			for i, holder := range holders {
				t.describes(s.Holders[i], holder, start)
			}
		}
	}},
	{"ListPrefix", "Prefix is how the keys start, byte for byte.", func(t *trial) {
		t.needs(t.List != nil, "List")
		prefixes := []string{"*", "?", "%", "_", "[a]", "\\", "a", "a\x00", "{", "\xc3", "\xff"}
		var keys []string
		for _, s := range slices.Concat(prefixes, []string{"A", "ab", "\\a", "{b}", "\u00e9", "\xff\xff", "*z"}) {
			keys = append(keys, t.actor("holder", onKey(t.key+s)).takes().req.Key)
		}
		t.actor("holder of a key with the prefix inside", onKey("x"+t.key+"a")).takes()
		for _, s := range append(prefixes, "", "none") {
			t.lists(t.key+s, slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !strings.HasPrefix(key, t.key+s) }))
		}
	}},
	{"ListPages", "A key that is held throughout is on at least one page.", func(t *trial) {
		t.needs(t.List != nil, "List")
		keys := make([]string, 32*contenders)
		t.together(contenders, func(first int) {
			for i := first; i < len(keys); i += contenders {
				keys[i] = t.actor("holder", onKey(t.key+strconv.Itoa(i))).takes().req.Key
			}
		})
		t.lists(t.key, keys)
	}},
	{"ListRecords", "ListRecords describes the keys that start with Prefix and have a record, whether or not they have holders.", func(t *trial) {
		t.needs(t.ListRecords != nil, "ListRecords")
		prefix := t.key + "*}:done:\xff"
		keys := []string{prefix, prefix + "held"}
		for _, key := range append([]string{t.key + "}:done:\xff", "x" + prefix}, keys...) {
			t.actor("worker", onKey(key)).takes().release(remember, nil)
		}
		t.actor("holder", onKey(keys[1])).takes()
		t.actor("holder with no record", onKey(prefix+"plain")).takes()
		t.actor("worker", onKey(prefix+"lapsed")).takes().release(backend.ReleaseRequest{Remember: t.short}, nil)
		t.outlast()

		listed := t.pages("ListRecords", t.ListRecords, prefix)
		t.onlyLists(listed, prefix, keys)
		for i, key := range keys {
			s := listed[key]
			t.require(s.Remembered > 0 && len(s.Holders) == i, "the state is %+v for a key with a record and %d holders", s, i)
		}
	}},
}

// pages reads every page of List or ListRecords, and returns the states by key.
func (t *trial) pages(call string, read func(context.Context, backend.ListRequest) (backend.ListResult, error), prefix string) map[string]backend.State {
	states := make(map[string]backend.State)
	for req := (backend.ListRequest{Prefix: prefix}); ; {
		page, err := read(t.ctx, req)
		t.note("%s(%q, cursor %.60q) = %d keys, %s", call, prefix, req.Cursor, len(page.States), errorText(err))
		t.expect(call, err, nil)
		for _, s := range page.States {
			states[s.Key] = s
		}
		if req.Cursor = page.Cursor; req.Cursor == "" {
			return states
		}
	}
}

// lists requires that List has these keys and no others, and returns their states.
func (t *trial) lists(prefix string, keys []string) map[string]backend.State {
	states := t.pages("List", t.List, prefix)
	t.onlyLists(states, prefix, keys)
	return states
}

func (t *trial) onlyLists(states map[string]backend.State, prefix string, keys []string) {
	for _, key := range keys {
		_, listed := states[key]
		t.require(listed, "%q is not listed under %q", key, prefix)
	}
	for key := range states {
		t.require(slices.Contains(keys, key), "%.100q is listed under %q", key, prefix)
	}
}
