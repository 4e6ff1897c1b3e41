package redisstore_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
)

type (
	tenantKey struct{}
	spanKey   struct{}
	unreadKey struct{}
)

// hooked is a Conn with two hooks. One only reads a span, and the other puts the
// tenant before keys, unless that is "default".
type hooked struct {
	*spy
	echoes atomic.Int64
}

func (h *hooked) Send(ctx context.Context, cmds []redisstore.Command) {
	ctx, cancel := context.WithCancel(ctx) // as clients do
	defer cancel()
	_ = ctx.Value(spanKey{})
	tenant, _ := ctx.Value(tenantKey{}).(string)
	for _, cmd := range cmds {
		if isEcho(cmd) {
			h.echoes.Add(1)
		}
		if keys, _ := strconv.Atoi(cmd.Args[2]); tenant != "" && tenant != "default" {
			for i := range keys {
				cmd.Args[3+i] = tenant + ":" + cmd.Args[3+i]
			}
		}
	}
	h.spy.Send(ctx, cmds)
}

func acquireUnder(ctx context.Context, store *redisstore.Store, key string) error {
	_, err := store.Acquire(ctx, request(key, "T"))
	return err
}

func TestTenantIsRefusedWhateverCameBefore(t *testing.T) {
	for name, before := range map[string]func(i int) context.Context{
		"no values":          func(int) context.Context { return t.Context() },
		"the default tenant": func(int) context.Context { return context.WithValue(t.Context(), tenantKey{}, "default") },
		"many spans":         func(i int) context.Context { return context.WithValue(t.Context(), spanKey{}, i) },
	} {
		t.Run(name, func(t *testing.T) {
			conn := &hooked{spy: spyOnMini(t)}
			store := redisstore.New(conn)
			for i := range 20 {
				require.NoError(t, acquireUnder(before(i), store, "job"+strconv.Itoa(i)))
			}
			for i := range 20 {
				ctx := context.WithValue(before(i), tenantKey{}, "tenant"+strconv.Itoa(i))
				require.ErrorIs(t, acquireUnder(ctx, store, "other"), backend.ErrRefused)
			}
			assert.Empty(t, conn.rdb.Keys(t.Context(), "*other*").Val())
			require.NoError(t, store.Extend(t.Context(), backend.ExtendRequest{Key: "job0", Token: "T", TTL: ttl}), "held locks go on")
		})
	}
}

func TestTenantIsRefusedAloneInItsBatch(t *testing.T) {
	store := redisstore.New(&hooked{spy: spyOnMini(t)})
	var wg sync.WaitGroup
	for i := range 200 {
		ctx, want := t.Context(), error(nil)
		if i%2 == 0 {
			ctx, want = context.WithValue(ctx, tenantKey{}, "acme"), backend.ErrRefused
		}
		wg.Go(func() { assert.ErrorIs(t, acquireUnder(ctx, store, "job"+strconv.Itoa(i)), want) })
	}
	wg.Wait()
}

func TestValuesThatChangeNoKeySoonCostNothing(t *testing.T) {
	for name, tt := range map[string]struct {
		values func(i int) context.Context
		echoes int64
	}{
		"one that no hook reads":      {func(i int) context.Context { return context.WithValue(t.Context(), unreadKey{}, i) }, 1},
		"a new span for each call":    {func(i int) context.Context { return context.WithValue(t.Context(), spanKey{}, i) }, 8},
		"one that cannot be compared": {func(i int) context.Context { return context.WithValue(t.Context(), spanKey{}, []int{i}) }, 8},
		"the same one in all of them": {func(int) context.Context { return context.WithValue(t.Context(), spanKey{}, 1) }, 2},
	} {
		conn := &hooked{spy: spyOnMini(t)}
		store := redisstore.New(conn)
		for i := range 30 {
			require.NoError(t, acquireUnder(tt.values(i), store, "job"+strconv.Itoa(i)), name)
		}
		assert.Equal(t, tt.echoes, conn.echoes.Load(), name)
	}
}

// silent is a Conn that, like the clients, does not heed the context.
type silent struct{ spy }

func (*silent) Send(_ context.Context, cmds []redisstore.Command) {
	time.Sleep(time.Hour)
	for i := range cmds {
		cmds[i].Err = errors.New("timeout")
	}
}

// The bubble also fails the test if a goroutine is left.
func TestPromptWhileTheSetUpIsChecked(t *testing.T) {
	for name, call := range map[string]func(context.Context, *redisstore.Store) error{
		"Acquire": func(ctx context.Context, store *redisstore.Store) error { return acquireUnder(ctx, store, "job") },
		"List": func(ctx context.Context, store *redisstore.Store) error {
			_, err := store.Features().List(ctx, backend.ListRequest{})
			return err
		},
	} {
		for _, opts := range [][]redisstore.Option{nil, {redisstore.WithSharding()}} {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				require.ErrorIs(t, call(ctx, redisstore.New(new(silent), opts...)), context.DeadlineExceeded, name)
				assert.Equal(t, time.Second, time.Since(start), name)
				time.Sleep(time.Hour)
			})
		}
	}
}
