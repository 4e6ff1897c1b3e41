// Package lockotel records what a [locker.Client] does as OpenTelemetry spans.
//
//	lock wait   a call for a lock, from its start to its success or failure
//	lock hold   one key, from its grant to its release, loss or detaching
//	lock renew  the instant at which a renewal or an extension failed
//	lock delay  the instant at which a call met a lock delay
//
// Each span is a child of the span in the context that was passed to the call for the lock.
// It has the attributes lock.key and lock.outcome (see [locker.Event.Outcome]). Where they
// apply it also has lock.attempts, lock.fence, lock.metadata, and lock.end, which is
// "release", "loss" or "detach". The spans of a lock delay, and of a call that fails because
// of one, have lock.delay.cause and lock.delay.left_ms.
//
// A loss is recorded as an error. So is any other failure, with two exceptions: a call that
// was cancelled, and a call that found the key busy and did not run out of time, as with
// TryLock. A lock delay is an error only on the span of a call that fails because of it.
//
// A span is created when its wait or hold is over, and dated back to the start. Nothing is
// kept in between, so nothing can leak. As a result, the spans of the guarded work are
// siblings of the hold and not its children.
package lockotel

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/locker/locker"
)

const scope = "github.com/locker/locker/contrib/lockotel"

// New returns a hook, for [locker.WithHook], that sends spans to provider, or
// to the global provider if that is nil. Several clients may share the hook.
func New(provider trace.TracerProvider) locker.Hook {
	if provider == nil {
		provider = otel.GetTracerProvider()
	}
	tracer := provider.Tracer(scope)
	return func(ctx context.Context, e locker.Event) {
		switch {
		case e.Kind == locker.EventAttempt && e.Err == nil, e.Kind == locker.EventFail:
			record(ctx, tracer, "lock wait", e.Wait, e)
		case endsHold(e):
			record(ctx, tracer, "lock hold", e.Hold, e)
		case e.Kind == locker.EventRenew && e.Err != nil:
			record(ctx, tracer, "lock renew", 0, e)
		case e.Kind == locker.EventDelay:
			record(ctx, tracer, "lock delay", 0, e)
		}
	}
}

func endsHold(e locker.Event) bool {
	return e.Kind == locker.EventRelease || e.Kind == locker.EventLoss || e.Kind == locker.EventDetach
}

// record makes a span for e that has the given length and ends now.
func record(ctx context.Context, tracer trace.Tracer, name string, length time.Duration, e locker.Event) {
	end := time.Now()
	_, span := tracer.Start(ctx, name, trace.WithTimestamp(end.Add(-length)), trace.WithAttributes(attributes(e)...))
	if e.Kind != locker.EventDelay && isFault(e.Err) && span.IsRecording() {
		// The message may quote a key, so it must go through text. RecordError would export
		// it unchanged.
		message := text(e.Err.Error())
		span.AddEvent("exception", trace.WithTimestamp(end), trace.WithAttributes(
			attribute.String("exception.type", fmt.Sprintf("%T", e.Err)), attribute.String("exception.message", message)))
		span.SetStatus(codes.Error, message)
	}
	span.End(trace.WithTimestamp(end))
}

func attributes(e locker.Event) []attribute.KeyValue {
	attrs := append(make([]attribute.KeyValue, 0, 5),
		attribute.String("lock.key", text(e.Key)), attribute.String("lock.outcome", e.Outcome()))
	if e.Attempt > 0 {
		attrs = append(attrs, attribute.Int("lock.attempts", e.Attempt))
	}
	if e.Fence > 0 {
		attrs = append(attrs, attribute.Int64("lock.fence", e.Fence))
	}
	if e.Metadata != "" {
		attrs = append(attrs, attribute.String("lock.metadata", text(e.Metadata)))
	}
	if endsHold(e) {
		attrs = append(attrs, attribute.String("lock.end", e.Kind.String()))
	}
	if delay, ok := errors.AsType[*locker.DelayError](e.Err); ok {
		attrs = append(attrs,
			attribute.String("lock.delay.cause", text(string(delay.Cause))), attribute.Int64("lock.delay.left_ms", delay.Left.Milliseconds()))
	}
	return attrs
}

// text replaces invalid UTF-8 in s. A key may be any bytes, but OTLP's strings are UTF-8,
// and one invalid string can make an exporter drop a whole batch of spans.
func text(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

// isFault reports whether a span should show err as an error. A cancelled call is no fault,
// and nor is a busy key unless the call ran out of time.
func isFault(err error) bool {
	switch {
	case err == nil, errors.Is(err, context.Canceled):
		return false
	case errors.Is(err, locker.ErrBusy):
		return errors.Is(err, context.DeadlineExceeded)
	}
	return true
}
