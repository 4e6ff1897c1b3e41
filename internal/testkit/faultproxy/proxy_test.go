package faultproxy_test

import (
	"context"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/locker/locker/internal/testkit/faultproxy"
	"github.com/locker/locker/internal/testkit/redistest"
)

const (
	patience = 30 * time.Second
	moment   = 100 * time.Millisecond // how long to watch for what must not happen
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type fixture struct {
	*faultproxy.Proxy
	server *redistest.Server
	rdb    *redis.Client // through the proxy; never resends
}

func setUp(t testing.TB, protocol int) fixture {
	t.Helper()
	server := redistest.Start(t)
	proxy := faultproxy.Start(t, server.Addr)
	rdb := redis.NewClient(&redis.Options{
		Addr: proxy.Addr, Protocol: protocol,
		MaxRetries: -1, DialerRetries: 1, ReadTimeout: patience, ContextTimeoutEnabled: true,
	})
	t.Cleanup(func() { _ = rdb.Close() })
	require.NoError(t, rdb.Ping(t.Context()).Err())
	return fixture{proxy, server, rdb}
}

func (f fixture) incr(ctx context.Context) error { return f.rdb.Incr(ctx, "n").Err() }

func (f fixture) stored() any { return f.server.Do("GET", "n").Val() }

func (f fixture) requireNoAnswer(t *testing.T) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), moment)
	defer cancel()
	var timeout net.Error
	require.ErrorAs(t, f.incr(ctx), &timeout)
	require.True(t, timeout.Timeout(), "got %v", timeout)
}

func TestCutReplyIsNotSpentOnNoScript(t *testing.T) {
	t.Parallel()
	f := setUp(t, 3)
	script := redis.NewScript(`return redis.call("INCR", KEYS[1])`)
	rule := f.CutReply(faultproxy.Script("n"))
	require.Error(t, script.Run(t.Context(), f.rdb, []string{"n"}).Err())
	rule.Wait(t)
	assert.Equal(t, "1", f.stored())
	assert.Equal(t, 2, f.Count("evalsha", "EVAL"))
	require.NoError(t, script.Run(t.Context(), f.rdb, []string{"n"}).Err(), "a rule fires once")
}

func TestCutReplyInPipeline(t *testing.T) {
	t.Parallel()
	f := setUp(t, 3)
	f.CutReply(faultproxy.Named("incr"))
	pipe := f.rdb.Pipeline()
	pipe.Do(t.Context(), "HELLO", 3) // a nested reply
	pipe.Get(t.Context(), "missing")
	before, struck := pipe.Echo(t.Context(), "a\r\nb"), pipe.Incr(t.Context(), "n")
	_, _ = pipe.Exec(t.Context())
	assert.Equal(t, "a\r\nb", before.Val())
	require.Error(t, struck.Err())
	assert.Equal(t, "1", f.stored())
}

func TestHoldAndDelayReply(t *testing.T) {
	t.Parallel()
	f := setUp(t, 3)
	rule := f.HoldReply(faultproxy.Named("incr"))
	done := make(chan error, 1)
	go func() { done <- f.incr(t.Context()) }()
	rule.Wait(t)
	assert.Equal(t, "1", f.stored())
	time.Sleep(moment)
	assert.Empty(t, done)
	rule.Release()
	require.NoError(t, <-done)

	f.DelayReply(func(faultproxy.Command) bool { return true }, moment)
	start := time.Now()
	require.NoError(t, f.incr(t.Context()))
	assert.GreaterOrEqual(t, time.Since(start), moment)
}

func TestHeldRequestOutlivesItsClient(t *testing.T) {
	t.Parallel()
	for name, hangUp := range map[string]func(fixture){
		"closed": func(f fixture) { _ = f.rdb.Close() },
		"cut":    fixture.Cut,
	} {
		t.Run(name, func(t *testing.T) {
			f := setUp(t, 3)
			rule := f.HoldRequest(faultproxy.Named("incr"))
			done := make(chan error, 1)
			go func() { done <- f.incr(t.Context()) }()
			rule.Wait(t)
			hangUp(f)
			require.Error(t, <-done)
			require.Eventually(t, func() bool { return f.Open() == 0 }, patience, time.Millisecond)
			assert.Nil(t, f.stored())
			rule.Deliver(t)
			assert.Equal(t, "1", f.stored())
		})
	}
}

func TestDropRequest(t *testing.T) {
	t.Parallel()
	f := setUp(t, 3)
	f.DropRequest(faultproxy.Named("incr"))
	require.Error(t, f.incr(t.Context()))
	require.NoError(t, f.incr(t.Context()))
	assert.Equal(t, "1", f.stored())
}

func TestBefore(t *testing.T) {
	t.Parallel()
	f := setUp(t, 3)
	rule := f.Before(faultproxy.Named("incr"), func(c faultproxy.Command) {
		assert.NoError(t, f.server.Admin.IncrBy(t.Context(), c[1], 10).Err())
	})
	assert.EqualValues(t, 11, f.rdb.Incr(t.Context(), "n").Val())
	assert.EqualValues(t, 22, f.rdb.Incr(t.Context(), "n").Val())
	rule.Release()
	assert.EqualValues(t, 23, f.rdb.Incr(t.Context(), "n").Val())
}

func TestDownAndUp(t *testing.T) {
	t.Parallel()
	f := setUp(t, 3)
	f.Down()
	require.Error(t, f.incr(t.Context()))
	require.ErrorContains(t, f.incr(t.Context()), "refused")
	f.Up()
	require.NoError(t, f.incr(t.Context()))
	assert.Equal(t, 1, f.Open())
}

func TestSilence(t *testing.T) {
	t.Parallel()
	f := setUp(t, 3)
	f.Silence()
	f.requireNoAnswer(t)
	f.requireNoAnswer(t) // on a new connection
	f.Unsilence()
	require.NoError(t, f.incr(t.Context()))

	f.SilenceExisting()
	f.requireNoAnswer(t)
	require.NoError(t, f.incr(t.Context()))
	assert.Equal(t, "2", f.stored())
}

func TestPubSub(t *testing.T) {
	t.Parallel()
	for _, protocol := range []int{2, 3} {
		t.Run(fmt.Sprint("RESP", protocol), func(t *testing.T) {
			f, ctx := setUp(t, protocol), t.Context()
			sub := f.rdb.Subscribe(ctx, "a", "b")
			defer sub.Close()
			receive := func() string {
				msg, err := sub.ReceiveTimeout(ctx, patience)
				require.NoError(t, err)
				return fmt.Sprint(msg)
			}
			require.Equal(t, []string{"subscribe: a", "subscribe: b"}, []string{receive(), receive()})
			assert.Equal(t, 1, f.Subscribed())

			f.DropMessage()
			f.server.Do("PUBLISH", "a", "lost")
			f.server.Do("PUBLISH", "a", "kept")
			assert.Equal(t, "Message<a: kept>", receive())

			// Confirmations and messages must not have upset the pairing of replies.
			rule := f.DelayReply(faultproxy.Named("ping"), time.Millisecond)
			require.NoError(t, sub.Ping(ctx))
			rule.Wait(t)
			assert.Equal(t, "Pong", receive()[:4])

			require.NoError(t, sub.Unsubscribe(ctx))
			receive()
			receive()
			assert.Zero(t, f.Subscribed())

			require.NoError(t, sub.Subscribe(ctx, "a"))
			receive()
			f.SilenceSubscribed()
			require.NoError(t, f.rdb.Publish(ctx, "a", "unheard").Err())
			_, err := sub.ReceiveTimeout(ctx, moment)
			require.ErrorContains(t, err, "timeout")
		})
	}
}

func TestLatencyOverlapsInPipeline(t *testing.T) {
	t.Parallel()
	f := setUp(t, 3)
	f.SetLatency(moment)
	pipe := f.rdb.Pipeline()
	for range 2000 { // One delay each would run into the read timeout.
		pipe.Incr(t.Context(), "n")
	}
	start := time.Now()
	replies, err := pipe.Exec(t.Context())
	require.NoError(t, err)
	assert.GreaterOrEqual(t, time.Since(start), moment)
	for i, reply := range replies {
		require.EqualValues(t, i+1, reply.(*redis.IntCmd).Val())
	}
}

// BenchmarkLatency shows the proxy's own cost and how closely it keeps a delay.
func BenchmarkLatency(b *testing.B) {
	for _, latency := range []time.Duration{0, time.Millisecond} {
		b.Run(latency.String(), func(b *testing.B) {
			f := setUp(b, 3)
			f.SetLatency(latency)
			for b.Loop() {
				require.NoError(b, f.incr(b.Context()))
			}
		})
	}
}
