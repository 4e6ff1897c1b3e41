package parity

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
)

// An observation is all that can be seen of a step.
type observation struct {
	facts
	times   map[string]time.Duration // Recheck, and what is left of leases and records
	noticed []string                 // the keys for which Watch called
}

// facts must be equal on both sides. Fences and epochs are a store's own, so they are
// given by their rank.
type facts struct {
	Outcome     backend.Outcome
	Fence       int64
	Value       string
	Fingerprint string
	Rechecks    bool
	Epoch       int
	Partition   int
	Abandon     bool
	Err         error

	// Of a heartbeat:
	Received int      // how many wake-ups it reported
	Brought  []string // the token and attempt of each wake-up in its result, sorted
	More     bool

	// Keys has the step's key, or all keys after a heartbeat.
	Keys map[string]keyFacts
}

type keyFacts struct {
	State   backend.State // without its Version, its Record and its times
	Listed  bool
	Result  backend.Result
	Waiters []backend.Waiter
	Wakes   []backend.Wake // from Listen, by address and then by token
}

// observe runs a step, waits until the store is quiet, and looks at it.
func (s *side) observe(st step) observation {
	if st.pause > 0 {
		s.pass(st.pause)
		s.settle()
	}
	s.noticed()
	ans, err := st.run(context.Background(), s)
	s.settle()
	o := observation{times: map[string]time.Duration{"Recheck": ans.Recheck}, facts: facts{
		Outcome: ans.Outcome, Fence: ans.Fence, Value: ans.Value, Fingerprint: ans.Fingerprint, Rechecks: ans.Recheck > 0,
		Epoch: s.rankEpoch(st.address, ans.Epoch), Partition: ans.Partition, Abandon: ans.Abandon,
		Received: ans.received, More: ans.more, Keys: map[string]keyFacts{},
	}}
	for _, kind := range []error{backend.ErrLost, backend.ErrInvalid} {
		if errors.Is(err, kind) {
			o.Err, err = kind, nil
		}
	}
	require.NoError(s.t, err, st.text)

	var wakes []backend.Wake
	for _, address := range addresses {
		wakes = append(wakes, slices.SortedStableFunc(slices.Values(s.drain(address)), byToken)...)
	}
	o.noticed = s.noticed()
	for _, key := range keys {
		woken := slices.DeleteFunc(slices.Clone(wakes), func(w backend.Wake) bool { return w.Key != key })
		if key == st.key || st.kind == heartbeat || len(woken) > 0 {
			o.Keys[key] = s.look(key, woken)
		}
	}
	s.slack() // skips a program that has taken too long

	for _, w := range ans.brought {
		// Of two wake-ups for one attempt, a heartbeat may bring either.
		require.Contains(s.t, s.heard[st.address], w, "%s: it brought what Listen did not", st.text)
		o.Brought = append(o.Brought, fmt.Sprint(w.Token, " ", w.Attempt))
	}
	slices.Sort(o.Brought)
	o.Brought = slices.Compact(o.Brought)

	state := o.Keys[st.key].State
	s.requireAmong(st, ans.Holder, state.Holders)
	for _, key := range keys {
		s.abstract(&o, key, key == st.key)
	}
	s.states, s.brought = append(s.states, state), append(s.brought, ans.brought)
	return o
}

func byToken(a, b backend.Wake) int { return cmp.Compare(a.Token, b.Token) }

func (s *side) look(key string, wakes []backend.Wake) keyFacts {
	ctx := context.Background()
	state, err := s.Features().Inspect(ctx, backend.InspectRequest{Key: key})
	require.NoError(s.t, err)
	waiters, err := s.Features().Waiters(ctx, backend.WaitersRequest{Key: key, Limit: 1000})
	require.NoError(s.t, err)
	var result backend.Result
	if state.Remembered > 0 { // most steps are spared the request
		result, err = s.Features().Result(ctx, backend.ResultRequest{Key: key})
		require.NoError(s.t, err)
	}
	// The copies make nil and empty lists equal.
	state.Holders = append([]backend.Holder{}, state.Holders...)
	return keyFacts{
		State: state, Listed: s.listed(key), Result: result,
		Waiters: append([]backend.Waiter{}, waiters...), Wakes: append([]backend.Wake{}, wakes...),
	}
}

func (s *side) listed(key string) bool {
	for req := (backend.ListRequest{Prefix: key}); ; {
		page, err := s.Features().List(context.Background(), req)
		require.NoError(s.t, err)
		if req.Cursor = page.Cursor; len(page.States) > 0 || req.Cursor == "" {
			return len(page.States) > 0
		}
	}
}

// requireAmong checks the holder that a refusal names, which may be any.
func (s *side) requireAmong(st step, named backend.Holder, holders []backend.Holder) {
	require.True(s.t, named == backend.Holder{} || slices.ContainsFunc(holders, func(h backend.Holder) bool {
		h.TTL, h.Released, h.Claimed = named.TTL, named.Released, named.Claimed
		return h == named
	}), "%s: %+v is not among %+v", st.text, named, holders)
}

// abstract makes a key's facts comparable between stores. It moves their times to o.times,
// clears Version and Record, and replaces fences by their ranks.
func (s *side) abstract(o *observation, key string, answered bool) {
	k, ok := o.Keys[key]
	if !ok {
		return
	}
	o.times[fmt.Sprintf("TTL of %q", key)], o.times[fmt.Sprintf("record of %q", key)] = k.State.TTL, k.State.Remembered
	k.State.TTL, k.State.Remembered, k.State.Version, k.State.Record = 0, 0, "", ""
	var fences []*int64
	if answered {
		fences = append(fences, &o.Fence)
	}
	for i := range k.State.Holders {
		h := &k.State.Holders[i]
		o.times[fmt.Sprintf("holder %d of %q", i, key)], h.TTL = h.TTL, 0
		fences = append(fences, &h.Fence)
	}
	for i := range k.Waiters {
		w := &k.Waiters[i]
		o.times[fmt.Sprintf("waiter %d of %q", i, key)], w.Waited = w.Waited, 0
	}
	for i := range k.Wakes {
		fences = append(fences, &k.Wakes[i].Fence)
	}
	s.rankFences(key, fences)
	o.Keys[key] = k
}
