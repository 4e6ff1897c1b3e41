package redisstore_test

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/testkit/redistest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	ttl      = time.Minute
	patience = 30 * time.Second // for what should happen at once
)

// spy is a Conn that records its calls and lets a test take some of them over.
type spy struct {
	rdb *redis.Client // nil if intercept answers everything
	// intercept, if set, sees each command first, and reports whether it has
	// set the outcome. It may block.
	intercept func(ctx context.Context, cmd *redisstore.Command) bool
	// seesEcho treats the question of isEcho as any other command.
	seesEcho bool

	mu   sync.Mutex
	sent [][]string
}

// dial returns a client for addr that lasts as long as the test.
func dial(tb testing.TB, addr string) *redis.Client {
	rdb := redis.NewClient(&redis.Options{Addr: addr, MaxRetries: -1, ReadTimeout: patience})
	tb.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

func spyOnMini(t *testing.T) *spy { return &spy{rdb: dial(t, redistest.Mini(t).Addr())} }

// isEcho reports whether cmd asks what a key is called, as a store does before its
// first script. A spy answers that by itself, and does not record it.
func isEcho(cmd redisstore.Command) bool {
	return len(cmd.Args) == 4 && cmd.Args[1] == "return KEYS[1]"
}

func (s *spy) Send(ctx context.Context, cmds []redisstore.Command) {
	for i := range cmds {
		cmd := &cmds[i]
		if isEcho(*cmd) && !s.seesEcho {
			cmd.Reply = cmd.Args[3]
			continue
		}
		s.mu.Lock()
		s.sent = append(s.sent, slices.Clone(cmd.Args))
		s.mu.Unlock()
		if s.intercept != nil && s.intercept(ctx, cmd) {
			continue
		}
		args := make([]any, len(cmd.Args))
		for i, arg := range cmd.Args {
			args[i] = arg
		}
		switch reply, err := s.rdb.Do(ctx, args...).Result(); reply := reply.(type) {
		case int64:
			cmd.Reply = strconv.FormatInt(reply, 10)
		case string:
			cmd.Reply = reply
		default:
			cmd.Err = err
		}
	}
}

func (s *spy) Subscribe(ctx context.Context, _ string, _ func(), _ func(string)) error {
	<-ctx.Done()
	return ctx.Err()
}

// commands returns what was sent since the last call.
func (s *spy) commands() [][]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	sent := s.sent
	s.sent = nil
	return sent
}

func request(key, token string) backend.AcquireRequest {
	return backend.AcquireRequest{Key: key, Token: token, TTL: ttl}
}

// acquire sends req and requires the outcome.
func acquire(t *testing.T, store backend.Backend, req backend.AcquireRequest, want backend.Outcome) backend.AcquireResult {
	t.Helper()
	res, err := store.Acquire(t.Context(), req)
	require.NoError(t, err)
	require.Equal(t, want, res.Outcome)
	return res
}

// acquireBatch sends reqs as a batch, and requires the outcome of each.
func acquireBatch(t *testing.T, store *redisstore.Store, reqs []backend.AcquireRequest, want backend.Outcome) []backend.AcquireResult {
	t.Helper()
	results, errs := make([]backend.AcquireResult, len(reqs)), make([]error, len(reqs))
	var wg sync.WaitGroup
	wg.Add(len(reqs))
	store.Features().Batch.Acquire(t.Context(), reqs, func(i int, res backend.AcquireResult, err error) {
		defer wg.Done()
		results[i], errs[i] = res, err
	})
	wg.Wait()
	for i, req := range reqs {
		require.NoError(t, errs[i], "%s for %s", req.Token, req.Key)
		require.Equal(t, want, results[i].Outcome, "%s for %s", req.Token, req.Key)
	}
	return results
}

func inspect(t *testing.T, store backend.Backend) backend.State {
	t.Helper()
	state, err := store.Features().Inspect(t.Context(), backend.InspectRequest{Key: "job"})
	require.NoError(t, err)
	return state
}
