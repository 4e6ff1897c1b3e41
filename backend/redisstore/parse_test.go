package redisstore

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
)

// addReplies seeds f with a line of each kind, and with lines that nearly are.
func addReplies(f *testing.F) {
	for _, line := range []string{
		"", " ", "K", "L", "D", "D ", "E ERR unknown", "1", "0", "-1", "+1", "1e3", "1 ", "1798226000000000",
		"9007199254740991", "9007199254740992", "99999999999999999999",
		"P 3", "P 0", "P", "P 2147483648",
		"D - 0 ", "D - 3 a b", "D 0f 3 a b", "D - 4 a b", "D - 2 a b", "D - -1 ", "D 0 ",
		"B 0 -1 -1 7 1500 1 0 6 host 1", "B 1 0 100 0 -1 1 0 0 ", "B 1 0 1 7 9223372036854775807 3 1 1 %", "B 1 0 1 7 1", "B 0 -2 0 0 0 1 0 0 ",
		"S - - 0 0 - 0 -", "S - 0 900 2 - 5 ab 7 900 1 0 3 a\nb", "S -8 -1 900 0 - 0 - 9 900 1 0 0  8 100 1 1 1 b", "S - 3 900 0 - 0 - 7 900 2 0 0 ",
		"S - -2 -1 0 data 0 -", "S - -3 0 0 - 0 -", "S - 0 900 0 - 0 - 7", "S - ", "S",
		"W -", "W 7 -1 1 1 a 5 3 0 ", "W - -2 1 0 ", "$3 a\nb\nK", "$4 a\nb", "$2 a\nb", "$", "K\n$0 \n",
	} {
		f.Add(line)
	}
}

func assertHolderInRange(t *testing.T, h backend.Holder) {
	assert.True(t, 0 <= h.Fence && h.Fence < 1<<53, "fence %d", h.Fence)
	assert.GreaterOrEqual(t, h.TTL, -time.Millisecond)
}

func FuzzParseFence(f *testing.F) {
	addReplies(f)
	f.Fuzz(func(t *testing.T, line string) {
		fence, err := parseFence(line)
		if err != nil {
			assert.Zero(t, fence)
			return
		}
		assert.True(t, 0 < fence && fence < 1<<53, "fence %d", fence)
		assert.Equal(t, strconv.FormatInt(fence, 10), strings.TrimLeft(line, "+0"))
	})
}

func FuzzParseAcquire(f *testing.F) {
	addReplies(f)
	f.Fuzz(func(t *testing.T, line string) {
		reply, err := parseAcquire(line)
		if err != nil {
			return
		}
		fence, err := parseFence(line)
		assert.Equal(t, err == nil, reply.Outcome == backend.Granted, "a fence, and nothing else, is a grant")
		assert.Equal(t, fence, reply.Fence)
		assert.Equal(t, strings.HasPrefix(line, "D "), reply.Outcome == backend.Done)
		assert.GreaterOrEqual(t, reply.permits, 0)
		assert.GreaterOrEqual(t, reply.stamp, int64(0))
		assert.GreaterOrEqual(t, reply.Recheck, time.Duration(0))
		assertHolderInRange(t, reply.Holder)
	})
}

func FuzzParseState(f *testing.F) {
	addReplies(f)
	f.Fuzz(func(t *testing.T, line string) {
		state, err := parseState(line)
		if err != nil {
			assert.Zero(t, state)
			return
		}
		assert.True(t, strings.HasPrefix(line, "S "))
		assert.Equal(t, state.Kind == backend.KindPermits, state.Permits > 0)
		assert.GreaterOrEqual(t, state.Waiters, 0)
		assert.GreaterOrEqual(t, state.TTL, -time.Millisecond)
		for _, h := range state.Holders {
			assertHolderInRange(t, h)
		}
	})
}

func FuzzParseWaiters(f *testing.F) {
	addReplies(f)
	f.Fuzz(func(t *testing.T, line string) {
		waiters, _, err := parseWaiters(line)
		assert.True(t, err == nil || waiters == nil)
		for _, w := range waiters {
			assert.False(t, w.Mode.Shared && w.Mode.Permits != 0)
			assert.Contains(t, line, w.Metadata)
		}
	})
}

func FuzzSplitLines(f *testing.F) {
	addReplies(f)
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = splitLines(nil, text) // it must not panic
		lines, ok := splitLines(nil, fmt.Sprintf("K\n+$%d %s\n7", len(text), text))
		assert.True(t, ok)
		assert.Equal(t, []line{{"K", false}, {text, true}, {"7", false}}, lines)
	})
}

func FuzzParseWake(f *testing.F) {
	for _, payload := range []string{
		"", "probe", "T 1 0 0", "T 12 1798226000000000 3", "T 1 7 3 more", " 1 7 3", "T 0 7 3", "T 1 -7 3", "T 1 7", "T  1 7 3",
		"T 1 9007199254740992 3", "T 9223372036854775808 1 3", "\x00\xff 1 1 3",
	} {
		f.Add(payload)
	}
	f.Fuzz(func(t *testing.T, payload string) {
		w, ok := parseWake(payload)
		if !ok {
			assert.Zero(t, w)
			return
		}
		require.NotEmpty(t, w.Token, "a message is never for every waiter")
		assert.True(t, strings.HasPrefix(payload, w.Token+" "))
		assert.Positive(t, w.Attempt)
		assert.True(t, 0 <= w.Fence && w.Fence < 1<<53, "fence %d", w.Fence)
		assert.Equal(t, w.Fence > 0, w.Claim > 0, "a claim comes with a fence")
		assert.LessOrEqual(t, w.Claim, backend.AddressLife)

		again, _ := parseWake(fmt.Sprintf("%s %d %d %d", w.Token, w.Attempt, w.Fence, w.Beat))
		assert.Equal(t, w, again)
	})
}

const clusterNodes = `aaa 127.0.0.1:7001@17001 myself,master - 0 0 1 connected 0-5460 [5000->-bbb]
bbb 127.0.0.1:7002@17002,host master - 0 1798226000000 2 connected 5461 5463-16383 [5000-<-aaa]
ccc 127.0.0.1:7003@17003 slave aaa 0 1798226000000 1 connected
`

func TestParseNodes(t *testing.T) {
	assert.Equal(t, []slotRange{{"aaa", 0, 5460}, {"bbb", 5461, 5461}, {"bbb", 5463, 16383}}, parseNodes(clusterNodes))
}

func FuzzParseNodes(f *testing.F) {
	f.Add(clusterNodes)
	f.Add("")
	f.Add("ERR This instance has cluster support disabled")
	f.Add("a b c d e f g h -1 1--2 -3-4 9-8 16384 0-16384 +1-+2 - 99999999999999999999\r\n\n")
	f.Fuzz(func(t *testing.T, reply string) {
		for _, r := range parseNodes(reply) {
			assert.NotEmpty(t, r.node)
			assert.True(t, 0 <= r.first && r.first <= r.last && r.last < slotCount, "%+v", r)
		}
	})
}
