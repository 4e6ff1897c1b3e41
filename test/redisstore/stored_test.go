package redisstore_test

import (
	"math"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/redisv9"
)

// These tests run the real script over values that it did not write.

// stored is the content of a key: a string, or else a sorted set.
type stored struct {
	text    string
	members map[string]float64
	life    time.Duration
}

// storedFrom makes a key's content from fuzzed input. For a sorted set, each
// line of text is a score, a space and a member.
func storedFrom(text string, isSet, expires bool) stored {
	var s stored
	if expires {
		s.life = ttl
	}
	if !isSet {
		s.text = text
		return s
	}
	s.members = make(map[string]float64)
	for line := range strings.SplitSeq(text, "\n") {
		number, member, _ := strings.Cut(line, " ")
		score, _ := strconv.ParseFloat(number, 64)
		if math.IsNaN(score) {
			score = 0
		}
		s.members[member] = score
	}
	return s
}

func (s stored) write(t *testing.T, m *miniredis.Miniredis, key string) {
	if s.members == nil {
		require.NoError(t, m.Set(key, s.text))
	}
	for member, score := range s.members {
		_, err := m.ZAdd(key, score, member)
		require.NoError(t, err)
	}
	if s.life > 0 {
		m.SetTTL(key, s.life)
	}
}

func readStored(m *miniredis.Miniredis) stored {
	text, _ := m.Get(v1Lock)
	members, _ := m.SortedSet(v1Lock)
	return stored{text, members, m.TTL(v1Lock)}
}

var recordPattern = regexp.MustCompile(`^locker1:[hcr]:[0-9A-Za-z]+:[0-9]+:`)

// looksOurs reports whether s has the marks of a version 1 lock.
func (s stored) looksOurs() bool {
	header, hasHeader := s.members["__locker:1"]
	return recordPattern.MatchString(s.text) || hasHeader && header <= 0 && s.life > 0
}

// startFuzz seeds f, and returns a store on a server whose clock stands still.
func startFuzz(f *testing.F, strs, sets []string) (*miniredis.Miniredis, *redisstore.Store) {
	for _, expires := range []bool{true, false} {
		for _, text := range strs {
			f.Add(text, false, expires)
		}
		for _, text := range sets {
			f.Add(text, true, expires)
		}
	}
	m := miniredis.RunT(f)
	return m, redisv9.New(dial(f, m.Addr()), redisstore.WithPrefix("app:"))
}

// strangers are a request of each kind, for tokens that fuzzing will not guess.
func strangers() []backend.AcquireRequest {
	all := []backend.AcquireRequest{
		{}, {MinFence: 7}, {Once: true}, {Mode: shared}, {Mode: backend.Mode{Permits: 2}},
		{Place: backend.Place{Address: "HOME", Attempt: 1}},
	}
	for i := range all {
		all[i].Key, all[i].Token, all[i].TTL = "job", "WQ4ZK7XN2MB6RT3VHC5JYD"+strconv.Itoa(i), ttl
	}
	return all
}

func FuzzLockKey(f *testing.F) {
	m, store := startFuzz(f, []string{
		"", "1", "c29tZSByZWRzeW5jIHRva2Vu", "a b\nc%", "\x00\xff", "locker1", "locker1:h:", "locker1:h:T:", "locker1:x:T:1:",
		"locker1:h:T:-1:", "locker2:h:T:1:", "locker1:h:T:1:", "locker1:r:T:1:%zz\n", "locker1:h:T:99999999999999999999:",
	}, []string{
		"1 alice\n2 bob", "1 __locker:1", "inf a\n-inf b", "0 __locker:1", "-2 __locker:1\n9000 tT", "-inf __locker:1\ninf t", "-0.5 __locker:1\n1e300 tT",
		"0 __locker:1\n-5 fT\n-5 locker1:h:T:5:m\n60000 tT", "-2 __locker:1\n-5 fT\n-5 junk\n60000 tT",
	})
	f.Fuzz(func(t *testing.T, text string, isSet, expires bool) {
		ctx, content := t.Context(), storedFrom(text, isSet, expires)
		m.FlushAll()
		content.write(t, m, v1Lock)

		state, err := store.Features().Inspect(ctx, backend.InspectRequest{Key: "job"})
		if !content.looksOurs() {
			require.NoError(t, err)
			assert.Equal(t, backend.KindForeign, state.Kind)
			assert.Empty(t, state.Holders)
		}
		for _, req := range strangers() {
			res, acquireErr := store.Acquire(ctx, req)
			extendErr := store.Extend(ctx, backend.ExtendRequest{Key: req.Key, Token: req.Token, TTL: time.Hour})
			_, transferErr := store.Features().Transfer(ctx, backend.TransferRequest{Key: req.Key, From: req.Token, To: req.Token, TTL: ttl})
			releaseErr := store.Release(ctx, backend.ReleaseRequest{Key: req.Key, Token: req.Token, Tombstone: req.Once})
			if isSet && content.looksOurs() {
				continue // it may admit a holder, or be tidied away
			}
			if !content.looksOurs() {
				require.NoError(t, acquireErr)
			}
			assert.Equal(t, backend.Busy, res.Outcome)
			require.ErrorIs(t, extendErr, backend.ErrLost)
			require.ErrorIs(t, transferErr, backend.ErrLost)
			require.ErrorIs(t, releaseErr, backend.ErrLost)
			require.Equal(t, content, readStored(m))
		}
		acquire(t, store, request("neighbour", "ALICE"), backend.Granted)
	})
}

// A damaged queue may fail its lock's waiters, but never costs a holder its lease.
func FuzzQueueKey(f *testing.F) {
	m, store := startFuzz(f, []string{"", "key:job"}, []string{
		"1 alice\n2 bob\n3 carol", "0 key:job", "0 key:job\n-1 #T", "-inf #T\n1 a\ninf b", "0 done:x\n0 watch:\n-1 #T\n2 @junk",
		"0 key:job\n-1 #T\n1 @T 1 0 1 h001 5000000000000000 HOME:m", "0 key:job\n-1 #T\n1 @T 1 -2 1 h001 0 :",
		"0 key:\n1 @T 99999999999999999999 99999999999999999999 0 c111 1 :\n1.5 @U 1 -1 1 h001 1 :",
	})
	f.Fuzz(func(t *testing.T, text string, isSet, expires bool) {
		ctx := t.Context()
		m.FlushAll()
		fence := acquire(t, store, request("job", "ALICE"), backend.Granted).Fence
		held := readStored(m)
		storedFrom(text, isSet, expires).write(t, m, v1Queue)

		_, _ = store.Features().Inspect(ctx, backend.InspectRequest{Key: "job"})
		for _, req := range strangers() {
			res, _ := store.Acquire(ctx, req)
			assert.Equal(t, backend.Busy, res.Outcome)
			require.Error(t, store.Release(ctx, backend.ReleaseRequest{Key: req.Key, Token: req.Token}))
			require.Equal(t, held, readStored(m))
		}
		require.NoError(t, store.Extend(ctx, backend.ExtendRequest{Key: "job", Token: "ALICE", TTL: ttl, Fence: fence}))
		_ = store.Release(ctx, backend.ReleaseRequest{Key: "job", Token: "ALICE"})
		assert.NotEqual(t, held, readStored(m), "the holder can still let go")
		acquire(t, store, request("neighbour", "ALICE"), backend.Granted)
	})
}

// The same goes for the queue of a foreign key: no entry gets to overwrite it.
func FuzzQueueOfAForeignKey(f *testing.F) {
	m, store := startFuzz(f, nil, []string{
		"0 key:job\n-1 #T\n1 @T 1 0 1 h001 5000000000000000 HOME:m", "0 key:job\n-1 #T\n1 @T 1 -2 1 h001 5000000000000000 HOME:",
	})
	f.Fuzz(func(t *testing.T, text string, isSet, expires bool) {
		m.FlushAll()
		data := stored{members: map[string]float64{"alice": 1}}
		data.write(t, m, v1Lock)
		storedFrom("-1200000 h1260000 0 0 0\n5000000000000000 aHOME 1200000 1 7 1200000 1", true, true).write(t, m, v1Waiting)
		storedFrom(text, isSet, expires).write(t, m, v1Queue)

		res, _ := store.Acquire(t.Context(), strangers()[0])
		assert.Equal(t, backend.Busy, res.Outcome)
		assert.Equal(t, data, readStored(m))
	})
}
