package postgres

import (
	"context"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/store/batch"
)

const (
	// pageKeys is how many keys a page of List looks at.
	pageKeys = 256
	// breakFences is how many leases one request breaks.
	breakFences = 256
)

var kinds = map[string]backend.Kind{
	modeExclusive: backend.KindExclusive, modeShared: backend.KindShared, modePermits: backend.KindPermits,
}

// describe gives the holders' fences as the version, since a key never repeats one.
func (st *state) describe() backend.State {
	out := backend.State{Key: string(st.Key), Waiters: st.Waiters}
	fences := make([]string, len(st.Holders))
	for i, h := range st.Holders {
		out.Kind, out.TTL = kinds[h.Mode], max(out.TTL, h.TTL.duration())
		if i == 0 || h.Permits < out.Permits {
			out.Permits = h.Permits
		}
		out.Holders = append(out.Holders, h.holder())
		fences[i] = strconv.FormatInt(h.Fence, 10)
	}
	out.Version = strings.Join(fences, " ")
	if st.Record != nil {
		out.Remembered, out.Record = st.Record.TTL.duration(), strconv.FormatInt(st.Record.Fence, 10)
	}
	return out
}

func (s *Store) inspect(ctx context.Context, req backend.InspectRequest) (backend.State, error) {
	rep, err := s.do(ctx, newCall(batch.Normal, request{Op: "inspect", KeyHash: keyHash(req.Key)}))
	if err != nil {
		return backend.State{}, err
	}
	if len(rep.States) != 1 {
		return backend.State{}, fmt.Errorf("postgres: %d states for one key", len(rep.States))
	}
	return rep.States[0].describe(), nil
}

func (s *Store) listHeld(ctx context.Context, req backend.ListRequest) (backend.ListResult, error) {
	return s.list(ctx, req, "list")
}

func (s *Store) listRecords(ctx context.Context, req backend.ListRequest) (backend.ListResult, error) {
	return s.list(ctx, req, "list_records")
}

func (s *Store) list(ctx context.Context, req backend.ListRequest, op string) (res backend.ListResult, err error) {
	after, err := hex.DecodeString(req.Cursor)
	if err != nil {
		return res, fmt.Errorf("%w: cursor %.100q is not one that List gave", backend.ErrInvalid, req.Cursor)
	}
	rep, err := s.do(ctx, newCall(batch.Normal, request{Op: op, Key: bytea(req.Prefix), After: bytea(after), Count: pageKeys}))
	if err != nil {
		return res, err
	}
	for _, st := range rep.States {
		res.States = append(res.States, st.describe())
	}
	res.Cursor = hex.EncodeToString([]byte(rep.After))
	return res, nil
}

func (s *Store) waiters(ctx context.Context, req backend.WaitersRequest) (waiters []backend.Waiter, err error) {
	rep, err := s.do(ctx, newCall(batch.Normal, request{Op: "waiters", KeyHash: keyHash(req.Key), Count: req.Limit}))
	if err != nil {
		return nil, err
	}
	for _, w := range rep.Waiters {
		mode := backend.Mode{Shared: w.Mode == modeShared, Permits: w.Permits}
		waiters = append(waiters, backend.Waiter{Mode: mode, Weight: w.shownWeight(), Metadata: string(w.Metadata), Waited: w.Waited.duration()})
	}
	return waiters, nil
}

func (s *Store) breakSeen(ctx context.Context, req backend.BreakRequest) error {
	var fences []int64
	for field := range strings.FieldsSeq(req.Version) {
		fence, _ := strconv.ParseInt(field, 10, 64) // no holder has 0
		fences = append(fences, fence)
	}
	for len(fences) > breakFences {
		if err := s.breakLeases(ctx, "break", req.Key, fences[:breakFences]); err != nil {
			return err
		}
		fences = fences[breakFences:]
	}
	return s.breakLeases(ctx, "break", req.Key, fences)
}

func (s *Store) breakFence(ctx context.Context, req backend.BreakFenceRequest) error {
	return s.breakLeases(ctx, "break_fence", req.Key, []int64{req.Fence})
}

func (s *Store) breakLeases(ctx context.Context, op, key string, fences []int64) error {
	notice := key[:min(len(key), backend.BreakNoticeBytes)]
	r := request{Op: op, KeyHash: keyHash(key), Fences: fences, Channel: s.breakChannel(), Key: bytea(notice)}
	_, err := s.do(ctx, newCall(batch.Collect, r))
	return err
}

func (s *Store) result(ctx context.Context, req backend.ResultRequest) (backend.Result, error) {
	rep, err := s.do(ctx, newCall(batch.Normal, request{Op: "result", KeyHash: keyHash(req.Key)}))
	if err != nil {
		return backend.Result{}, err
	}
	return backend.Result{Done: rep.Outcome == outcomeDone, Value: string(rep.Value)}, nil
}

func (s *Store) forget(ctx context.Context, req backend.ForgetRequest) error {
	fence, _ := strconv.ParseInt(req.Record, 10, 64) // no record has 0
	_, err := s.do(ctx, newCall(batch.Normal, request{Op: "forget", KeyHash: keyHash(req.Key), Fence: fence}))
	return err
}
