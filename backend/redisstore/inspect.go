package redisstore

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/locker/locker/backend"
)

// statePage is a key's state with some of its holders, the newest first.
type statePage struct {
	backend.State
	cursor string // leads to older holders, if there are any
	digest string // of a foreign key
}

func (s *Store) inspectOp(key, cursor string) *op {
	o := s.newOp(opInspect, key)
	s.declare(o, s.queueKind(), key)
	s.declare(o, recordKey, key)
	o.args = append(o.args, cursor)
	return o
}

func (s *Store) inspect(ctx context.Context, req backend.InspectRequest) (backend.State, error) {
	return s.inspected(ctx, req.Key, s.do(ctx, s.inspectOp(req.Key, "")))
}

// inspected returns a key's state, given the outcome of asking for its first
// page. It asks for the others. They leave out holders that came after the
// first, so the work ends however busy the key is.
func (s *Store) inspected(ctx context.Context, key string, out outcome) (backend.State, error) {
	first, err := s.readPage(ctx, key, "", out)
	state := first.State
	for cursor := first.cursor; cursor != "" && err == nil; {
		var page statePage
		page, err = s.readPage(ctx, key, cursor, s.do(ctx, s.inspectOp(key, cursor)))
		if page.Kind != state.Kind {
			break // the rest have gone
		}
		state.Holders, cursor = append(state.Holders, page.Holders...), page.cursor
	}
	if err != nil {
		return backend.State{}, err
	}
	slices.SortFunc(state.Holders, func(a, b backend.Holder) int { return cmp.Compare(a.Fence, b.Fence) })
	state.Holders = slices.CompactFunc(state.Holders, func(a, b backend.Holder) bool { return a.Fence == b.Fence })
	state.Version = versionOf(&state, first.digest)
	return state, nil
}

func (s *Store) readPage(ctx context.Context, key, cursor string, out outcome) (statePage, error) {
	if out.unfinished() {
		out = s.complete(ctx, func() *op { return s.inspectOp(key, cursor) })
	}
	if out.err != nil {
		return statePage{}, out.err
	}
	return parseState(out.line)
}

func parseState(line string) (page statePage, err error) {
	f := fieldsOf(line)
	f.expect(replyState)
	page.cursor = f.optional()
	if rest, free := strings.CutPrefix(f.rest, absent+" "); free {
		f.rest = rest
	} else {
		switch mode := f.number(modeForeign, math.MaxInt32); mode {
		case modeForeign:
			page.Kind = backend.KindForeign
		case modeShared:
			page.Kind = backend.KindShared
		case modeExclusive:
			page.Kind = backend.KindExclusive
		default:
			page.Kind, page.Permits = backend.KindPermits, int(mode)
		}
	}
	page.TTL = f.duration()
	page.Waiters = int(f.number(0, math.MaxInt32))
	page.digest = f.optional()
	page.Remembered, page.Record = f.duration(), f.optional()
	for f.more() {
		page.Holders = append(page.Holders, f.holder())
	}
	if f.bad {
		return statePage{}, malformed(line)
	}
	return page, nil
}

func (s *Store) waiters(ctx context.Context, req backend.WaitersRequest) (all []backend.Waiter, err error) {
	for after := "0"; after != "" && len(all) < req.Limit; {
		out := s.complete(ctx, func() *op {
			o := s.newSideOp(opWaiters, req.Key)
			s.declareQueue(o, req.Key)
			o.args = append(o.args, after, strconv.Itoa(req.Limit-len(all)))
			return o
		})
		if out.err != nil {
			return nil, out.err
		}
		var page []backend.Waiter
		if page, after, err = parseWaiters(out.line); err != nil {
			return nil, err
		}
		all = append(all, page...)
	}
	return all, nil
}

// parseWaiters also returns the number to go on after, if there may be more.
func parseWaiters(line string) (waiters []backend.Waiter, last string, err error) {
	f := fieldsOf(line)
	f.expect(replyWaiters)
	last = f.optional()
	for f.more() {
		mode := f.number(modeShared, math.MaxInt32)
		waiters = append(waiters, backend.Waiter{
			Mode:   backend.Mode{Shared: mode == modeShared, Permits: int(max(mode, 0))},
			Weight: f.weight(), Waited: f.duration(), Metadata: f.text(),
		})
	}
	if f.bad {
		return nil, "", malformed(line)
	}
	return waiters, last, nil
}
