package parity

import (
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/memory"
)

func TestMain(m *testing.M) {
	// The command line is parsed later, and so overrides these.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "200", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	goleak.VerifyTestMain(m)
}

// A subject is a kind of store that is held to the machine.
type subject struct {
	// open returns an empty store, for one program. All its keys are in partition 0.
	open func(*rapid.T) store
	// timing is fakeTime if the test controls the store's clock, and otherwise realTime.
	timing timing
	// inBubble runs the store in the fake time of [testing/synctest].
	inBubble bool
	// asksFirst says that the store treats every place as if it had AskFirst.
	asksFirst bool
	// unwatched leaves Watch out of the comparison.
	unwatched bool
	// keyCounters says that the store has a fence counter for each key.
	keyCounters bool
	// oneIn, if positive, has a slow store run only one in every oneIn programs.
	oneIn int
}

// A store is a backend and the means to control it. Any function may be nil.
type store struct {
	backend.Backend
	// pass moves the store's clock on. The default is to sleep.
	pass func(time.Duration)
	// settle returns when the store has done what it does in the background, such as
	// advancing the keys that a heartbeat found due.
	settle func()
	// flush sends a wake-up for flushToken to an address, behind every notice that is
	// on its way. Without it, all notices must have been delivered when settle returns.
	flush func(address string)
	// slack returns how far the store's times may now be from the machine's. It may
	// skip the program.
	slack func() time.Duration
	close func()
}

// check holds the subject to the machine, and requires that the programs met every
// situation that matters, unless it runs only some of them.
func (sub subject) check(t *testing.T) {
	seen, drawn, passed := coverage{}, 0, true
	rapid.Check(t, func(t *rapid.T) {
		p := programs(sub.timing).Draw(t, "program")
		drawn++
		if passed && sub.oneIn > 0 && drawn%sub.oneIn != 1 { // after a failure all run, so that it can be shrunk
			return
		}
		wasPassing := passed
		passed = false
		p.watched, p.keyCounters = p.watched && !sub.unwatched, sub.keyCounters
		var want []observation
		rapid.SyncTest(t, func(t *rapid.T) { want = expect(t, p, sub.asksFirst) })
		if sub.inBubble {
			rapid.SyncTest(t, func(t *rapid.T) { compare(t, sub.open(t), p, want) })
		} else {
			compare(t, sub.open(t), p, want)
		}
		seen.note(sub, p, want)
		passed = wasPassing
	})
	if sub.oneIn == 0 {
		seen.require(t)
	}
}

// expect runs a program on the machine. The caller is in a bubble.
func expect(t require.TestingT, p program, asksFirst bool) []observation {
	s := begin(t, store{Backend: memory.New()}, p)
	defer s.end()
	s.asksFirst = asksFirst
	want := make([]observation, len(p.steps))
	for i, st := range p.steps {
		want[i] = s.observe(st)
	}
	return want
}

// compare runs a program on a store, and requires what the machine showed.
func compare(t require.TestingT, st store, p program, want []observation) {
	s := begin(t, st, p)
	defer s.end()
	for i, st := range p.steps {
		got := s.observe(st)
		require.Equal(t, want[i].facts, got.facts, "step %d, where the machine is expected: %s", i, st.text)
		require.InDeltaMapValues(t, want[i].times, got.times, float64(s.slack()),
			"step %d: %s\nthe machine has %v\nthe store has   %v", i, st.text, want[i].times, got.times)
		for _, key := range want[i].noticed {
			// A needless notice is allowed.
			require.True(t, slices.Contains(got.noticed, key), "step %d: Watch missed a change of %q: %s", i, key, st.text)
		}
	}
}
