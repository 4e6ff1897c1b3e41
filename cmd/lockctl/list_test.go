package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/cmd/lockctl/internal/exit"
	"github.com/locker/locker/internal/testkit/redistest"
)

func decode[T record | []record](t *testing.T, document string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(document), &value))
	return value
}

// listed returns the keys that lockctl list shows.
func (s *site) listed(args ...string) (keys []string) {
	s.t.Helper()
	for _, r := range decode[[]record](s.t, s.output(append([]string{"list", "--json"}, args...)...)) {
		keys = append(keys, r.Key)
	}
	return keys
}

func TestListShowsLocksAndNothingElse(t *testing.T) {
	t.Parallel()
	s, ctx := siteAt(t, redistest.Start(t).Addr), t.Context()
	assert.Equal(t, "[]\n", s.output("list", "--json"))

	_, err := s.rdb.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		for i := range 3000 {
			pipe.Set(ctx, fmt.Sprint("job:data", i), "x", time.Duration(i%10)*time.Hour)
		}
		pipe.Set(ctx, "", "x", time.Hour)
		pipe.ZAdd(ctx, "job:scores", redis.Z{Member: "ann"})
		pipe.Expire(ctx, "job:scores", time.Hour)
		return nil
	})
	require.NoError(t, err)
	_, err = s.locks.Once(ctx, "job:done", time.Hour, func(context.Context) error { return nil })
	require.NoError(t, err)
	hold(t, s.locks, "job:b", locker.Shared())
	hold(t, s.locks, "job:a")
	hold(t, s.locks, "pool", locker.WithPermits(3))

	assert.Equal(t, []string{"job:a", "job:b", "pool"}, s.listed())
	assert.Equal(t, []string{"job:a", "job:b"}, s.listed("job:*"))
	assert.Regexp(t, `^KEY .*\njob:a +exclusive .*\njob:b +shared .*\npool +permits\(1/3\) .*\n$`, s.output("list"))
}

func TestPrefixIsNotAGlob(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	const prefix = `[a]*?\:`
	hold(t, s.withPrefix(prefix), "ours")
	hold(t, s.withPrefix("app:"), "theirs")
	assert.Equal(t, []string{"ours"}, s.listed("--prefix", prefix))
	assert.Empty(t, s.listed("--prefix", "a*"))
}

func TestInspect(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	first := hold(t, s.locks, "pool", locker.WithPermits(2), locker.WithMetadata("host=a pid=1"))
	second := hold(t, s.locks, "pool", locker.WithPermits(2))
	require.NoError(t, s.rdb.Set(t.Context(), "data", "x", 0).Err())

	assert.Regexp(t, fmt.Sprintf(`^KEY +KIND +WAITERS +TTL +FENCE +HELD +HOLDER
pool +permits\(2/2\) +0 +[\dhms.]+ +%d +\d+s +host=a pid=1
pool +permits\(2/2\) +0 +[\dhms.]+ +%d +\d+s +host=\S+ pid=\d+ program=lockctl.test
$`, first.Fence(), second.Fence()), s.output("inspect", "pool"))
	assert.Regexp(t, `\ndata +foreign +0 +forever +- +- +-\n$`, s.output("inspect", "data"))

	pool := decode[record](t, s.output("inspect", "--json", "pool"))
	require.Len(t, pool.Holders, 2)
	assert.Equal(t, 2, pool.Permits)
	assert.Equal(t, first.Fence(), pool.Holders[0].Fence)
	assert.InDelta(t, time.Hour.Milliseconds(), pool.Holders[0].TTL, float64(patience.Milliseconds()))
	assert.JSONEq(t, `{"key":"none","kind":"free","ttl_ms":0,"waiters":0,"holders":[]}`, s.output("inspect", "none", "--json"))
	assert.JSONEq(t, `{"key":"data","kind":"foreign","ttl_ms":-1,"waiters":0,"holders":[]}`, s.output("inspect", "data", "--json"))
}

func TestOutputEscapesWithNothingLost(t *testing.T) {
	t.Parallel()
	for name, text := range map[string]string{
		"controls":      "a\x1b[2J\n\t\x7f\u009b\u202e\U000e0001\\n\"é",
		"invalid UTF-8": "a\xff\xc3\x9b\x9b",
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			hold(t, s.locks, text, locker.WithMetadata(text))
			table, document := s.output("list"), s.output("inspect", "--json", text)
			message := s.fails(exit.Busy, "held by", "run", "--no-wait", text, "--", s.command().Path).stderr
			for _, r := range table + document + message + s.output("break", text) {
				assert.True(t, r == '\n' || strconv.IsPrint(r), "%U", r)
			}

			assert.Equal(t, 2, strings.Count(table, strconv.Quote(text)), table)
			r := decode[record](t, document)
			key, metadata := r.Key, r.Holders[0].Metadata
			if name == "invalid UTF-8" {
				key, metadata = string(r.KeyBytes), string(r.Holders[0].MetadataBytes)
			}
			assert.Equal(t, []string{text, text}, []string{key, metadata})
		})
	}
}

func TestBreakFreesALock(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	lock := hold(t, s.locks, "k", locker.WithMetadata("ann"))
	assert.Equal(t, fmt.Sprintf("broke k\nevicted fence %d: ann\n", lock.Fence()), s.output("break", "k"))
	require.ErrorIs(t, lock.Unlock(), locker.ErrLost)
	assert.Equal(t, "k is not held: nobody had it, so nothing was broken\n", s.output("break", "k"))
}

func TestBreakRemovesAForeignKeyOnlyByForce(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := siteAt(t, server.Addr)
	server.Do("SET", "short", `{"price":42}`, "EX", 3600)
	server.Do("SET", "lasting", "x")
	server.Do("SET", "long", strings.Repeat("x", 1025), "EX", 3600)
	server.Do("HSET", "hash", "a", "b")
	server.Do("EXPIRE", "hash", 3600)
	data := []string{"lasting", "long", "hash"}

	for _, key := range append(data, "short") {
		s.fails(exit.Usage, "--force", "break", key)
	}
	for _, key := range data {
		s.fails(exit.Usage, "looks like data", "break", "--force", key)
	}
	assert.EqualValues(t, 4, s.rdb.Exists(t.Context(), append(data, "short")...).Val())

	assert.Equal(t, "broke short\n", s.output("break", "--force", "short"))
	assert.Zero(t, s.rdb.Exists(t.Context(), "short").Val())
	hold(t, s.locks, "k")
	assert.Contains(t, s.output("break", "--force", "k"), "evicted fence")
}
