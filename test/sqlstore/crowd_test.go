package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/memory"
)

// crowdSize is more than a store reads of a key at a time.
const crowdSize = 600

// inFakeTime runs a test on SQLite, in a bubble.
func inFakeTime(t *testing.T, test func(*testing.T, *site)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := &site{t: t, name: filepath.Join(t.TempDir(), "app.db")}
		s.admin = s.open("_pragma=journal_mode(wal)&_pragma=synchronous(off)")
		test(t, s.migrated())
	})
}

// A store reads only part of a key that has a crowd, and must still answer as the machine does
// with all of it. Waiters never die here, since the two would drop them at different moments.
func TestPartOfAKeyGivesTheAnswersOfTheWhole(t *testing.T) {
	slow(t)
	inFakeTime(t, func(t *testing.T, s *site) {
		rng := rand.New(rand.NewPCG(1, 1))
		both := []backend.Backend{memory.New(), s.storeOn(s.admin)}
		var reqs []backend.AcquireRequest
		mostHolders, mostWaiters := 0, 0
		for step := range 1500 {
			// Phases fill the key and empty it, in each mode.
			mode := []backend.Mode{{Shared: true}, {Permits: 60}, {Permits: 70}}[step/250%3]
			var do func(backend.Backend) (any, error)
			switch i := rng.IntN(max(len(reqs), 1)); {
			case len(reqs) == 0 || rng.IntN(10) < 7-step%250/40:
				req := backend.AcquireRequest{Key: "key", Token: "t" + strconv.Itoa(step), TTL: time.Hour, Mode: mode, Metadata: strconv.Itoa(step)}
				if mode.Permits > 0 {
					req.Weight, req.Resizable = 1+rng.IntN(2), true
				}
				if rng.IntN(4) > 0 {
					req.Place = backend.Place{Address: "client", Attempt: 1, Beat: 1, AskFirst: true}
				}
				reqs = append(reqs, req)
				i = len(reqs) - 1
				fallthrough
			case rng.IntN(3) == 0:
				do = func(b backend.Backend) (any, error) {
					res, err := b.Acquire(t.Context(), reqs[i])
					return res.Outcome, err
				}
			default:
				req := backend.ReleaseRequest{Key: "key", Token: reqs[i].Token, Tombstone: rng.IntN(4) == 0}
				reqs = slices.Delete(reqs, i, i+1)
				do = func(b backend.Backend) (any, error) { return nil, b.Release(t.Context(), req) }
			}

			var seen [2]string
			for i, b := range both {
				answer, err := do(b)
				synctest.Wait()
				state, _ := b.Features().Inspect(t.Context(), backend.InspectRequest{Key: "key"})
				waiters, _ := b.Features().Waiters(t.Context(), backend.WaitersRequest{Key: "key", Limit: 20})
				seen[i] = fmt.Sprint(answer, err, state.Kind, state.Permits, state.Waiters, waiters)
				for _, h := range state.Holders {
					seen[i] += fmt.Sprint(" ", h.Metadata, h.Claimed)
				}
				mostHolders, mostWaiters = max(mostHolders, len(state.Holders)), max(mostWaiters, state.Waiters)
			}
			require.Equal(t, seen[0], seen[1], "step %d", step)
		}
		assert.Greater(t, min(mostHolders, mostWaiters), 30, "the key must outgrow what is read of it")
	})
}

// fill sends a request for "key" for each of a crowd of tokens.
func fill(t *testing.T, b backend.Backend, req backend.AcquireRequest, want backend.Outcome) {
	together(crowdSize, func(i int) {
		own := req
		own.Key, own.Token = "key", req.Token+strconv.Itoa(i)
		res, err := b.Acquire(t.Context(), own)
		if assert.NoError(t, err) {
			assert.Equal(t, want, res.Outcome)
		}
	})
}

func TestDeadCrowdsKeepNobodyOutAndLeaveNoRows(t *testing.T) {
	slow(t)
	inFakeTime(t, func(t *testing.T, s *site) {
		a := s.appOn(s.admin)
		for _, pause := range []time.Duration{10 * time.Second, 2 * backend.AddressMemory} {
			fill(t, a.store, backend.AcquireRequest{Token: "reader", TTL: 5 * time.Second, Mode: backend.Mode{Shared: true}}, backend.Granted)
			fill(t, a.store, backend.AcquireRequest{Token: "waiter", TTL: time.Hour, Place: backend.Place{Address: "dead", Attempt: 1, Beat: 1}}, backend.Busy)
			time.Sleep(pause)
			a.requireFree(t)
		}

		fill(t, a.store, backend.AcquireRequest{Token: "reader", TTL: time.Second, Mode: backend.Mode{Shared: true}}, backend.Granted)
		fill(t, a.store, backend.AcquireRequest{Token: "waiter", TTL: time.Hour, Place: backend.Place{Address: "dead", Attempt: 1, Beat: 1}}, backend.Busy)
		together(crowdSize, func(i int) {
			_ = a.store.Release(t.Context(), backend.ReleaseRequest{Key: "other", Token: strconv.Itoa(i), Tombstone: true})
			_, _, err := a.OnceValue(t.Context(), strconv.Itoa(i), time.Minute, func(context.Context) ([]byte, error) { return []byte("value"), nil })
			assert.NoError(t, err)
		})
		time.Sleep(3 * backend.AddressMemory)
		require.NoError(t, a.lock(t, "any").Unlock()) // only a store that is in use sweeps
		time.Sleep(time.Minute)
		assert.Zero(t, s.rows()+s.number("SELECT (SELECT COUNT(*) FROM locker_addresses) + (SELECT COUNT(*) FROM locker_mail)"))
	})
}

// Each of these keys is too large for a batch's first load, and they are too many for its second.
func TestManyLargeKeysShareRoundTrips(t *testing.T) {
	on(t, []database{mariaDB}, func(t *testing.T, s *site) {
		const keys = 200
		db, p := s.behindProxy()
		store, value := s.storeOn(db), strings.Repeat("v", 40<<10)
		reqs := make([]backend.AcquireRequest, keys)
		together(keys, func(i int) {
			reqs[i] = backend.AcquireRequest{Key: strconv.Itoa(i), Token: "token", TTL: time.Hour, Once: true, WantValue: true}
			_, err := store.Acquire(t.Context(), reqs[i])
			assert.NoError(t, errors.Join(err, store.Release(t.Context(), backend.ReleaseRequest{Key: reqs[i].Key, Token: "token", Remember: time.Hour, Value: value})))
		})

		p.ResetCounts()
		values := make(chan string, keys)
		store.Features().Batch.Acquire(t.Context(), reqs, func(_ int, res backend.AcquireResult, _ error) { values <- res.Value })
		for range keys {
			require.Len(t, <-values, len(value))
		}
		assert.Less(t, p.Count(), keys/2)
	})
}

// The record lapses at once, and must still answer every waiter that it found.
func TestCrowdsAreServed(t *testing.T) {
	on(t, databases, func(t *testing.T, s *site) {
		slow(t)
		apps := []app{s.app(), s.app()}
		var runs, readers atomic.Int64
		together(crowdSize, func(i int) {
			value, _, err := apps[i%2].OnceValue(t.Context(), "once", 10*time.Millisecond, func(context.Context) ([]byte, error) {
				if runs.Add(1) == 1 {
					apps[0].awaitWaiters(t, "once", crowdSize-1)
				}
				return []byte("value"), nil
			}, locker.WithWait(2*patience))
			if assert.NoError(t, err) {
				assert.Equal(t, "value", string(value))
			}
		})
		assert.EqualValues(t, 1, runs.Load())

		writer, all := apps[0].lock(t, "key"), make(chan struct{})
		together(crowdSize+1, func(i int) {
			if i == crowdSize {
				apps[0].awaitWaiters(t, "key", crowdSize)
				assert.NoError(t, writer.Unlock())
				return
			}
			lock, err := apps[i%2].Lock(t.Context(), "key", locker.Shared(), locker.WithTTL(time.Hour), locker.WithWait(2*patience))
			if readers.Add(1) == crowdSize {
				close(all)
			}
			if <-all; assert.NoError(t, err) {
				_ = lock.Unlock() // on a slow machine, it may finish in the background
			}
		})
		apps[0].lock(t, "key")
	})
}
