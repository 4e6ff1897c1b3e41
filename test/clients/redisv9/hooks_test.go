package redisv9_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/testkit/adaptertest"
	"github.com/locker/locker/internal/testkit/redistest"
	"github.com/locker/locker/redisv9"
)

// prefixing is a hook as users write them: it assumes the types that EvalSha
// passes, and panics on any other.
type prefixing struct {
	prefix           string
	forgetsPipelines bool
	scripts          atomic.Int64
}

func (p *prefixing) rewrite(cmd redis.Cmder) {
	args := cmd.Args()
	if args[0] != "eval" && args[0] != "evalsha" {
		return
	}
	p.scripts.Add(1)
	keys := args[2].(int)
	for i, arg := range args[3:] {
		if text := arg.(string); i < keys {
			args[3+i] = p.prefix + text
		}
	}
}

func (*prefixing) DialHook(next redis.DialHook) redis.DialHook { return next }

func (p *prefixing) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		p.rewrite(cmd)
		return next(ctx, cmd)
	}
}

func (p *prefixing) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	if p.forgetsPipelines {
		return next
	}
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			p.rewrite(cmd)
		}
		return next(ctx, cmds)
	}
}

// excludeThroughHook holds keys one by one, and has callers ask for them all at
// once, so that the two go by different ways into the client.
func excludeThroughHook(t *testing.T, rdb redis.UniversalClient, hook *prefixing, servers []*redistest.Server, opts ...redisstore.Option) {
	t.Helper()
	defer rdb.Close()
	rdb.AddHook(hook)
	for _, s := range servers {
		s.Do("CONFIG", "RESETSTAT")
	}
	locks := locker.New(redisv9.New(rdb, opts...), locker.WithOperationTimeout(adaptertest.Patience))
	defer locks.Close()

	keys := make([]string, 100)
	for i := range keys {
		keys[i] = fmt.Sprintf("{%d}%s", i, t.Name())
		l, err := locks.TryLock(t.Context(), keys[i], locker.WithTTL(2*adaptertest.Patience))
		require.NoError(t, err)
		defer l.Unlock()
	}
	var wg sync.WaitGroup
	for _, key := range keys {
		wg.Go(func() {
			_, err := locks.TryLock(t.Context(), key)
			assert.ErrorIs(t, err, locker.ErrBusy, key)
		})
	}
	wg.Wait()

	var held, scripts int
	for _, s := range servers {
		for _, key := range s.Admin.Keys(t.Context(), "*"+t.Name()).Val() {
			assert.True(t, strings.HasPrefix(key, hook.prefix), "%s missed the hook", key)
			held++
		}
		for _, name := range []string{"eval", "evalsha"} {
			_, stat, _ := strings.Cut(s.Admin.Info(t.Context(), "commandstats").Val(), "cmdstat_"+name+":calls=")
			var calls int
			_, _ = fmt.Sscan(strings.Replace(stat, ",", " ", 1), &calls)
			scripts += calls
		}
	}
	assert.Equal(t, len(keys), held)
	if !hook.forgetsPipelines {
		assert.GreaterOrEqual(t, int(hook.scripts.Load()), scripts, "every script passes the hook")
	}
}

func TestHookThatPrefixesKeysKeepsExclusion(t *testing.T) {
	t.Parallel()
	master := redistest.Start(t)
	master.StartReplica()
	for name, opts := range map[string][]redisstore.Option{
		"plain": nil, "sharded": {redisstore.WithSharding()}, "confirmed": {redisstore.WithReplicas(1)},
	} {
		t.Run(name, func(t *testing.T) {
			excludeThroughHook(t, redis.NewClient(&redis.Options{Addr: master.Addr}), &prefixing{prefix: "app:"}, []*redistest.Server{master}, opts...)
		})
	}
	t.Run("hook forgets pipelines", func(t *testing.T) {
		rdb, hook := redis.NewClient(&redis.Options{Addr: master.Addr}), &prefixing{prefix: "app:", forgetsPipelines: true}
		excludeThroughHook(t, rdb, hook, []*redistest.Server{master}, redisstore.WithSharding())

		rdb = redis.NewClient(&redis.Options{Addr: master.Addr})
		defer rdb.Close()
		rdb.AddHook(hook)
		adaptertest.Fails(t, redisv9.New(rdb, redisstore.WithReplicas(1)), backend.ErrRefused, "treat both alike")
	})
}

func TestEveryScriptPassesTheHooksOfAClusterClient(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartClusterWithReplicas(t, "--cluster-node-timeout", "60000")
	masters := cluster.Masters()
	for name, tt := range map[string]struct {
		hook *prefixing
		opts []redisstore.Option
	}{
		"plain":                      {&prefixing{prefix: "app:"}, nil},
		"confirmed":                  {&prefixing{prefix: "app:"}, []redisstore.Option{redisstore.WithReplicas(1)}},
		"to another slot":            {&prefixing{prefix: "{app}:"}, nil},
		"to another slot, confirmed": {&prefixing{prefix: "{app}:"}, []redisstore.Option{redisstore.WithReplicas(1)}},
		"hook forgets pipelines":     {&prefixing{prefix: "app:", forgetsPipelines: true}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			excludeThroughHook(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs()}), tt.hook, masters, tt.opts...)
		})
	}
}
