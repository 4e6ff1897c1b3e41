package redisstore

import (
	"cmp"
	"fmt"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/locker/locker/backend"
)

// This file reads the lines that lua/operations.lua returns.

const (
	replyOK    = "K"
	replyLost  = "L"
	replyDone  = "D"
	replyError = "E "
)

// The modes of lua/holders.lua. A positive one is a number of permits.
const (
	modeExclusive = 0
	modeShared    = -1
	modeForeign   = -2
)

const (
	maxFence  = 1<<53 - 1
	maxMillis = math.MaxInt64 / int64(time.Millisecond)
)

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

type acquireReply struct {
	backend.AcquireResult
	permits int           // the holders', if the request had another number
	ahead   int           // waiters ahead in the queue; negative without a place
	soon    time.Duration // when the key may be ours without a wake-up; negative if never
}

func parseAcquire(line string) (reply acquireReply, err error) {
	f := fields{rest: line}
	switch f.next() {
	case replyDone:
		reply.Outcome = backend.Done
	case "P":
		reply.permits = int(f.number(1, math.MaxInt32))
	case "B":
		reply.ahead = int(f.number(-1, math.MaxInt32))
		reply.soon = f.duration()
		reply.Holder = f.holder()
	default:
		reply.Outcome = backend.Granted
		reply.Fence, err = parseFence(line)
		return reply, err
	}
	if f.bad || !f.done {
		return acquireReply{}, malformed(line)
	}
	return reply, nil
}

func parseState(line string) (state backend.State, err error) {
	f := fields{rest: line}
	f.bad = f.next() != "S"
	if rest, free := strings.CutPrefix(f.rest, "- "); free {
		f.rest = rest
	} else {
		switch mode := f.number(modeForeign, math.MaxInt32); mode {
		case modeForeign:
			state.Kind = backend.KindForeign
		case modeShared:
			state.Kind = backend.KindShared
		case modeExclusive:
			state.Kind = backend.KindExclusive
		default:
			state.Kind, state.Permits = backend.KindPermits, int(mode)
		}
	}
	state.TTL = f.duration()
	state.Waiters = int(f.number(0, math.MaxInt32))
	digest := f.next()
	for !f.done && !f.bad {
		state.Holders = append(state.Holders, f.holder())
	}
	if f.bad {
		return backend.State{}, malformed(line)
	}

	slices.SortFunc(state.Holders, func(a, b backend.Holder) int { return cmp.Compare(a.Fence, b.Fence) })
	fences := make([]string, len(state.Holders))
	for i, h := range state.Holders {
		fences[i] = decimal(h.Fence)
	}
	state.Version = strings.Join(fences, " ")
	if state.Kind == backend.KindForeign {
		state.Version = digest + "/" + millis(max(state.TTL, 0))
	}
	return state, nil
}

// fields reads a line whose fields are divided by single spaces. A mistake sets
// bad, so that the caller need check only once.
type fields struct {
	rest      string
	done, bad bool
}

func (f *fields) next() string {
	f.bad = f.bad || f.done
	field, rest, more := strings.Cut(f.rest, " ")
	f.rest, f.done = rest, !more
	return field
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

func (f *fields) holder() backend.Holder {
	fence, ttl := f.number(0, maxFence), f.duration()
	metadata, err := url.PathUnescape(f.next())
	f.bad = f.bad || err != nil
	return backend.Holder{Fence: fence, TTL: ttl, Metadata: metadata}
}

// parseWake reads the message "TOKEN ATTEMPT FENCE", whose fence is 0 if it is
// only a hint. Later releases may add fields.
func parseWake(payload string) (backend.Wake, bool) {
	f := fields{rest: payload}
	w := backend.Wake{Token: f.next(), Attempt: f.number(1, math.MaxInt64), Fence: f.number(0, maxFence)}
	if f.bad || w.Token == "" {
		return backend.Wake{}, false
	}
	if w.Fence > 0 {
		w.Claim = placeLife
	}
	return w, true
}
