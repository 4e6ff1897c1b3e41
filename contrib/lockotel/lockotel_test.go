package lockotel_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/goleak"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/memory"
	"github.com/locker/locker/contrib/lockotel"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is a traced client, and a rival on the same store that is not.
type rig struct {
	*testing.T
	ctx          context.Context // carries the caller's span
	start        time.Time
	store        *memory.Backend
	recorder     *tracetest.SpanRecorder
	provider     *sdktrace.TracerProvider
	hook         locker.Hook
	locks, rival *locker.Client
}

func run(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, start: time.Now(), store: memory.New(), recorder: tracetest.NewSpanRecorder()}
		r.provider = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.recorder))
		r.ctx = r.caller()
		r.hook = lockotel.New(r.provider)
		r.locks, r.rival = locker.New(r.store, locker.WithHook(r.hook)), locker.New(r.store)
		defer r.locks.Close()
		defer r.rival.Close()
		test(r)
		assert.Len(t, r.recorder.Started(), len(r.recorder.Ended()), "a span was left open")
	})
}

// caller returns the context of a new trace, whose span is not recorded.
func (r *rig) caller() context.Context {
	ctx, _ := sdktrace.NewTracerProvider().Tracer("test").Start(r.Context(), "caller")
	return ctx
}

func (r *rig) lock(c *locker.Client, key string, opts ...locker.LockOption) *locker.Lock {
	lock, err := c.Lock(r.ctx, key, opts...)
	require.NoError(r, err)
	return lock
}

// children describes the spans under that of ctx, in the order of their ends.
func (r *rig) children(ctx context.Context) (lines []string) {
	synctest.Wait()
	for _, span := range r.recorder.Ended() {
		if !span.Parent().Equal(trace.SpanContextFromContext(ctx)) {
			continue
		}
		words := []string{span.Name(), fmt.Sprint(span.StartTime().Sub(r.start), "-", span.EndTime().Sub(r.start))}
		attrs := attribute.NewSet(span.Attributes()...)
		for _, key := range []attribute.Key{"lock.key", "lock.outcome", "lock.end", "lock.delay.cause", "lock.delay.left_ms"} {
			if value, ok := attrs.Value(key); ok {
				words = append(words, fmt.Sprint(value.AsInterface()))
			}
		}
		if span.Status().Code == codes.Error {
			words = append(words, "ERROR")
			assert.NotEmpty(r, span.Status().Description)
			require.Len(r, span.Events(), 1)
			assert.Equal(r, "exception", span.Events()[0].Name)
		}
		lines = append(lines, strings.Join(words, " "))
	}
	return lines
}

func TestWaitAndHoldAreSpansUnderTheCaller(t *testing.T) {
	run(t, func(r *rig) {
		held := r.lock(r.rival, "a")
		time.AfterFunc(50*time.Millisecond, func() { assert.NoError(r, held.Unlock()) })
		lock := r.lock(r.locks, "a", locker.WithMetadata("web-1"))
		time.Sleep(time.Minute)
		require.NoError(r, lock.Unlock())

		require.Equal(r, []string{"lock wait 0s-50ms a ok", "lock hold 50ms-1m0.05s a ok release"}, r.children(r.ctx))
		wait, hold := r.recorder.Ended()[0], r.recorder.Ended()[1]
		assert.Contains(r, hold.Attributes(), attribute.Int64("lock.fence", lock.Fence()))
		assert.Contains(r, hold.Attributes(), attribute.String("lock.metadata", "web-1"))
		attrs := attribute.NewSet(wait.Attributes()...)
		attempts, _ := attrs.Value("lock.attempts")
		assert.Greater(r, attempts.AsInt64(), int64(1))
	})
}

func TestEveryEndingOfAHoldEndsOneSpan(t *testing.T) {
	for name, tc := range map[string]struct {
		end  func(*rig, *locker.Lock)
		want []string
	}{
		"loss": {func(r *rig, l *locker.Lock) {
			r.store.Lose("a")
			<-l.Context().Done()
		}, []string{"lock hold 0s-3s a lost loss ERROR"}},
		"failed renewal and release": {func(r *rig, _ *locker.Lock) {
			r.store.SetError(backend.ErrRefused)
			time.Sleep(3500 * time.Millisecond)
		}, []string{"lock renew 3s-3s a refused ERROR", "lock hold 0s-3.5s a refused release ERROR"}},
		"Detach": {func(r *rig, l *locker.Lock) {
			_, err := l.Detach(r.ctx, time.Minute)
			require.NoError(r, err)
		}, []string{"lock hold 0s-0s a ok detach"}},
		"Close": {func(r *rig, _ *locker.Lock) {
			require.NoError(r, r.locks.Close())
		}, []string{"lock hold 0s-2s a closed loss ERROR"}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(r *rig) {
				lock := r.lock(r.locks, "a", locker.WithTTL(9*time.Second))
				tc.end(r, lock)
				_ = lock.Unlock() // the spans tell its result
				assert.Equal(r, append([]string{"lock wait 0s-0s a ok"}, tc.want...), r.children(r.ctx))
			})
		})
	}
}

func TestAFailedCallIsAnErrorUnlessTheCallerAskedForIt(t *testing.T) {
	for want, opt := range map[string]locker.LockOption{
		"lock wait 0s-0s a busy":          locker.WithWait(0),
		"lock wait 0s-1s a busy ERROR":    locker.WithWait(time.Second),
		"lock wait 0s-2s a busy":          locker.WithWait(time.Hour), // cancelled first
		"lock wait 0s-0s a invalid ERROR": locker.WithTTL(-1),
	} {
		run(t, func(r *rig) {
			r.lock(r.rival, "a")
			ctx, cancel := context.WithCancel(r.ctx)
			time.AfterFunc(2*time.Second, cancel)
			_, err := r.locks.Lock(ctx, "a", opt)
			require.Error(r, err)
			assert.Equal(r, []string{want}, r.children(r.ctx))
		})
	}
}

func TestLockAllIsOneWaitAndAHoldForEachKey(t *testing.T) {
	run(t, func(r *rig) {
		lock, err := r.locks.LockAll(r.ctx, []string{"b", "a"})
		require.NoError(r, err)
		r.store.Lose("a")
		require.ErrorIs(r, lock.Unlock(), locker.ErrLost)
		assert.ElementsMatch(r, []string{
			"lock wait 0s-0s b ok", "lock hold 0s-0s a lost loss ERROR", "lock hold 0s-0s b ok release",
		}, r.children(r.ctx))
	})
}

func TestOnceThatIsDoneHasAWaitAndNoHold(t *testing.T) {
	run(t, func(r *rig) {
		for _, c := range []*locker.Client{r.rival, r.locks} {
			_, err := c.Once(r.ctx, "a", time.Hour, func(context.Context) error { return nil })
			require.NoError(r, err)
		}
		assert.Equal(r, []string{"lock wait 0s-0s a ok"}, r.children(r.ctx))
	})
}

func TestClientsThatShareAHookKeepTheirSpansApart(t *testing.T) {
	run(t, func(r *rig) {
		second, ctx := locker.New(memory.New(), locker.WithHook(r.hook)), r.caller()
		defer second.Close()

		// The two calls have the same key and the same Event.ID.
		lock := r.lock(r.locks, "a")
		time.Sleep(time.Second)
		require.NoError(r, second.Do(ctx, "a", func(context.Context) error {
			time.Sleep(time.Second)
			defer time.Sleep(time.Second)
			return lock.Unlock()
		}))
		assert.Equal(r, []string{"lock wait 0s-0s a ok", "lock hold 0s-2s a ok release"}, r.children(r.ctx))
		assert.Equal(r, []string{"lock wait 1s-1s a ok", "lock hold 1s-3s a ok release"}, r.children(ctx))
	})
}

func TestAttributesAreValidUTF8(t *testing.T) {
	run(t, func(r *rig) {
		r.lock(r.locks, "a\xff", locker.WithMetadata("b\xfe"))
		assert.Subset(r, r.recorder.Ended()[0].Attributes(), []attribute.KeyValue{
			attribute.String("lock.key", "a\uFFFD"), attribute.String("lock.metadata", "b\uFFFD"),
		})
	})
}

func TestErrorsAreValidUTF8(t *testing.T) {
	run(t, func(r *rig) {
		r.store.SetError(fmt.Errorf("%w: no access to %s", backend.ErrRefused, "a\xff"))
		_, err := r.locks.Lock(r.ctx, "a\xff")
		require.ErrorContains(r, err, "no access to a\xff")

		span, want := r.recorder.Ended()[0], strings.ReplaceAll(err.Error(), "\xff", "\uFFFD")
		assert.Equal(r, want, span.Status().Description)
		require.Len(r, span.Events(), 1)
		assert.ElementsMatch(r, []attribute.KeyValue{
			attribute.String("exception.type", fmt.Sprintf("%T", err)), attribute.String("exception.message", want),
		}, span.Events()[0].Attributes)
	})
}

func TestNilIsTheGlobalProvider(t *testing.T) {
	run(t, func(r *rig) {
		otel.SetTracerProvider(r.provider)
		locks := locker.New(r.store, locker.WithHook(lockotel.New(nil)))
		defer locks.Close()
		r.lock(locks, "a")
		assert.Equal(r, []string{"lock wait 0s-0s a ok"}, r.children(r.ctx))
	})
}
