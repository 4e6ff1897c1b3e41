package parity

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
)

const (
	flushToken = "mark"
	patience   = time.Minute // for a notice that is known to be on its way
	// floorGap puts a floor so far above the last fence that no clock reaches it.
	floorGap = 30 * 24 * time.Hour
)

// A side is a store that is running a program, with what it has said so far.
type side struct {
	store
	t           require.TestingT
	keyOf       map[string]string // by token
	asksFirst   bool              // sets AskFirst on every place
	keyCounters bool
	stop        func()

	inbox   map[string]chan backend.Wake // by address
	changes map[string]chan struct{}     // by watched key
	heard   map[string][]backend.Wake    // all that Listen has delivered, by address

	fences  map[string][]int64 // by key, rising
	epochs  map[string][]int64 // by address, in order
	floors  map[string]int64   // by the text of their step
	highest int64              // of fences, floors and the clock

	// By the index of the step:
	states  []backend.State
	brought [][]backend.Wake
}

// begin listens at every address, and watches the keys if the program says so.
func begin(t require.TestingT, st store, p program) *side {
	if st.pass == nil {
		st.pass = time.Sleep
	}
	if st.settle == nil {
		st.settle = func() {}
	}
	if st.slack == nil {
		st.slack = func() time.Duration { return 0 }
	}
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	s := &side{
		store: st, t: t, keyOf: p.keyOf, keyCounters: p.keyCounters, highest: time.Now().UnixMicro(),
		stop: func() {
			cancel()
			wg.Wait()
		},
		inbox: map[string]chan backend.Wake{}, changes: map[string]chan struct{}{}, heard: map[string][]backend.Wake{},
		fences: map[string][]int64{}, epochs: map[string][]int64{}, floors: map[string]int64{},
	}
	for _, address := range addresses {
		inbox := make(chan backend.Wake, 1000)
		s.inbox[address] = inbox
		wg.Go(func() { st.Features().Listen(ctx, address, func(w backend.Wake) { inbox <- w }) })
		await(t, inbox, "the zero Wake with which Listen starts")
	}
	if p.watched {
		for _, key := range keys {
			changes := make(chan struct{}, 1000)
			s.changes[key] = changes
			wg.Go(func() { st.Features().Watch(ctx, key, func() { changes <- struct{}{} }) })
			await(t, changes, "the call with which Watch starts")
		}
	}
	return s
}

func (s *side) end() {
	s.stop()
	if s.close != nil {
		s.close()
	}
}

func await[T any](t require.TestingT, c <-chan T, what string) (item T) {
	select {
	case item = <-c:
	case <-time.After(patience):
		require.FailNow(t, "timed out waiting for "+what)
	}
	return item
}

// drain returns the wake-ups that Listen has delivered to an address since the last time.
func (s *side) drain(address string) (wakes []backend.Wake) {
	if s.flush != nil {
		s.flush(address)
	} else {
		s.inbox[address] <- backend.Wake{Token: flushToken}
	}
	for {
		switch w := await(s.t, s.inbox[address], "the flush of "+address); w.Token {
		case flushToken:
			return wakes
		case "": // a store may always say that something was missed
		default:
			require.Contains(s.t, []string{"", s.keyOf[w.Token]}, w.Key, "the key of %+v", w)
			w.Key = s.keyOf[w.Token]
			wakes, s.heard[address] = append(wakes, w), append(s.heard[address], w)
		}
	}
}

// noticed returns the keys for which Watch has called since the last time.
func (s *side) noticed() (noticed []string) {
	for key, changes := range s.changes {
		for len(changes) > 0 {
			<-changes
			noticed = append(noticed, key)
		}
	}
	return noticed
}

// floor returns a MinFence that is far above every fence so far. A step's resends get the
// same one.
func (s *side) floor(step string) int64 {
	if s.floors[step] == 0 {
		if s.keyCounters {
			clear(s.floors)
		}
		s.highest += floorGap.Microseconds()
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

// rankFences replaces a key's fences by their ranks from the first. It requires new
// ones to be the largest.
func (s *side) rankFences(key string, fences []*int64) {
	fences = slices.DeleteFunc(fences, func(f *int64) bool { return *f == 0 })
	slices.SortFunc(fences, func(a, b *int64) int { return cmp.Compare(*a, *b) })
	for _, f := range fences {
		i, known := slices.BinarySearch(s.fences[key], *f)
		if !known {
			require.Len(s.t, s.fences[key], i, "step %d: the new fence %d is not the largest", len(s.states), *f)
			s.fences[key], s.highest = append(s.fences[key], *f), max(s.highest, *f)
		}
		*f = int64(i + 1)
	}
}

// rankEpoch numbers an address's epochs from 1, and leaves 0 as it is.
func (s *side) rankEpoch(address string, epoch int64) int {
	if epoch != 0 && !slices.Contains(s.epochs[address], epoch) {
		s.epochs[address] = append(s.epochs[address], epoch)
	}
	return slices.Index(s.epochs[address], epoch) + 1
}
