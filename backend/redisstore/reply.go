package redisstore

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/locker/locker/backend"
)

// The words that are, or begin, a line of the script's reply.
const (
	replyOK       = "K"
	replyLost     = "L"
	replyAgain    = "A"
	replyDone     = "D"
	replyMismatch = "P"
	replyBusy     = "B"
	replyState    = "S"
	replyWaiters  = "W"
	replyNames    = "N"
	replyHeldBack = "Z " // before a busy answer, if the server may not grant
	replyError    = "E "
	replySized    = "$" // and a length, for a line with a newline in it

	replyHandOffLeft = "+" // before any of those, if the operation left a hand-off unfinished

	replyServer      = "@"  // begins a line before the others, which names the server
	replyDescription = "? " // begins the one line of a script that did not run

	absent = "-" // in place of a field
)

// The modes of lua/holders.lua. A positive one is a number of permits.
const (
	modeExclusive = 0
	modeShared    = -1
	modeForeign   = -2
)

// The states of lua/holders.lua in which a holder is not at work.
const (
	stateClaimed   = "c"
	stateLingering = "r"
)

const (
	maxFence  = 1<<53 - 1
	maxMillis = math.MaxInt64 / int64(time.Millisecond)
)

// deliver gives each operation its line of a script's reply.
func (s *Store) deliver(ops script, reply string, unconfirmed error) {
	if ops.program() == heartbeatProgram {
		ops[0].finish(outcome{line: reply})
		return
	}
	var srv *server
	if rest, named := strings.CutPrefix(reply, replyServer); named {
		var header string
		header, reply, _ = strings.Cut(rest, "\n")
		srv = s.servers.answered(header, ops[0].slot)
	}
	lines, ok := splitLines(make([]line, 0, maxPerScript), reply)
	if !ok || len(lines) != len(ops) {
		for _, o := range ops {
			o.finish(outcome{err: malformed(reply)})
		}
		return
	}
	for i, o := range ops {
		out := outcome{line: lines[i].text, handOffLeft: lines[i].handOffLeft, server: srv, unconfirmed: unconfirmed}
		if text, failed := strings.CutPrefix(out.line, replyError); failed {
			out.err = s.classify(errors.New(text))
		}
		if out.handOffLeft && o.name != opAdvance {
			s.finishHandOff(o.key)
		}
		o.finish(out)
	}
}

// line is one operation's part of a reply.
type line struct {
	text        string
	handOffLeft bool
}

// splitLines appends the lines of a reply.
func splitLines(lines []line, reply string) (_ []line, ok bool) {
	f := fields{rest: reply, separator: "\n"}
	for f.more() {
		var l line
		var sized bool
		f.rest, l.handOffLeft = strings.CutPrefix(f.rest, replyHandOffLeft)
		if f.rest, sized = strings.CutPrefix(f.rest, replySized); sized {
			l.text = f.text()
		} else {
			l.text = f.next()
		}
		lines = append(lines, l)
	}
	return lines, !f.bad
}

// unfinished reports whether the script wants the operation sent again.
func (out outcome) unfinished() bool { return out.err == nil && out.line == replyAgain }

// status is the result of an operation that only succeeds or fails.
func (out outcome) status() error {
	switch {
	case out.err != nil:
		return out.err
	case out.line == replyOK:
		return out.unconfirmed
	case out.line == replyLost:
		return backend.ErrLost
	}
	return malformed(out.line)
}

// fence is the result of an operation that gives a holder a fence.
func (out outcome) fence() (int64, error) {
	if out.err != nil || out.line == replyLost {
		return 0, out.status()
	}
	if out.unconfirmed != nil {
		return 0, out.unconfirmed
	}
	return parseFence(out.line)
}

func malformed(line string) error {
	return fmt.Errorf("redisstore: malformed reply %.60q", line)
}

func parseFence(line string) (int64, error) {
	fence, err := strconv.ParseInt(line, 10, 64)
	if err != nil || fence < 1 || fence > maxFence {
		return 0, malformed(line)
	}
	return fence, nil
}

// fields reads a line one field at a time. A mistake sets bad, so that the
// caller need check only once.
type fields struct {
	rest, separator string
	done, bad       bool
}

func fieldsOf(line string) fields { return fields{rest: line, separator: " "} }

func (f *fields) next() string {
	f.bad = f.bad || f.done
	field, rest, more := strings.Cut(f.rest, f.separator)
	f.rest, f.done = rest, !more
	return field
}

// more reports whether there is another field to read.
func (f *fields) more() bool { return !f.done && !f.bad }

func (f *fields) expect(word string) {
	if f.next() != word {
		f.bad = true
	}
}

// optional reads a field that may be absent, and is then empty.
func (f *fields) optional() string {
	if field := f.next(); field != absent {
		return field
	}
	return ""
}

// text reads a length, a space, and that many bytes of any kind.
func (f *fields) text() string {
	length, rest, spaced := strings.Cut(f.rest, " ")
	n, err := strconv.Atoi(length)
	if !spaced || err != nil || n < 0 || n > len(rest) {
		f.bad = true
		return ""
	}
	f.rest = rest[n:]
	f.expect("")
	return rest[:n]
}

func (f *fields) number(least, most int64) int64 {
	n, err := strconv.ParseInt(f.next(), 10, 64)
	f.bad = f.bad || err != nil || n < least || n > most
	return n
}

// duration reads milliseconds. A foreign key may have more of them than fit.
func (f *fields) duration() time.Duration {
	return time.Duration(min(f.number(-1, math.MaxInt64), maxMillis-1)) * time.Millisecond
}

// weight reads a weight, which the contract reports only if it is more than one.
func (f *fields) weight() int {
	if weight := f.number(0, math.MaxInt32); weight > 1 {
		return int(weight)
	}
	return 0
}

func (f *fields) holder() backend.Holder {
	h := backend.Holder{Fence: f.number(0, maxFence), TTL: f.duration(), Weight: f.weight()}
	state := f.next()
	h.Released, h.Claimed = state == stateLingering, state == stateClaimed
	h.Metadata = strings.Clone(f.text()) // or it would keep the whole reply alive
	return h
}

// wake reads "TOKEN ATTEMPT FENCE BEAT". The fence is 0 unless the waiter has a claim that
// it can use without asking.
func (f *fields) wake() backend.Wake {
	w := backend.Wake{Token: f.next(), Attempt: f.number(1, math.MaxInt64), Fence: f.number(0, maxFence), Beat: f.number(0, maxFence)}
	if w.Fence > 0 {
		w.Claim = backend.AddressLife
	}
	f.bad = f.bad || w.Token == ""
	return w
}

// parseWake reads a published wake-up. Later releases may add fields.
func parseWake(payload string) (backend.Wake, bool) {
	f := fieldsOf(payload)
	if w := f.wake(); !f.bad {
		return w, true
	}
	return backend.Wake{}, false
}
