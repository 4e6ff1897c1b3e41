package locker

import (
	"context"
	"errors"
	"log/slog"
)

// WithLogger logs the client's events to logger. Without it nothing is logged.
//
// A record's message is "lock " and the [EventKind]. Its attributes are key,
// outcome (see [Event.Outcome]) and wait, and attempt, hold, fence, metadata
// and error where they apply. Losses are errors, and other faults of the store
// or the caller are warnings. How calls and holds end is information, and the
// steps on the way are for debugging.
func WithLogger(logger *slog.Logger) Option {
	if logger == nil {
		return WithHook(nil)
	}
	return WithHook(func(ctx context.Context, e Event) {
		level := e.level()
		if !logger.Enabled(ctx, level) {
			return
		}
		attrs := append(make([]slog.Attr, 0, 8),
			slog.String("key", e.Key), slog.String("outcome", e.Outcome()), slog.Duration("wait", e.Wait))
		if e.Attempt > 0 {
			attrs = append(attrs, slog.Int("attempt", e.Attempt))
		}
		if e.Kind > EventGrant {
			attrs = append(attrs, slog.Duration("hold", e.Hold))
		}
		if e.Fence > 0 {
			attrs = append(attrs, slog.Int64("fence", e.Fence))
		}
		if e.Metadata != "" {
			attrs = append(attrs, slog.String("metadata", e.Metadata))
		}
		if e.Err != nil {
			attrs = append(attrs, slog.String("error", e.Err.Error()))
		}
		logger.LogAttrs(ctx, level, "lock "+e.Kind.String(), attrs...)
	})
}

func (e Event) level() slog.Level {
	switch e.Kind {
	case EventLoss:
		return slog.LevelError
	case EventAttempt, EventWait, EventRetry, EventWaitEnd:
		return slog.LevelDebug
	}
	switch {
	case e.Err == nil && e.Kind == EventRenew:
		return slog.LevelDebug
	case e.Err == nil || errors.Is(e.Err, ErrBusy) || errors.Is(e.Err, context.Canceled):
		return slog.LevelInfo
	}
	return slog.LevelWarn
}
