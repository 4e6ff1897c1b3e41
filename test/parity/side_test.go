package parity

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/locker/locker/backend"
)

// A side is one of the two backends, with what it has said so far.
type side struct {
	backend.Backend
	// mark, unless it is nil, sends a wake-up for markToken behind those that
	// are on their way to an address.
	mark func(address string)

	wakes   map[string]chan backend.Wake // by address
	fences  map[string][]int64           // by key, rising
	floors  map[string]int64             // by the text of their step
	highest int64                        // of fences, floors and the clock
	states  []backend.State              // after each step
}

const markToken = "mark"

// open listens at every address until the function that it returns is called.
func open(b backend.Backend, mark func(string)) (*side, func()) {
	s := &side{
		Backend: b, mark: mark, highest: time.Now().UnixMicro(),
		wakes: map[string]chan backend.Wake{}, fences: map[string][]int64{}, floors: map[string]int64{},
	}
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	for _, address := range addresses {
		wakes := make(chan backend.Wake, 1000)
		s.wakes[address] = wakes
		wg.Go(func() { b.Features().Listen(ctx, address, func(w backend.Wake) { wakes <- w }) })
		<-wakes // the zero Wake says that it has started
	}
	return s, func() {
		cancel()
		wg.Wait()
	}
}

// floor is far above every fence so far, and the same for a step's resends.
func (s *side) floor(step string) int64 {
	if s.floors[step] == 0 {
		s.highest += time.Hour.Microseconds()
		s.floors[step] = s.highest
	}
	return s.floors[step]
}

// fence returns a key's fence by its rank from the last, or 0 if there is none.
func (s *side) fence(key string, rank int) int64 {
	if fences := s.fences[key]; rank > 0 && rank <= len(fences) {
		return fences[len(fences)-rank]
	}
	return 0
}

// An observation is all that can be seen of a step, in terms that do not
// depend on the backend. Fences are given by their rank.
type observation struct {
	Outcome backend.Outcome
	Fence   int64
	Value   string
	Queued  bool
	Abandon bool
	Err     error
	State   backend.State // without its Version, its Record and its times
	Listed  bool
	Waiters []backend.Waiter
	Wakes   map[string][]backend.Wake
}

// observe runs a step. It also returns the time left of the key, its record and
// its holders.
func (s *side) observe(t *rapid.T, st step, slack func() time.Duration) (observation, []time.Duration) {
	ctx := context.Background()
	res, err := st.run(ctx, s)
	o := observation{
		Outcome: res.Outcome, Fence: res.Fence, Value: res.Value, Queued: res.Recheck > 0, Abandon: res.Abandon,
		Wakes: map[string][]backend.Wake{},
	}
	for _, kind := range []error{backend.ErrLost, backend.ErrInvalid} {
		if errors.Is(err, kind) {
			o.Err, err = kind, nil
		}
	}
	require.NoError(t, err, st.text)

	o.State, err = s.Features().Inspect(ctx, backend.InspectRequest{Key: st.key})
	require.NoError(t, err)
	waiters, err := s.Features().Waiters(ctx, backend.WaitersRequest{Key: st.key, Limit: 1000})
	require.NoError(t, err)
	o.Waiters, o.Listed = append(o.Waiters, waiters...), s.listed(t, st.key)
	slack() // abandons a program that has taken too long
	require.Equal(t, o.Queued, res.Position > 0, st.text)
	s.states, o.State.Version, o.State.Record = append(s.states, o.State), "", ""

	left := []time.Duration{o.State.TTL, o.State.Remembered}
	o.State.TTL, o.State.Remembered, res.Holder.TTL = 0, 0, 0
	for i := range o.State.Holders {
		left = append(left, o.State.Holders[i].TTL)
		o.State.Holders[i].TTL = 0
	}
	// Which holder a refusal names is up to the backend.
	if res.Holder != (backend.Holder{}) {
		require.True(t, slices.ContainsFunc(o.State.Holders, func(h backend.Holder) bool {
			h.Released = res.Holder.Released // which a refusal need not tell
			return h == res.Holder
		}), "%s: %+v is not among %+v", st.text, res.Holder, o.State.Holders)
	}
	o.State.Holders = append([]backend.Holder{}, o.State.Holders...)
	for _, address := range addresses {
		o.Wakes[address] = s.drain(address)
	}
	s.rank(t, st, &o)
	return o, left
}

func (s *side) listed(t *rapid.T, key string) bool {
	for req := (backend.ListRequest{Prefix: key}); ; {
		page, err := s.Features().List(context.Background(), req)
		require.NoError(t, err)
		if req.Cursor = page.Cursor; len(page.States) > 0 || req.Cursor == "" {
			return len(page.States) > 0
		}
	}
}

func (s *side) drain(address string) (wakes []backend.Wake) {
	if s.mark != nil {
		s.mark(address)
	} else {
		s.wakes[address] <- backend.Wake{Token: markToken}
	}
	for {
		select {
		case w := <-s.wakes[address]:
			if w.Token == markToken {
				return wakes
			}
			wakes = append(wakes, w)
		case <-time.After(time.Minute):
			panic(fmt.Sprintf("the subscription of %s is dead", address))
		}
	}
}

// rank replaces the fences in o, and requires new ones to be the key's largest.
func (s *side) rank(t *rapid.T, st step, o *observation) {
	fences := []*int64{&o.Fence}
	for i := range o.State.Holders {
		fences = append(fences, &o.State.Holders[i].Fence)
	}
	for _, wakes := range o.Wakes {
		for i := range wakes {
			fences = append(fences, &wakes[i].Fence)
		}
	}
	fences = slices.DeleteFunc(fences, func(f *int64) bool { return *f == 0 })
	slices.SortFunc(fences, func(a, b *int64) int { return cmp.Compare(*a, *b) })
	for _, f := range fences {
		i, known := slices.BinarySearch(s.fences[st.key], *f)
		if !known {
			require.Len(t, s.fences[st.key], i, "%s: the new fence %d is not the largest", st.text, *f)
			s.fences[st.key], s.highest = append(s.fences[st.key], *f), max(s.highest, *f)
		}
		*f = int64(i + 1)
	}
}
