package promises

import (
	"context"
	"crypto/rand"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
)

// neighbour locks key as services in other languages do by hand.
type neighbour struct {
	rdb   *redis.Client
	value string
}

func (s *scene) neighbour() neighbour { return neighbour{s.server.Admin, rand.Text()} }

func (n neighbour) lock(ctx context.Context, ttl time.Duration) bool {
	return n.rdb.Do(ctx, "SET", key, n.value, "NX", "EX", int(ttl.Seconds())).Val() == "OK"
}

// unlock deletes key if it has the neighbour's value.
func (n neighbour) unlock(ctx context.Context) bool {
	const script = `return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1]) or 0`
	return n.rdb.Eval(ctx, script, []string{key}, n.value).Val() == int64(1)
}

func TestGoodNeighbourExcludesASetNXClient(t *testing.T) {
	onEachCaseOnce(t, modes, func(t *testing.T, s *scene, mode locker.LockOption) {
		lock, other := s.hold(s.client(), mode), s.neighbour()
		assert.False(t, other.lock(t.Context(), longTTL))
		assert.False(t, other.unlock(t.Context()))
		s.requireHolders(lock)

		require.NoError(t, lock.Unlock())
		assert.True(t, other.lock(t.Context(), longTTL))
	})
}

func TestGoodNeighbourExcludesASetNXClientUntilTheLastReaderLeaves(t *testing.T) {
	onOneAdapter(t, func(t *testing.T, s *scene) {
		other := s.neighbour()
		for _, reader := range []*locker.Lock{s.hold(s.client(), locker.Shared()), s.hold(s.rival, locker.Shared())} {
			assert.False(t, other.lock(t.Context(), longTTL))
			require.NoError(t, reader.Unlock())
		}
		assert.True(t, other.lock(t.Context(), longTTL))
	})
}

func TestGoodNeighbourIsExcludedByASetNXClient(t *testing.T) {
	onEachCaseOnce(t, modes, func(t *testing.T, s *scene, mode locker.LockOption) {
		locks, other := s.client(), s.neighbour()
		require.True(t, other.lock(t.Context(), longTTL))
		s.requireBusy(locks, mode)
		pending := s.enqueue(t.Context(), locks, mode)
		s.awaitSubscriptions(1)
		require.Empty(t, pending)

		require.True(t, other.unlock(t.Context()), "its key was changed") // and this wakes nobody
		s.requireHolders(s.granted(pending))
	})
}

func TestGoodNeighbourNeverHoldsTogetherWithASetNXClient(t *testing.T) {
	const turns = 30
	onOneAdapter(t, func(t *testing.T, s *scene) {
		var inside, overlaps atomic.Int64
		work := func() {
			if inside.Add(1) > 1 {
				overlaps.Add(1)
			}
			time.Sleep(time.Millisecond)
			inside.Add(-1)
		}
		locks := s.client()
		require.NoError(t, together(4, func(i int) (err error) {
			other := s.neighbour()
			for turn := 0; turn < turns && err == nil; time.Sleep(2 * time.Millisecond) {
				if i%2 == 0 {
					err = locks.Do(t.Context(), key, func(context.Context) error {
						work()
						return nil
					})
					turn++
				} else if other.lock(t.Context(), longTTL) {
					work()
					assert.True(t, other.unlock(t.Context()), "its key was changed")
					turn++
				}
			}
			return err
		}))
		assert.Zero(t, overlaps.Load())
	})
}

func TestGoodNeighbourForeignKeysAreBusyAndUnchanged(t *testing.T) {
	slow(t)
	writes := [][]any{
		{"SET", key, "theirs"},
		{"SET", key, ""},
		{"SET", key, "locker1:"},
		{"INCR", key},
		{"RPUSH", key, "a"},
		{"SADD", key, "a"},
		{"HSET", key, "a", 1},
		{"ZADD", key, 1, "a"},
		{"ZADD", key, 0, "locker1", 3, "locker2"},
		{"PFADD", key, "a"},
		{"XADD", key, "*", "a", 1},
	}
	onOneAdapter(t, func(t *testing.T, s *scene) {
		locks := s.client(locker.WithRetry(locker.LimitAttempts(2, locker.ConstantBackoff(0))))
		for _, write := range writes {
			for _, expires := range []bool{false, true} {
				s.server.Do("DEL", key)
				displaced := []*locker.Lock{s.hold(locks, locker.Shared()), s.hold(locks, locker.Shared())}
				s.server.Do("DEL", key)
				s.server.Do(write...)
				if expires {
					s.server.Do("EXPIRE", key, int(time.Hour.Seconds()))
				}
				before := s.server.Do("DUMP", key).Val()

				require.ErrorIs(t, displaced[0].Extend(t.Context(), 2*time.Hour), locker.ErrLost, write)
				require.ErrorIs(t, displaced[1].Unlock(), locker.ErrLost, write)
				for _, mode := range modes {
					require.ErrorIs(t, locks.Do(t.Context(), key, noWork, mode), locker.ErrBusy, write)
				}
				require.ErrorIs(t, errorOf(locks.Once(t.Context(), key, longTTL, noWork)), locker.ErrBusy, write)
				s.awaitWaiters(0)
				assert.Equal(t, locker.KindForeign, s.inspect().Kind, write)
				require.ErrorIs(t, locks.Break(t.Context(), key), locker.ErrInvalid, write)
				if expires {
					assert.InDelta(t, time.Hour, s.ttlOf(key), float64(time.Minute), write)
				} else {
					assert.Negative(t, s.ttlOf(key), write)
				}
				assert.Equal(t, before, s.server.Do("DUMP", key).Val(), write)
			}
		}
	})
}

func TestGoodNeighbourOurOtherKeysAreUnderThePrefixAndExpire(t *testing.T) {
	const prefix = "app:"
	const namespace = prefix + backend.ReservedPrefix
	onOneAdapter(t, func(t *testing.T, s *scene) {
		s.server.Do("DEL", serverRecords) // the rival's, which has no prefix
		locks := s.clientOn(s.store(redisstore.WithPrefix(prefix)))
		require.NoError(t, everyOperation(t.Context(), locks, "job")) // leaves a tombstone and a record
		require.NoError(t, locks.Do(t.Context(), "tick", noWork, locker.WithMinHold(longTTL)))
		reader := s.hold(locks, locker.Shared())
		writer := request(t.Context(), locks)
		until(t, "the writer waits", func() bool {
			state, err := locks.Inspect(t.Context(), key)
			return err == nil && state.Waiters == 1
		})

		var own []string
		kinds := map[string]bool{}
		for _, name := range s.keys() {
			if name != prefix+fenceCounter && name != prefix+serverRecords {
				assert.Positive(t, s.ttlOf(name), name)
			}
			if rest, ours := strings.CutPrefix(name, namespace); !ours {
				own = append(own, name)
			} else if _, rest, tagged := strings.Cut(rest, "}:"); tagged {
				kind, _, _ := strings.Cut(rest, ":")
				kinds[kind] = true
			}
		}
		assert.ElementsMatch(t, []string{prefix + key, prefix + "tick"}, own)
		assert.Equal(t, map[string]bool{"waiters": true, "gone": true, "done": true}, kinds, "the kinds of key that were checked")
		s.awaitWakeChannels(1)
		for _, channel := range s.channels("*") {
			assert.Regexp(t, "^"+namespace, channel)
		}

		require.NoError(t, reader.Unlock())
		s.granted(writer)
	})
}
